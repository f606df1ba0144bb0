#include "client/cpp/shards/sharded_bags.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "client/cpp/calls/bags.h"
#include "engine/core/internal/float16.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

bool IsVectorDType(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBfloat16;
}

// A float is not finite if every bit of its exponent is set.
template <typename Bits>
bool HasFullExponent(std::span<const std::byte> numbers, Bits exponent) {
  // Without a branch, the compiler takes many numbers at once.
  Bits has_one = 0;
  for (size_t at = 0; at < numbers.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, &numbers[at], sizeof(bits));
    has_one |= static_cast<Bits>((bits & exponent) == exponent);
  }
  return has_one != 0;
}

bool AreFinite(std::span<const std::byte> numbers, DType dtype) {
  if (dtype == DType::kFloat32) return !HasFullExponent<uint32_t>(numbers, 0x7f800000);
  return !HasFullExponent<uint16_t>(numbers, dtype == DType::kFloat16 ? 0x7c00 : 0x7f80);
}

// How many of the keys from `first` up to `end` are not padding.
int64_t CountTerms(const TensorView& keys, int64_t first, int64_t end, absl::string_view padding) {
  int64_t count = end - first;
  if (padding.empty() || padding.size() * keys.length() != keys.data.size()) return count;
  for (int64_t i = first; i < end; ++i) {
    if (std::memcmp(&keys.data[i * padding.size()], padding.data(), padding.size()) == 0) --count;
  }
  return count;
}

// `tensor` has an entry for each key, or with `row_splits` for each bag. As on a server, an entry
// that no key uses may hold anything.
absl::Status CheckFinite(const TensorView& tensor, const TensorView* row_splits,
                         const TensorView& keys, absl::string_view padding) {
  if (AreFinite(tensor.data, tensor.type.dtype)) return absl::OkStatus();
  std::vector<int64_t> splits;
  if (row_splits != nullptr) {
    HASHERY_ASSIGN_OR_RETURN(splits, ReadRowSplits(*row_splits, keys.length()));
  }
  const auto start_of = [&](int64_t entry) { return splits.empty() ? entry : splits[entry]; };
  const size_t width = tensor.data.size() / tensor.length();
  for (int64_t i = 0; i < tensor.length(); ++i) {
    if (AreFinite(tensor.data.subspan(i * width, width), tensor.type.dtype) ||
        CountTerms(keys, start_of(i), start_of(i + 1), padding) == 0) {
      continue;
    }
    return InvalidArgument("got a NaN or an infinity at position ", i,
                           ", expected finite numbers; nothing was updated");
  }
  return absl::OkStatus();
}

// If the message asks for a mean, makes it ask for a sum, and gives what divides each bag's.
template <typename Message>
absl::StatusOr<std::vector<float>> TurnMeanIntoSum(Message& message, const TensorView& keys,
                                                   std::span<const int64_t> row_splits) {
  if (message.mode() != v1::POOL_MODE_MEAN) return std::vector<float>();
  if (message.has_weights()) return InvalidArgument("weights: the mode mean takes none");
  message.set_mode(v1::POOL_MODE_SUM);
  std::vector<float> divisors(row_splits.size() - 1);
  for (size_t bag = 0; bag < divisors.size(); ++bag) {
    const int64_t terms =
        CountTerms(keys, row_splits[bag], row_splits[bag + 1], message.padding_key().data());
    divisors[bag] = static_cast<float>(std::max<int64_t>(terms, 1));
  }
  return divisors;
}

TensorView WeightsOfMean(std::span<const int64_t> row_splits, std::span<const float> divisors) {
  std::vector<float> weights(row_splits.back());
  for (size_t bag = 0; bag < divisors.size(); ++bag) {
    std::fill(weights.begin() + row_splits[bag], weights.begin() + row_splits[bag + 1],
              1 / divisors[bag]);
  }
  return TensorInput(std::move(weights)).view();
}

// Each number moves to a place at or before its own, which has been read by then.
template <typename Narrow>
void NarrowInPlace(std::byte* numbers, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    float wide = 0;
    std::memcpy(&wide, numbers + i * sizeof(wide), sizeof(wide));
    const Narrow narrow = Narrow::From(wide);
    std::memcpy(numbers + i * sizeof(narrow), &narrow, sizeof(narrow));
  }
}

}  // namespace

absl::Status CheckGradients(const Request& update, const TableSpec& table) {
  const v1::UpdateRequest& message = update.operation.update();
  HASHERY_ASSIGN_OR_RETURN(const int column, table.FindColumn(message.column()));
  const TensorView& gradients = update.tensors.back();
  TensorType expected = table.columns[column].type.Times(update.segments());
  expected.dtype = IsVectorDType(gradients.type.dtype) ? gradients.type.dtype : DType::kFloat32;
  if (gradients.type != expected) {
    return InvalidArgument("gradients: got ", gradients.type.ToString(), ", expected ",
                           expected.ToString(), " for ", ColumnField(message.column()));
  }
  const TensorView& keys = update.tensors.front();
  const std::string& padding = message.padding_key().data();
  const TensorView* row_splits = update.splits_at ? &update.tensors[*update.splits_at] : nullptr;
  HASHERY_RETURN_IF_ERROR(
      WithContext(CheckFinite(gradients, row_splits, keys, padding), "gradients"));
  if (!message.has_weights()) return absl::OkStatus();
  const TensorView& weights = update.tensors[update.tensors.size() - 2];
  if (const TensorType one_each{DType::kFloat32, {keys.length()}}; weights.type != one_each) {
    return InvalidArgument("weights: got ", weights.type.ToString(), ", expected ",
                           one_each.ToString());
  }
  return WithContext(CheckFinite(weights, nullptr, keys, padding), "weights");
}

absl::StatusOr<ShardedBags> ShardedBags::Split(Request& whole, const Routing& routing,
                                               const TableSpec& table) {
  HASHERY_ASSIGN_OR_RETURN(
      const std::vector<int64_t> row_splits,
      ReadRowSplits(whole.tensors[whole.splits_at.value_or(0)], whole.length()));
  ShardedBags bags(row_splits, routing);
  if (whole.operation.has_update()) {
    v1::UpdateRequest& update = *whole.operation.mutable_update();
    HASHERY_ASSIGN_OR_RETURN(const std::vector<float> divisors,
                             TurnMeanIntoSum(update, whole.tensors.front(), row_splits));
    if (divisors.empty()) return bags;
    const auto weights =
        whole.tensors.insert(whole.tensors.end() - 1, WeightsOfMean(row_splits, divisors));
    ToProto(weights->type, update.mutable_weights());
    return bags;
  }
  v1::PoolRequest& pool = *whole.operation.mutable_pool();
  HASHERY_ASSIGN_OR_RETURN(bags.divisors_,
                           TurnMeanIntoSum(pool, whole.tensors.front(), row_splits));
  bags.column_ = pool.column();
  if (pool.result_dtype() != v1::DTYPE_UNSPECIFIED) {
    const auto dtype = static_cast<DType>(pool.result_dtype());
    if (!IsVectorDType(dtype)) {
      return InvalidArgument("result_dtype: got ", Name(dtype),
                             ", expected float32, float16 or bfloat16");
    }
    bags.result_dtype_ = dtype;
  }
  pool.set_result_dtype(v1::DTYPE_FLOAT32);
  HASHERY_ASSIGN_OR_RETURN(const int column, table.FindColumn(pool.column()));
  whole.ExpectReply({table.columns[column].type.elements() * ByteWidth(DType::kFloat32)});
  return bags;
}

ShardedBags::ShardedBags(std::span<const int64_t> row_splits, const Routing& routing)
    : count_(std::ssize(row_splits) - 1), shares_(routing.shards()) {
  std::vector<int64_t> bag_of_key(routing.length());
  for (int64_t bag = 0; bag < count_; ++bag) {
    std::fill(bag_of_key.begin() + row_splits[bag], bag_of_key.begin() + row_splits[bag + 1], bag);
  }
  std::vector<std::byte*> parts;
  for (Share& share : shares_) {
    share.bags.resize(routing.LengthOf(static_cast<int>(parts.size())));
    parts.push_back(reinterpret_cast<std::byte*>(share.bags.data()));
  }
  routing.Split(reinterpret_cast<const std::byte*>(bag_of_key.data()), sizeof(int64_t), parts);
  for (auto& [bags, splits] : shares_) {
    for (int64_t key = 0; key < std::ssize(bags); ++key) {
      if (key == 0 || bags[key] != bags[key - 1]) splits.push_back(key);
    }
    splits.push_back(std::ssize(bags));
    bags.erase(std::unique(bags.begin(), bags.end()), bags.end());
  }
}

TensorView ShardedBags::RowSplitsOf(int shard, DType dtype) const {
  return RowSplitsFromZero(shares_[shard].row_splits, dtype);
}

void ShardedBags::Gather(int shard, const std::byte* whole, int64_t width, std::byte* part) const {
  for (const int64_t bag : shares_[shard].bags)
    part = std::copy_n(whole + bag * width, width, part);
}

absl::StatusOr<SharedTensor> ShardedBags::Join(std::span<const Answer> answers,
                                               std::span<const int> shards, const TableSpec& table,
                                               BufferPool& pool) const {
  const Shape& first = answers.front().tensors.front().type.shape;
  if (first.empty()) return absl::InternalError("the server's reply has a scalar");
  TensorType vector{DType::kFloat32, Shape(first.begin() + 1, first.end())};
  const int64_t width = vector.elements();
  HASHERY_ASSIGN_OR_RETURN(const auto memory, pool.TakePrivate(count_ * vector.bytes()));
  const std::span totals(reinterpret_cast<float*>(memory.get()), count_ * width);
  std::ranges::fill(totals, 0.F);
  for (size_t i = 0; i < shards.size(); ++i) {
    const SharedTensor& sums = answers[i].tensors.front();
    if (sums.type != vector.Times(CountOf(shards[i]))) {
      return absl::FailedPreconditionError(
          absl::StrCat("the shards answered with different shapes for ", ColumnField(column_)));
    }
    const float* sum = sums.values<float>().data();
    for (const int64_t bag : shares_[shards[i]].bags) {
      for (float& total : totals.subspan(bag * width, width)) total += *sum++;
    }
  }
  for (size_t bag = 0; bag < divisors_.size(); ++bag) {
    for (float& total : totals.subspan(bag * width, width)) total /= divisors_[bag];
  }

  const absl::StatusOr<int> column = table.FindColumn(column_);
  const DType dtype =
      result_dtype_.value_or(column.ok() ? table.columns[*column].type.dtype : DType::kFloat32);
  if (dtype == DType::kFloat16) NarrowInPlace<Float16>(memory.get(), totals.size());
  if (dtype == DType::kBfloat16) NarrowInPlace<Bfloat16>(memory.get(), totals.size());
  if (IsVectorDType(dtype)) vector.dtype = dtype;
  const TensorType type = vector.Times(count_);
  return SharedTensor{
      type, {memory.get(), static_cast<size_t>(type.bytes())}, Memory::kHost, memory};
}

}  // namespace hashery::internal

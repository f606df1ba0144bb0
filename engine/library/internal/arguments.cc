#include "engine/library/internal/arguments.h"

#include <algorithm>
#include <utility>

#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"
#include "engine/core/internal/record_checks.h"

namespace hashery::library {
namespace {

std::string TypeText(engine::ConstSpan values) {
  return TensorType{values.dtype(), {values.size()}}.ToString();
}

TensorView TensorOf(engine::ConstSpan numbers, TensorType type) {
  const auto bytes = static_cast<size_t>(numbers.size() * ByteWidth(numbers.dtype()));
  return {std::move(type), {static_cast<const std::byte*>(numbers.data()), bytes}};
}

// Checks bools in the device's memory. A GPU's are copied to the host, a piece at a time.
absl::Status ValidateBoolsOn(Device& device, const void* data, int64_t count) {
  const auto* const bools = static_cast<const std::byte*>(data);
  if (device.is_cpu()) return ValidateBools({bools, static_cast<size_t>(count)});
  constexpr int64_t kPieceBytes = int64_t{4} << 20;
  std::vector<std::byte> piece;
  for (int64_t first = 0; first < count; first += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, count - first));
    device.Copy(piece.data(), bools + first, std::ssize(piece));
    HASHERY_RETURN_IF_ERROR(device.Wait());
    HASHERY_RETURN_IF_ERROR(ValidateBools(piece));
  }
  return absl::OkStatus();
}

}  // namespace

void Arguments::SetCount(const std::string& field, int64_t count) {
  if (count >= 0 && count <= kMaxElements) {
    count_ = count;
  } else {
    status_.Update(InvalidArgument(field, ": got ", count, ", expected 0 to ", kMaxElements));
  }
}

const void* Arguments::List(const std::string& field, engine::ConstSpan list,
                            const TensorType& entry) {
  if (list.size() % entry.elements() != 0) {
    status_.Update(InvalidArgument(field, ": got ", TypeText(list), ", expected a multiple of ",
                                   entry.elements(), " numbers, for ", entry.ToString(), " each"));
  }
  SetCount(field, list.size() / entry.elements());
  return Input(field, list, entry);
}

const void* Arguments::Input(const std::string& field, engine::ConstSpan values,
                             const TensorType& entry) {
  status_.Update(WithContext(Check(field, values, entry, /*is_output=*/false), field));
  if (status_.ok() && device_ != nullptr && entry.dtype == DType::kBool) {
    status_ = WithContext(ValidateBoolsOn(*device_, values.data(), values.size()), field);
  }
  return values.data();
}

void* Arguments::Output(const std::string& field, const std::optional<engine::MutableSpan>& values,
                        const TensorType& entry) {
  if (!status_.ok()) return nullptr;
  if (values) {
    const engine::ConstSpan given(values->dtype(), values->data(), values->size());
    status_ = WithContext(Check(field, given, entry, /*is_output=*/true), field);
    return values->data();
  }
  absl::StatusOr<Buffer<std::byte>> scratch = device_->Allocate(count_ * entry.bytes());
  status_ = scratch.status();
  return scratch.ok() ? scratch_.emplace_back(*std::move(scratch)).data() : nullptr;
}

template <typename Checked, typename Given>
std::vector<Checked> Arguments::Columns(const TableSpec& spec, const std::vector<Given>& columns) {
  std::vector<Checked> checked;
  GivenColumns given(spec);
  for (const auto& [name, values] : columns) {
    const absl::StatusOr<int> column = given.Add(name);
    status_.Update(column.status());
    if (!status_.ok()) break;
    if constexpr (std::is_same_v<Checked, ColumnInput>) {
      checked.push_back({*column, Input(ColumnField(name), values, spec.columns[*column].type)});
    } else {
      checked.push_back({*column, Output(ColumnField(name), values, spec.columns[*column].type)});
    }
  }
  return checked;
}

std::vector<ColumnInput> Arguments::Inputs(const TableSpec& spec,
                                           const std::vector<engine::InputColumn>& columns) {
  return Columns<ColumnInput>(spec, columns);
}

std::vector<ColumnOutput> Arguments::Outputs(const TableSpec& spec,
                                             const std::vector<engine::OutputColumn>& columns) {
  return Columns<ColumnOutput>(spec, columns);
}

absl::StatusOr<embedding::Bags> Arguments::Bags(const TableSpec& spec, engine::ConstSpan keys,
                                                const engine::Bags& bags,
                                                const std::string& column) {
  const TensorType& key = spec.key;
  const auto& [row_splits, weights, mode, padding_key] = bags;
  List("keys", keys, key);
  HASHERY_RETURN_IF_ERROR(status_);
  embedding::BagTensors tensors{
      .keys = TensorOf(keys, key.Times(count_)), .column = column, .mode = mode};
  if (weights) {
    Input("weights", *weights, {DType::kFloat32});
    tensors.weights = TensorView::Of(*weights);
  }
  if (row_splits) {
    List("row_splits", *row_splits, {row_splits->dtype()});
    tensors.row_splits = TensorOf(*row_splits, {row_splits->dtype(), {count_}});
  }
  HASHERY_RETURN_IF_ERROR(status_);
  if (padding_key) {
    const bool is_one_key = padding_key->size() == key.elements() && padding_key->data() != nullptr;
    tensors.padding_key = TensorOf(
        *padding_key, {padding_key->dtype(), is_one_key ? key.shape : Shape{padding_key->size()}});
  }
  HASHERY_ASSIGN_OR_RETURN(const embedding::Bags checked, embedding::CheckBags(spec, tensors));
  SetCount("bags", checked.bag_count);
  return checked;
}

absl::StatusOr<embedding::Lookup> Arguments::Lookup(const TableSpec& spec,
                                                    const engine::PoolArgs& args) {
  HASHERY_ASSIGN_OR_RETURN(const embedding::Bags bags,
                           Bags(spec, args.keys, args.bags, args.column));
  const DType dtype = args.values.dtype();
  HASHERY_RETURN_IF_ERROR(embedding::CheckVectorDtype("values", dtype));
  void* const result = Output("values", args.values, {dtype, spec.columns[bags.column].type.shape});
  HASHERY_RETURN_IF_ERROR(status_);
  return embedding::Lookup{bags, result, dtype, args.insert};
}

absl::Status Arguments::Check(const std::string& field, engine::ConstSpan values,
                              const TensorType& entry, bool is_output) {
  if (values.size() != count_ * entry.elements() || values.dtype() != entry.dtype) {
    return InvalidArgument("got ", TypeText(values), ", expected ", entry.Times(count_).ToString());
  }
  if (values.size() == 0) return absl::OkStatus();
  const auto begin = reinterpret_cast<uintptr_t>(values.data());
  const uintptr_t end = begin + count_ * entry.bytes();
  if (begin == 0) return InvalidArgument("got a null pointer for ", TypeText(values));
  if (begin % ByteWidth(entry.dtype) != 0) {
    return InvalidArgument("got an address that is no multiple of ", ByteWidth(entry.dtype),
                           ", the size of ", Name(entry.dtype));
  }
  for (const Extent& other : extents_) {
    if ((is_output || other.is_output) && begin < other.end && other.begin < end) {
      return InvalidArgument("it overlaps ", other.field, "; an output needs memory of its own");
    }
  }
  extents_.push_back({field, begin, end, is_output});
  if (pages_ != nullptr) return pages_->CheckReaches(values.data());
  return device_->CheckAddress(values.data(), device_->is_cpu() ? Memory::kHost : Memory::kGpu);
}

}  // namespace hashery::library

#include "client/cpp/shards/joiner.h"

#include <algorithm>
#include <functional>

#include "client/cpp/calls/messages.h"
#include "engine/core/status.h"

namespace hashery::internal {
namespace {

absl::Status ShardsDisagree() {
  return absl::FailedPreconditionError(
      "the shards answered with different columns, as while the table is being replaced");
}

// The same tensor of each reply.
template <typename Reply, typename Field>
std::vector<const SharedTensor*> PiecesOf(const std::vector<Reply>& parts, Field field) {
  std::vector<const SharedTensor*> pieces;
  pieces.reserve(parts.size());
  for (const Reply& part : parts) pieces.push_back(&std::invoke(field, part));
  return pieces;
}

}  // namespace

template <typename Reply>
absl::StatusOr<Reply> Joiner::JoinRowsAndColumns(const std::vector<Reply>& parts,
                                                 Order order) const {
  const std::vector<NamedTensor>& columns = parts.front().columns;
  for (const Reply& part : parts) {
    if (!std::ranges::equal(part.columns, columns, {}, &NamedTensor::name, &NamedTensor::name)) {
      return ShardsDisagree();
    }
  }
  Reply whole;
  HASHERY_ASSIGN_OR_RETURN(whole.rows,
                           JoinPieces(PiecesOf(parts, &Reply::rows), order, Content::kRows));
  for (size_t i = 0; i < columns.size(); ++i) {
    const auto column = [i](const Reply& part) -> auto& { return part.columns[i].values; };
    HASHERY_ASSIGN_OR_RETURN(SharedTensor values, JoinPieces(PiecesOf(parts, column), order));
    whole.columns.push_back({columns[i].name, std::move(values)});
  }
  return whole;
}

absl::StatusOr<InsertReply> Joiner::Join(const std::vector<InsertReply>& parts) const {
  HASHERY_ASSIGN_OR_RETURN(InsertReply whole, JoinRowsAndColumns(parts, Order::kCallers));
  HASHERY_ASSIGN_OR_RETURN(whole.inserted,
                           JoinPieces(PiecesOf(parts, &InsertReply::inserted), Order::kCallers));
  std::vector<RowsReply> evicted;
  for (const InsertReply& part : parts) {
    if (part.evicted) evicted.push_back(*part.evicted);
  }
  if (evicted.empty()) return whole;
  if (evicted.size() != parts.size()) return ShardsDisagree();
  HASHERY_ASSIGN_OR_RETURN(whole.evicted, JoinBatch(evicted, Order::kShardAfterShard));
  return whole;
}

absl::StatusOr<FindReply> Joiner::Join(const std::vector<FindReply>& parts) const {
  return JoinRowsAndColumns(parts, Order::kCallers);
}

absl::StatusOr<EraseReply> Joiner::Join(const std::vector<EraseReply>& parts) const {
  HASHERY_ASSIGN_OR_RETURN(SharedTensor erased,
                           JoinPieces(PiecesOf(parts, &EraseReply::erased), Order::kCallers));
  return EraseReply{std::move(erased)};
}

absl::StatusOr<RowsReply> Joiner::Join(const std::vector<RowsReply>& parts) const {
  return JoinBatch(parts, Order::kCallers);
}

absl::StatusOr<RowsReply> Joiner::JoinBatch(const std::vector<RowsReply>& parts,
                                            Order order) const {
  HASHERY_ASSIGN_OR_RETURN(RowsReply whole, JoinRowsAndColumns(parts, order));
  HASHERY_ASSIGN_OR_RETURN(whole.keys, JoinPieces(PiecesOf(parts, &RowsReply::keys), order));
  return whole;
}

absl::StatusOr<TensorType> Joiner::JoinedType(const Pieces& pieces, Order order,
                                              Content content) const {
  TensorType type = content == Content::kRows ? TensorType{DType::kInt64, {0}} : pieces[0]->type;
  if (type.shape.empty()) return absl::InternalError("the server's reply has a scalar");
  int64_t length = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    type.shape[0] = order == Order::kCallers ? routing_.LengthOf(shards_[i]) : pieces[i]->length();
    if (pieces[i]->type != type) return ShardsDisagree();
    length += type.shape[0];
  }
  type.shape[0] = length;
  return type;
}

absl::StatusOr<SharedTensor> Joiner::JoinPieces(const Pieces& pieces, Order order,
                                                Content content) const {
  HASHERY_ASSIGN_OR_RETURN(const TensorType type, JoinedType(pieces, order, content));
  const int64_t bytes = type.bytes();
  HASHERY_ASSIGN_OR_RETURN(const auto memory, pool_.TakePrivate(bytes));
  if (order == Order::kShardAfterShard) {
    std::byte* to = memory.get();
    for (size_t i = 0; i < pieces.size(); to += pieces[i++]->data.size()) {
      if (content == Content::kRows) {
        CopyAsGlobalRows(pieces[i]->data.data(), pieces[i]->length(), shards_[i], routing_.shards(),
                         to);
      } else {
        std::ranges::copy(pieces[i]->data, to);
      }
    }
  } else if (bytes > 0) {
    std::vector<const std::byte*> by_shard(routing_.shards());
    for (size_t i = 0; i < pieces.size(); ++i) by_shard[shards_[i]] = pieces[i]->data.data();
    if (content == Content::kRows) {
      routing_.JoinRows(by_shard, memory.get());
    } else {
      routing_.Join(by_shard, bytes / routing_.length(), memory.get());
    }
  }
  SharedTensor whole{type, {memory.get(), static_cast<size_t>(bytes)}, Memory::kHost, memory};
  if (gpu_) HASHERY_RETURN_IF_ERROR(MoveToGpu(*gpu_, whole));
  return whole;
}

}  // namespace hashery::internal

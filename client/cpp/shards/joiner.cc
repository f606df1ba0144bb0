#include "client/cpp/shards/joiner.h"

#include <algorithm>

#include "client/cpp/calls/totals.h"
#include "engine/core/status.h"

namespace hashery::internal {
namespace {

absl::Status ShardsDisagree() {
  return absl::FailedPreconditionError(
      "the shards answered with different types for a column, which has changed on only some");
}

// One tensor of all the shards' answers. Entries for elements go back into the caller's order, and
// any other list is joined end to end.
absl::StatusOr<SharedTensor> JoinTensor(const std::vector<Answer>& answers, size_t index,
                                        std::span<const int> shards, const Routing& routing,
                                        BufferPool& pool) {
  const TensorField& field = *answers.front().slots[index].field;
  const bool is_per_element = field.layout == v1::FieldTraits::PER_ELEMENT;
  const bool holds_rows = field.content == v1::FieldTraits::ROWS;
  TensorType type = answers.front().tensors[index].type;
  if (holds_rows) type = {DType::kInt64, {0}};
  if (type.shape.empty()) return absl::InternalError("the server's reply has a scalar");
  int64_t length = 0;
  std::vector<const std::byte*> by_shard(routing.shards());
  for (size_t i = 0; i < shards.size(); ++i) {
    const SharedTensor& piece = answers[i].tensors[index];
    type.shape[0] = is_per_element ? routing.LengthOf(shards[i]) : piece.length();
    if (piece.type != type) return ShardsDisagree();
    length += type.shape[0];
    by_shard[shards[i]] = piece.data.data();
  }
  type.shape[0] = length;

  const int64_t bytes = type.bytes();
  HASHERY_ASSIGN_OR_RETURN(const auto memory, pool.TakePrivate(bytes));
  std::byte* to = memory.get();
  if (!is_per_element) {
    for (size_t i = 0; i < shards.size(); ++i) {
      const SharedTensor& piece = answers[i].tensors[index];
      if (holds_rows) {
        CopyAsGlobalRows(piece.data.data(), piece.length(), shards[i], routing.shards(), to);
      } else {
        std::ranges::copy(piece.data, to);
      }
      to += piece.data.size();
    }
  } else if (holds_rows) {
    routing.JoinRows(by_shard, to);
  } else if (bytes > 0) {
    routing.Join(by_shard, bytes / length, to);
  }
  return SharedTensor{type, {memory.get(), static_cast<size_t>(bytes)}, Memory::kHost, memory};
}

}  // namespace

absl::StatusOr<Answer> JoinShards(std::vector<Answer> answers, std::span<const int> shards,
                                  const Routing& routing, BufferPool& pool,
                                  const std::optional<Gpu>& gpu) {
  if (!KeepCommonColumns(answers)) return ShardsDisagree();
  TotalIntoFirst(answers);
  Answer& whole = answers.front();
  for (size_t i = 0; i < whole.tensors.size(); ++i) {
    HASHERY_ASSIGN_OR_RETURN(whole.tensors[i], JoinTensor(answers, i, shards, routing, pool));
    if (gpu) HASHERY_RETURN_IF_ERROR(MoveToGpu(*gpu, whole.tensors[i]));
  }
  return std::move(whole);
}

}  // namespace hashery::internal

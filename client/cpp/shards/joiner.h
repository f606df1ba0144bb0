#pragma once

#include <optional>
#include <span>
#include <vector>

#include "client/cpp/gpu/gpu.h"
#include "client/cpp/shards/routing.h"
#include "client/cpp/table_handle.h"
#include "client/cpp/transport/buffer_pool.h"

namespace hashery::internal {

// Makes the shards' replies into the one that a single server would give, with global rows.
class Joiner {
 public:
  // There is a reply from each of `shards`. Results go to `gpu` if it is set.
  Joiner(const Routing& routing, std::span<const int> shards, BufferPool& pool,
         const std::optional<Gpu>& gpu)
      : routing_(routing), shards_(shards), pool_(pool), gpu_(gpu) {}

  absl::StatusOr<InsertReply> Join(const std::vector<InsertReply>& parts) const;
  absl::StatusOr<FindReply> Join(const std::vector<FindReply>& parts) const;
  absl::StatusOr<EraseReply> Join(const std::vector<EraseReply>& parts) const;
  absl::StatusOr<RowsReply> Join(const std::vector<RowsReply>& parts) const;

 private:
  enum class Order : uint8_t { kCallers, kShardAfterShard };
  enum class Content : uint8_t { kRows, kOther };
  using Pieces = std::vector<const SharedTensor*>;

  absl::StatusOr<RowsReply> JoinBatch(const std::vector<RowsReply>& parts, Order order) const;
  template <typename Reply>
  absl::StatusOr<Reply> JoinRowsAndColumns(const std::vector<Reply>& parts, Order order) const;
  absl::StatusOr<SharedTensor> JoinPieces(const Pieces& pieces, Order order,
                                          Content content = Content::kOther) const;
  absl::StatusOr<TensorType> JoinedType(const Pieces& pieces, Order order, Content content) const;

  const Routing& routing_;
  const std::span<const int> shards_;
  BufferPool& pool_;
  const std::optional<Gpu>& gpu_;
};

}  // namespace hashery::internal

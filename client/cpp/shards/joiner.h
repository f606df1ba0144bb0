#pragma once

#include <optional>
#include <span>
#include <vector>

#include "client/cpp/calls/messages.h"
#include "client/cpp/shards/routing.h"

namespace hashery::internal {

// Makes the answers of `shards` into the one that a single server would give, with global rows.
// Its tensors are in memory from `pool`, or on `gpu` if that is set.
absl::StatusOr<Answer> JoinShards(std::vector<Answer> answers, std::span<const int> shards,
                                  const Routing& routing, BufferPool& pool,
                                  const std::optional<Gpu>& gpu);

}  // namespace hashery::internal

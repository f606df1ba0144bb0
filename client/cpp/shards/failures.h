#pragma once

#include <span>

#include "absl/status/status.h"

namespace hashery::internal {

// How one shard's part of a call ended.
struct PartStatus {
  int shard;
  absl::Status status;
};

// Adds to the error of a write which shards applied their parts and which may have, in words and
// for ShardsApplied and ShardsInDoubt.
absl::Status WithShardOutcomes(const absl::Status& failure, std::span<const PartStatus> parts);

// For a change that goes to every shard: success if each part had it, and otherwise an error with
// those outcomes, and with the advice to run the call again.
absl::Status OutcomeOfAll(std::span<const PartStatus> parts);

}  // namespace hashery::internal

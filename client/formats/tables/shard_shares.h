#pragma once

#include <cstdint>

#include "engine/core/internal/limits.h"
#include "engine/core/status.h"
#include "engine/core/table_spec.h"

// A sharded table is defined as a whole, in a call as in an exported file. Each shard gets an even
// share of its capacity and its limits.

namespace hashery {

// The first `total % shards` get one more, so the shares add up to the total.
inline int64_t ShareOf(int64_t total, int shard, int shards) {
  return total / shards + (shard < total % shards ? 1 : 0);
}

inline TableSpec ShareOf(TableSpec whole, const Shard& place) {
  for (int64_t* total :
       {&whole.capacity, &whole.max_rows, &whole.memory_limit_bytes, &whole.max_candidates}) {
    *total = ShareOf(*total, place.index, place.count);
  }
  whole.shard = place;
  return whole;
}

inline absl::Status ValidateRowTotal(absl::string_view field, int64_t rows, int shards) {
  if (rows >= 0 && rows <= kMaxRows * shards) return absl::OkStatus();
  return InvalidArgument(field, ": got ", rows, ", expected 0 to ", kMaxRows * shards);
}

// TableSpec::Validate, for a table on this many servers.
inline absl::Status ValidateForShards(const TableSpec& whole, int shards) {
  if (whole.shard != Shard()) {
    return InvalidArgument("shard: got ", whole.shard.ToString(),
                           ", expected it left out, since the list of servers decides it");
  }
  HASHERY_RETURN_IF_ERROR(ValidateRowTotal("capacity", whole.capacity, shards));
  HASHERY_RETURN_IF_ERROR(ValidateRowTotal("max_rows", whole.max_rows, shards));
  HASHERY_RETURN_IF_ERROR(ValidateMemoryLimit(whole.memory_limit_bytes));
  // A share of 0 would be no limit at all.
  const auto check_limit = [shards](absl::string_view field, int64_t limit) {
    if (limit == 0 || limit >= shards) return absl::OkStatus();
    return InvalidArgument(field, ": got ", limit, ", expected 0 for none, or at least ", shards,
                           ", the number of shards");
  };
  HASHERY_RETURN_IF_ERROR(check_limit("max_rows", whole.max_rows));
  HASHERY_RETURN_IF_ERROR(check_limit("memory_limit_bytes", whole.memory_limit_bytes));
  HASHERY_RETURN_IF_ERROR(check_limit("max_candidates", whole.max_candidates));
  return ShareOf(whole, {.index = 0, .count = shards}).Validate();
}

}  // namespace hashery

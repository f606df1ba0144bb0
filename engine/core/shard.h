#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"

namespace hashery {

inline constexpr int kMaxShards = 1024;

// A table's place among the shards of a larger one. As it starts out, it is a whole table's.
struct Shard {
  int32_t index = 0;
  int32_t count = 1;
  uint64_t table_id = 0;
  uint64_t members = 0;

  bool is_whole() const { return count == 1; }
  // Whether the same keys belong in both.
  bool HasPlaceOf(const Shard& other) const { return index == other.index && count == other.count; }
  absl::Status Validate() const;
  // Such as "shard 0 of 3", or "a whole table".
  std::string ToString() const;

  bool operator==(const Shard&) const = default;
};

}  // namespace hashery

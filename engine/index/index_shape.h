#pragma once

#include <cstdint>

#include "engine/core/table_spec.h"

namespace hashery {

// All that a search needs to know of an index, apart from its slots.
struct IndexShape {
  IndexKind kind = IndexKind::kLinear;
  uint64_t seed = 0;
  // The buckets that a search may start in.
  uint64_t first_buckets = 0;
};

}  // namespace hashery

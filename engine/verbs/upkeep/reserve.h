#pragma once

#include "engine/verbs/upkeep/upkeep.h"

namespace hashery::verbs {

// Takes the memory for so many keys ahead of time.
struct Reserve : Upkeep {
  static constexpr Traits kTraits{std::nullopt, Changes::kMemory};
  using Result = TableStats;

  int64_t capacity = 0;

  absl::Status Apply(Batch& batch) const { return batch.table.Reserve(capacity); }
};

}  // namespace hashery::verbs

#pragma once

#include "engine/verbs/upkeep/upkeep.h"

namespace hashery::verbs {

// Rebuilds the index as another kind.
struct SetIndex : Upkeep {
  static constexpr Traits kTraits{std::nullopt, Changes::kDefinition};
  using Result = TableStats;

  IndexKind index = IndexKind::kLinear;

  absl::Status Apply(Batch& batch) const { return batch.ApplyAndRecord(effect::SetIndex{index}); }
};

}  // namespace hashery::verbs

#pragma once

#include "engine/verbs/upkeep/upkeep.h"

namespace hashery::verbs {

// Erases every row.
struct Clear : Upkeep {
  static constexpr Traits kTraits{std::nullopt, Changes::kRows, WriteKind::kClear};
  using Result = SessionInfo;

  static absl::Status Apply(Batch& batch) { return batch.ApplyAndRecord(effect::Clear{}); }
};

}  // namespace hashery::verbs

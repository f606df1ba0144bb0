#pragma once

#include "engine/verbs/upkeep/upkeep.h"

namespace hashery::verbs {

// Gives back spare memory, and forgets the erased rows after the last live one.
struct Shrink : Upkeep {
  static constexpr Traits kTraits{std::nullopt, Changes::kRows};
  using Result = TableStats;

  static absl::Status Apply(Batch& batch) {
    const int64_t end_before = batch.table.rows().end();
    absl::Status status = batch.table.Shrink();
    // Recorded after a failure too, since the rows go before the index is rebuilt.
    const int64_t end = batch.table.rows().end();
    if (end != end_before) batch.recorder.Add(effect::Truncate{end});
    return status;
  }
};

}  // namespace hashery::verbs

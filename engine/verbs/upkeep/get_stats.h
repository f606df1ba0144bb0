#pragma once

#include "engine/verbs/upkeep/upkeep.h"

namespace hashery::verbs {

// Measures a session and its index.
struct GetStats : Upkeep {
  static constexpr Traits kTraits{std::nullopt, Changes::kNothing};
  using Result = TableStats;
  using Work = TableStats;

  static absl::Status Apply(BatchOf<GetStats>& batch) {
    batch.work = batch.table.stats();
    HASHERY_ASSIGN_OR_RETURN(batch.work.probe_lengths, batch.table.ProbeLengths());
    return absl::OkStatus();
  }

  static Result Answer(const BatchOf<GetStats>& batch, size_t /*request*/) { return batch.work; }
};

}  // namespace hashery::verbs

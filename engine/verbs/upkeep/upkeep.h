#pragma once

#include "engine/verbs/verb.h"

namespace hashery::verbs {

// What the verbs of this folder share. They move no data, and their time follows the session's
// size.
struct Upkeep {
  static absl::Status Validate(const Target& /*target*/, Plan& plan) {
    plan.is_open_ended = true;
    return absl::OkStatus();
  }
  // For a change that names no rows.
  static WriteBounds Bounds(const Batch& /*batch*/) { return {}; }
  // For a verb whose Result is TableStats.
  static TableStats Answer(const Batch& batch, size_t /*request*/) { return batch.table.stats(); }
};

}  // namespace hashery::verbs

#pragma once

#include "engine/core/embedding.h"
#include "engine/storage/definition.h"
#include "engine/verbs/upkeep/upkeep.h"

namespace hashery::verbs {

// Moves one of a table's columns, and its optimizer's state, to the host's memory or the device's.
struct MoveColumn : Upkeep {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kDefinition};
  using Result = SessionInfo;

  std::string column;
  Placement to = Placement::kHost;
  bool leave_state = false;

  static WriteBounds Bounds(const Batch& /*batch*/) { return {.result_bytes = kMostColumnsBytes}; }

  absl::Status Apply(Batch& batch) const {
    HASHERY_ASSIGN_OR_RETURN(std::vector<ColumnSpec> columns,
                             ColumnsAfterMove(batch.table.spec(), column, to, leave_state));
    return batch.ApplyAndRecord(effect::SetColumns{std::move(columns)});
  }
};

}  // namespace hashery::verbs

#pragma once

#include "engine/storage/definition.h"
#include "engine/verbs/upkeep/upkeep.h"

namespace hashery::verbs {

// Removes one of a table's columns, and frees its memory.
struct DropColumn : Upkeep {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kDefinition,
                                  WriteKind::kDropColumn};
  using Result = SessionInfo;

  std::string column;

  static WriteBounds Bounds(const Batch& /*batch*/) { return {.result_bytes = kMostColumnsBytes}; }

  absl::Status Apply(Batch& batch) const {
    HASHERY_ASSIGN_OR_RETURN(const int number, batch.table.spec().FindColumn(column));
    std::vector<ColumnSpec> columns = batch.table.spec().columns;
    columns.erase(columns.begin() + number);
    return batch.ApplyAndRecord(effect::SetColumns{std::move(columns)});
  }
};

}  // namespace hashery::verbs

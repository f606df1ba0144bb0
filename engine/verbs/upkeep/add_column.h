#pragma once

#include "engine/core/internal/names.h"
#include "engine/storage/definition.h"
#include "engine/verbs/upkeep/upkeep.h"

namespace hashery::verbs {

// Gives a table one more column, in which every row holds the default.
struct AddColumn : Upkeep {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kDefinition, WriteKind::kAddColumn};
  using Result = SessionInfo;

  ColumnSpec column;

  static WriteBounds Bounds(const Batch& /*batch*/) { return {.result_bytes = kMostColumnsBytes}; }

  absl::Status Apply(Batch& batch) const {
    if (batch.table.spec().FindColumn(column.name).ok()) {
      return absl::AlreadyExistsError(
          absl::StrCat("the table already has a ", ColumnField(column.name)));
    }
    std::vector<ColumnSpec> columns = batch.table.spec().columns;
    columns.emplace_back(column).is_added = true;
    return batch.ApplyAndRecord(effect::SetColumns{std::move(columns)});
  }
};

}  // namespace hashery::verbs

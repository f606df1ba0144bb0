#pragma once

#include "engine/core/embedding.h"
#include "engine/storage/definition.h"
#include "engine/verbs/upkeep/upkeep.h"

namespace hashery::verbs {

// Removes one of a table's columns and its optimizer's state, and frees their memory.
struct DropColumn : Upkeep {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kDefinition,
                                  WriteKind::kDropColumn};
  using Result = SessionInfo;

  std::string column;

  static WriteBounds Bounds(const Batch& /*batch*/) { return {.result_bytes = kMostColumnsBytes}; }

  absl::Status Apply(Batch& batch) const {
    HASHERY_ASSIGN_OR_RETURN(const int number, batch.table.spec().FindColumn(column));
    std::vector<ColumnSpec> columns = batch.table.spec().columns;
    const ColumnSpec dropped = columns[number];
    std::erase_if(columns, [&](const ColumnSpec& each) {
      return each == dropped || IsStateOf(each, dropped);
    });
    return batch.ApplyAndRecord(effect::SetColumns{std::move(columns)});
  }
};

}  // namespace hashery::verbs

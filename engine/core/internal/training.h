#pragma once

#include <algorithm>
#include <vector>

#include "engine/core/table_spec.h"

// Updates leave optimizer state and counts of steps in a table's definition. These tell the rest of
// the definition apart from that.

namespace hashery {

// The definition of a table that is like this one, and has had no update.
inline TableSpec WithoutTraining(TableSpec table) {
  std::erase_if(table.columns, [](const ColumnSpec& column) { return column.is_state; });
  for (ColumnSpec& column : table.columns) column.steps = 0;
  return table;
}

// Whether later updates would give other results without what WithoutTraining leaves out. Steps
// alone matter only to how a column of 16 bits is rounded.
inline bool HasOptimizerState(const TableSpec& table) {
  return std::ranges::any_of(table.columns, [](const ColumnSpec& column) {
    return column.is_state || (column.steps > 0 && column.type.dtype != DType::kFloat32);
  });
}

// Whether they are equal but for when each came, and how many updates it has had.
inline bool AreDefinedAlike(ColumnSpec first, const ColumnSpec& second) {
  first.is_added = second.is_added;
  return first == second;
}

}  // namespace hashery

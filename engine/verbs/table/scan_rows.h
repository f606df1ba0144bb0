#pragma once

#include "engine/verbs/scan.h"
#include "engine/verbs/table/rows.h"

namespace hashery::verbs {

// One page of a table's scan.
struct ScanRows {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kNothing};
  using Result = RowBatchView;

  ColumnNames columns;  // Left out, all that the table has when the scan starts.
  Cursor* cursor = nullptr;
  // From Validate.
  ColumnNumbers returned;
  EntryTypes entries;

  absl::Status Validate(const Target& target, Plan& plan) {
    HASHERY_ASSIGN_OR_RETURN(returned, target.table.SelectColumns(columns));
    plan.outputs = RowEntries(target.table, returned);
    cursor->PlanPage(plan);
    if (entries.empty()) {
      // This is the scan's start, which settles the form of every page.
      entries = plan.outputs;
      columns.emplace();
      for (const int number : returned) columns->push_back(target.table.columns[number].name);
    }
    if (entries == plan.outputs) return absl::OkStatus();
    return absl::AbortedError("a column has been given another type during the scan; scan again");
  }

  absl::Status Apply(Batch& batch) const {
    const RowsOutput page = RowsOnDevice(*batch.outputs, returned);
    return cursor->ReadPage(
        batch,
        [&](int64_t first, int64_t end, int64_t most) {
          return batch.table.ListRows(first, end, most, page.rows);
        },
        [&](int64_t count) { batch.table.ReadRows(page.rows, count, page); });
  }

  Result Answer(const Batch& batch, size_t request) const {
    return RowsIn(batch.Slice(request), batch.table.spec(), returned);
  }
};

}  // namespace hashery::verbs

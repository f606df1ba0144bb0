#pragma once

#include <algorithm>

#include "engine/core/internal/record_checks.h"
#include "engine/verbs/table/rows.h"

namespace hashery::verbs {

// Adds keys at the rows that the caller gives. The inputs are the keys, each column, and the rows.
struct ImportRows {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kRows, WriteKind::kImportRows};
  using Result = std::monostate;

  RowBatchView records;
  int64_t end_row = 0;  // Validate raises it past the last row.
  // From Validate.
  ColumnNumbers written;
  int64_t first_row = 0;

  absl::Status Validate(const Target& target, Plan& plan) {
    TensorView& rows = records.rows;
    HASHERY_ASSIGN_OR_RETURN(written,
                             PlanKeysAndValues(target, records.keys, records.columns, plan));
    HASHERY_RETURN_IF_ERROR(ValidateList("rows", rows, {DType::kInt64}));
    HASHERY_RETURN_IF_ERROR(MakeReadable(target.device, rows));
    HASHERY_RETURN_IF_ERROR(ValidateImportedRows(rows, records.keys));
    HASHERY_RETURN_IF_ERROR(ValidateRowCount("end_row", end_row));
    plan.inputs.push_back(&rows);
    if (plan.elements > 0) {
      first_row = NumberAt<int64_t>(rows.data, 0);
      end_row = std::max(end_row, NumberAt<int64_t>(rows.data, plan.elements - 1) + 1);
    }
    return absl::OkStatus();
  }

  void KeepOnlyForRepeat(const TableSpec& /*table*/) { records.columns.clear(); }

  WriteBounds Bounds(const Batch& batch) const {
    const int64_t passed_over =
        std::max<int64_t>(end_row - batch.table.rows().end() - batch.count(), 0);
    return {.elements = batch.count(), .updates = passed_over > 0, .released = passed_over};
  }

  absl::Status Apply(Batch& batch) const {
    const auto* rows = batch.input<int64_t>(1 + written.size());
    HASHERY_RETURN_IF_ERROR(batch.table.Import(
        {batch.input(0), batch.count(), ColumnsOnDevice<ColumnInput>(batch.inputs, 1, written),
         rows, first_row, end_row}));
    return batch.recorder.Imported(rows);
  }
};

}  // namespace hashery::verbs

#pragma once

#include "engine/verbs/table/rows.h"

namespace hashery::verbs {

// Reads rows by their numbers.
struct ReadRows {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kNothing};
  using Result = RowBatchView;

  TensorView rows;
  ColumnNames columns;  // Left out, all of them.
  // From Validate.
  ColumnNumbers returned;

  absl::Status Validate(const Target& target, Plan& plan) {
    HASHERY_RETURN_IF_ERROR(ValidateList("rows", rows, {DType::kInt64}));
    HASHERY_ASSIGN_OR_RETURN(returned, target.table.SelectColumns(columns));
    plan = {.elements = rows.length(),
            .inputs = {&rows},
            .outputs = RowEntries(target.table, returned),
            .merge_key = MergeKey(returned.begin(), returned.end()),
            .may_outlast_turn = true,
            .never_waits = true};
    return absl::OkStatus();
  }

  absl::Status Apply(Batch& batch) const {
    batch.table.ReadRows(batch.input<int64_t>(0), batch.count(),
                         RowsOnDevice(*batch.outputs, returned));
    return absl::OkStatus();
  }

  Result Answer(const Batch& batch, size_t request) const {
    return RowsIn(batch.Slice(request), batch.table.spec(), returned);
  }
};

}  // namespace hashery::verbs

#pragma once

#include <algorithm>

#include "engine/verbs/table/rows.h"

namespace hashery::verbs {

// Looks keys up. The outputs are their rows, and then each returned column.
struct Find {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kNothing};
  using Result = TableResult;

  TensorView keys;
  ColumnNames columns;  // Left out, all of them.
  // From Validate.
  ColumnNumbers returned;

  absl::Status Validate(const Target& target, Plan& plan) {
    HASHERY_RETURN_IF_ERROR(ValidateList("keys", keys, target.table.key));
    HASHERY_ASSIGN_OR_RETURN(returned, target.table.SelectColumns(columns));
    plan.elements = keys.length();
    plan.inputs.push_back(&keys);
    plan.outputs.push_back({DType::kInt64});
    AddColumnEntries(target.table, returned, plan.outputs);
    plan.merge_key.emplace(returned.begin(), returned.end());
    plan.rewrites = Inputs::Rewrites::kHarmless;
    plan.only_writes_outputs = Table::FindOnlyWrites(target.device, target.table, returned);
    plan.may_outlast_turn = true;
    // Reading a host column may wait: see FetchedRows.
    plan.never_waits = std::ranges::none_of(returned, [&](int column) {
      return target.device.IsAcrossBus(target.table.columns[column].placement);
    });
    return absl::OkStatus();
  }

  absl::Status Apply(Batch& batch) const {
    return batch.table.Find({batch.input(0), batch.count(), batch.output<int64_t>(0),
                             ColumnsOnDevice<ColumnOutput>(*batch.outputs, 1, returned),
                             batch.ends});
  }

  Result Answer(const Batch& batch, size_t request) const {
    const OutputSlice slice = batch.Slice(request);
    return {.rows = slice[0], .columns = ColumnsIn(slice, 1, batch.table.spec(), returned)};
  }
};

}  // namespace hashery::verbs

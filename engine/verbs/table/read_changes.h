#pragma once

#include "engine/verbs/changes.h"
#include "engine/verbs/table/rows.h"

namespace hashery::verbs {

// One page of what has changed in a table.
struct ReadChanges {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kNothing};
  using Result = ChangePage<RowBatchView>;
  using Work = ListedChanges;

  ChangeQuery query;
  ColumnNames columns;     // Left out, all but optimizers' state.
  ColumnNumbers returned;  // From Validate.

  absl::Status Validate(const Target& target, Plan& plan) {
    HASHERY_ASSIGN_OR_RETURN(returned, target.table.SelectColumns(columns));
    plan.outputs = RowEntries(target.table, returned);
    return PlanChanges(target, query, plan);
  }

  absl::Status Apply(BatchOf<ReadChanges>& batch) const {
    HASHERY_ASSIGN_OR_RETURN(batch.work, ListChanges(batch, query, returned));
    const RowsOutput page = RowsOnDevice(*batch.outputs, returned);
    batch.table.ReadRows(page.rows, batch.count(), page);
    return absl::OkStatus();
  }

  Result Answer(const BatchOf<ReadChanges>& batch, size_t request) const {
    return PageOf(batch, RowsIn(batch.Slice(request), batch.table.spec(), returned));
  }
};

}  // namespace hashery::verbs

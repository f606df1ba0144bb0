#pragma once

#include "engine/verbs/changes.h"
#include "engine/verbs/occupancy/cells.h"

namespace hashery::verbs {

// One page of what has changed in a map, by whole blocks.
struct ReadBlockChanges {
  static constexpr Traits kTraits{SessionKind::kOccupancy, Changes::kNothing};
  // Here `coords` are those of blocks.
  using Result = ChangePage<CellBatchView>;
  using Work = ListedChanges;

  ChangeQuery query;

  absl::Status Validate(const Target& target, Plan& plan) const {
    plan.outputs = {
        {DType::kInt64}, target.table.key, {DType::kFloat32, {kBlockEdge, kBlockEdge, kBlockEdge}}};
    return PlanChanges(target, query, plan);
  }

  absl::Status Apply(BatchOf<ReadBlockChanges>& batch) const {
    HASHERY_ASSIGN_OR_RETURN(batch.work, ListChanges(batch, query));
    auto* const rows = batch.output<int64_t>(0);
    batch.table.ReadRows(rows, batch.count(), {rows, batch.output(1), {{0, batch.output(2)}}});
    return absl::OkStatus();
  }

  static Result Answer(const BatchOf<ReadBlockChanges>& batch, size_t request) {
    const OutputSlice slice = batch.Slice(request);
    return PageOf(batch, CellBatchView{slice[1], slice[2]});
  }
};

}  // namespace hashery::verbs

#pragma once

#include "engine/verbs/changes.h"
#include "engine/verbs/grid/voxels.h"

namespace hashery::verbs {

// One page of what has changed in a grid.
struct ReadVoxelChanges {
  static constexpr Traits kTraits{SessionKind::kGrid, Changes::kNothing};
  using Result = ChangePage<VoxelBatchView>;
  using Work = ListedChanges;

  ChangeQuery query;

  absl::Status Validate(const Target& target, Plan& plan) const {
    plan.outputs = VoxelEntries(*target.grid);
    return PlanChanges(target, query, plan);
  }

  absl::Status Apply(BatchOf<ReadVoxelChanges>& batch) const {
    HASHERY_ASSIGN_OR_RETURN(batch.work, ListChanges(batch, query));
    GridOf(batch).Read(batch.count(), VoxelsOnDevice(batch));
    return absl::OkStatus();
  }

  static Result Answer(const BatchOf<ReadVoxelChanges>& batch, size_t request) {
    return PageOf(batch, VoxelsIn(batch, request));
  }
};

}  // namespace hashery::verbs

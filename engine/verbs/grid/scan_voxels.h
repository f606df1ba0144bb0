#pragma once

#include "engine/verbs/grid/voxels.h"
#include "engine/verbs/scan.h"

namespace hashery::verbs {

// One page of a grid's scan.
struct ScanVoxels {
  static constexpr Traits kTraits{SessionKind::kGrid, Changes::kNothing};
  using Result = VoxelBatchView;

  VoxelFilter filter;
  bool with_states = false;
  Cursor* cursor = nullptr;

  absl::Status Validate(const Target& target, Plan& plan) const {
    plan.outputs = VoxelEntries(*target.grid, {.states = with_states});
    cursor->PlanPage(plan);
    return filter.Validate();
  }

  absl::Status Apply(Batch& batch) const {
    const Grid grid = GridOf(batch);
    const VoxelOutput page = VoxelsOnDevice(batch, {.states = with_states});
    if (cursor->next == 0) HASHERY_RETURN_IF_ERROR(grid.CheckTimeScale(filter));
    return cursor->ReadPage(
        batch,
        [&](int64_t first, int64_t end, int64_t most) {
          return grid.List(filter, first, end, most, page);
        },
        [&](int64_t count) { grid.Read(count, page); });
  }

  Result Answer(const Batch& batch, size_t request) const {
    return VoxelsIn(batch, request, {.states = with_states});
  }
};

}  // namespace hashery::verbs

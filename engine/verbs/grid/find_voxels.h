#pragma once

#include "engine/verbs/grid/voxels.h"

namespace hashery::verbs {

// Looks voxels up by their cells, or by points inside them.
struct FindVoxels {
  static constexpr Traits kTraits{SessionKind::kGrid, Changes::kNothing};
  using Result = VoxelBatchView;
  using Work = std::optional<Readback<CoarseAxes>>;

  TensorView list;
  bool is_cells = false;

  absl::Status Validate(const Target& target, Plan& plan) {
    HASHERY_RETURN_IF_ERROR(is_cells ? ValidateList("cells", list, target.table.key)
                                     : ValidateQueryPoints(list, *target.grid));
    plan = {.elements = list.length(),
            .inputs = {&list},
            .outputs = VoxelEntries(*target.grid),
            .merge_key = is_cells ? MergeKey() : MergeKeyOf(list)};
    return absl::OkStatus();
  }

  absl::Status Apply(BatchOf<FindVoxels>& batch) const {
    Grid grid = GridOf(batch);
    const VoxelOutput output = VoxelsOnDevice(batch);
    Work& coarse_axes = batch.work;
    if (is_cells) {
      HASHERY_RETURN_IF_ERROR(grid.FindCells(batch.input(0), batch.count(), output));
    } else {
      HASHERY_ASSIGN_OR_RETURN(coarse_axes, grid.FlagCoarseQueries(PointsOf(batch, list)));
      HASHERY_RETURN_IF_ERROR(grid.FindPoints(PointsOf(batch, list), output));
    }
    grid.Read(batch.count(), output);
    HASHERY_RETURN_IF_ERROR(batch.Finish());
    return coarse_axes ? grid.CheckCoarseQueries(*coarse_axes) : absl::OkStatus();
  }

  static Result Answer(const Batch& batch, size_t request) { return VoxelsIn(batch, request); }
};

}  // namespace hashery::verbs

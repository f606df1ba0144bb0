#pragma once

#include "engine/verbs/grid/voxels.h"
#include "engine/voxel/nearest.h"

namespace hashery::verbs {

// Finds the voxel nearest to each point. A long search takes many turns, and the batcher ends it
// between two of them if its caller has gone. Searches never merge, so that one caller's far
// queries cannot hold up another's answer.
struct FindNearest {
  static constexpr Traits kTraits{SessionKind::kGrid, Changes::kNothing};
  using Result = VoxelBatchView;

  TensorView points;
  double radius = 0;

  struct Work {
    std::optional<Readback<CoarseAxes>> coarse_axes;
    std::optional<NearestSearch> search;
  };

  absl::Status Validate(const Target& target, Plan& plan) {
    HASHERY_RETURN_IF_ERROR(ValidateQueryPoints(points, *target.grid));
    plan = {.elements = points.length(),
            .inputs = {&points},
            .outputs = VoxelEntries(*target.grid, /*with_distances=*/true),
            .is_open_ended = true};
    if (radius >= 0) return absl::OkStatus();
    return InvalidArgument("radius: got ", radius, ", expected at least 0");
  }

  absl::Status Apply(BatchOf<FindNearest>& batch) const {
    const Grid grid = GridOf(batch);
    const VoxelOutput output = VoxelsOnDevice(batch);
    Work& work = batch.work;
    const bool is_first_turn = !work.search;
    if (is_first_turn) {
      HASHERY_ASSIGN_OR_RETURN(work.coarse_axes, grid.FlagCoarseQueries(PointsOf(batch, points)));
      work.search.emplace(grid, PointsOf(batch, points), radius, output);
    }
    HASHERY_RETURN_IF_ERROR(work.search->Continue());
    batch.is_unfinished = !work.search->is_done();
    if (!batch.is_unfinished) grid.Read(batch.count(), output);
    if (!is_first_turn) return absl::OkStatus();
    HASHERY_RETURN_IF_ERROR(batch.is_unfinished ? batch.context.device.Wait() : batch.Finish());
    return grid.CheckCoarseQueries(*work.coarse_axes);
  }

  static Result Answer(const Batch& batch, size_t request) { return VoxelsIn(batch, request); }
};

}  // namespace hashery::verbs

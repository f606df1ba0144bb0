#pragma once

#include "engine/verbs/grid/voxels.h"
#include "engine/voxel/nearest.h"

namespace hashery::verbs {

// Finds the voxels nearest to each point. A long search takes many turns, and the batcher ends it
// between two of them if its caller has gone. Searches never merge, so that one caller's far
// queries cannot hold up another's answer.
struct FindNearest {
  static constexpr Traits kTraits{SessionKind::kGrid, Changes::kNothing};
  static constexpr ExtraFields kFields{.distances = true};
  using Result = VoxelBatchView;

  TensorView points;
  double radius = 0;
  std::optional<int32_t> k;  // If it is given, each output has an axis of this length.

  struct Work {
    std::optional<Readback<CoarseAxes>> coarse_axes;
    std::optional<NearestSearch> search;
  };

  absl::Status Validate(const Target& target, Plan& plan) {
    HASHERY_RETURN_IF_ERROR(ValidateQueryPoints(points, *target.grid));
    if (k && (*k < 1 || *k > kMaxNearestVoxels)) {
      return InvalidArgument("k: got ", *k, ", expected 1 to ", kMaxNearestVoxels);
    }
    plan = {.elements = points.length(),
            .inputs = {&points},
            .outputs = VoxelEntries(*target.grid, kFields),
            .is_open_ended = true};
    if (k) {
      for (TensorType& entry : plan.outputs) entry = entry.Times(*k);
    }
    if (radius >= 0) return absl::OkStatus();
    return InvalidArgument("radius: got ", radius, ", expected at least 0");
  }

  absl::Status Apply(BatchOf<FindNearest>& batch) const {
    const Grid grid = GridOf(batch);
    const VoxelOutput output = VoxelsOnDevice(batch, kFields);
    Work& work = batch.work;
    const bool is_first_turn = !work.search;
    if (is_first_turn) {
      HASHERY_ASSIGN_OR_RETURN(work.coarse_axes, grid.FlagCoarseQueries(PointsOf(batch, points)));
      work.search.emplace(grid, PointsOf(batch, points), radius, k.value_or(1), output);
    }
    HASHERY_RETURN_IF_ERROR(ContinueForATurn(*work.search, batch));
    if (!batch.is_unfinished) grid.Read(batch.count() * k.value_or(1), output);
    if (!is_first_turn) return absl::OkStatus();
    HASHERY_RETURN_IF_ERROR(batch.is_unfinished ? batch.context.device.Wait() : batch.Finish());
    return grid.CheckCoarseQueries(*work.coarse_axes);
  }

  static Result Answer(const Batch& batch, size_t request) {
    return VoxelsIn(batch, request, kFields);
  }
};

}  // namespace hashery::verbs

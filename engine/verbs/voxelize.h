#pragma once

// Voxelize has no session, and the size of its results is known only once it has run. So it has a
// job of its own, and does not go through the runner.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/batching/job_context.h"
#include "engine/core/voxelize_settings.h"

namespace hashery {

// proto/hashery/v1/voxel.proto describes each field of these two.
struct VoxelizeRequest {
  TensorView points;
  VoxelizeSettings settings;
  std::optional<TensorView> row_splits;
  Caller caller;
};

struct VoxelizeResult {
  TensorView voxel_coords;
  TensorView batch_splits;
  std::optional<TensorView> point_indices;
  std::optional<TensorView> point_row_splits;
  std::optional<TensorView> point_voxels;
  std::optional<TensorView> counts;
  std::optional<TensorView> voxels;
  std::optional<TensorView> means;
  Shape grid_shape;
  std::vector<double> range_min;
  Dropped dropped;
  std::string device;
};

// Checks the request, and makes its job.
absl::StatusOr<std::unique_ptr<Job>> NewVoxelizeJob(JobContext& context, VoxelizeRequest request,
                                                    const Callback<VoxelizeResult>& done);

}  // namespace hashery

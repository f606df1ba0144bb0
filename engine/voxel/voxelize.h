#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/core/tensor.h"
#include "engine/core/voxelize_settings.h"
#include "engine/device/device.h"

namespace hashery {

// The result of Voxelize. proto/hashery/v1/voxel.proto describes each field. The buffers are device
// memory, and may be longer than what they hold.
struct Voxels {
  int64_t count = 0;
  int64_t kept_points = 0;
  Buffer<int32_t> voxel_coords;
  Buffer<int64_t> point_indices;
  Buffer<int64_t> point_row_splits;
  Buffer<int64_t> batch_splits;
  Shape grid_shape;
  std::vector<double> range_min;
  Dropped dropped;
};

// Checks all that can be checked without the points themselves.
absl::Status ValidateVoxelize(const TensorType& points, std::span<const int64_t> row_splits,
                              const VoxelizeSettings& settings);

// Groups points, which are in device memory, by cell. `row_splits` is in host memory. The result is
// deterministic, the same on every device, and ready when this returns.
absl::StatusOr<Voxels> Voxelize(Device& device, const TensorType& type, const void* points,
                                std::span<const int64_t> row_splits,
                                const VoxelizeSettings& settings);

}  // namespace hashery

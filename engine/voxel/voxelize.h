#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/core/tensor.h"
#include "engine/core/voxelize_settings.h"
#include "engine/device/device.h"

namespace hashery {

// What became of one batch item's points, or of several items'.
struct VoxelCounts {
  int64_t voxels = 0;
  int64_t kept_points = 0;
  Dropped dropped;

  static VoxelCounts Sum(std::span<const VoxelCounts> items);
};

// The result of Voxelize. proto/hashery/v1/voxel.proto describes each field. The arrays are in
// device memory.
struct Voxels {
  VoxelCounts total;
  std::vector<VoxelCounts> items;
  Shape grid_shape;
  std::vector<double> range_min;
  // The next five point into this, since each allocation costs as much as a short step.
  Buffer<int64_t> ragged_memory;
  int32_t* voxel_coords = nullptr;
  int64_t* point_indices = nullptr;
  int64_t* point_row_splits = nullptr;
  int64_t* batch_splits = nullptr;
  // From here on, each is there only if the settings ask for it.
  int64_t* point_voxels = nullptr;
  Buffer<int32_t> counts;
  Buffer<std::byte> dense;
  Buffer<std::byte> means;
};

// Checks all that can be checked without the points themselves. `row_splits` is left out if the
// caller gave none, and so has not said how many points there are.
absl::Status ValidateVoxelize(const TensorType& points,
                              std::optional<std::span<const int64_t>> row_splits,
                              const VoxelizeSettings& settings);

// Groups points, which are in device memory, by cell. `row_splits` is in host memory. The result is
// deterministic, the same on every device, and ready when this returns.
absl::StatusOr<Voxels> Voxelize(Device& device, const TensorType& type, const void* points,
                                std::span<const int64_t> row_splits,
                                const VoxelizeSettings& settings);

// The two halves of Voxelize, for a caller that wants to see the counts before it pays for the
// dense form. The second adds `counts`, `dense` and `means`, which are ready after the device's
// next Wait.
absl::StatusOr<Voxels> GroupPoints(Device& device, const TensorType& type, const void* points,
                                   std::span<const int64_t> row_splits,
                                   const VoxelizeSettings& settings);
absl::Status GatherFeatures(Device& device, const TensorType& type, const void* points,
                            const VoxelizeSettings& settings, Voxels& voxels);

// Device memory with room for these three arrays of the voxels.
struct DenseOutput {
  std::byte* dense = nullptr;
  int32_t* voxel_coords = nullptr;
  int32_t* counts = nullptr;
};

// In place of GatherFeatures, for a caller that has the memory already and wants no means.
void GatherDense(Device& device, const TensorType& type, const void* points,
                 const VoxelizeSettings& settings, const Voxels& voxels, const DenseOutput& output);

// The size of the dense form, or an error if no memory could hold it.
absl::StatusOr<int64_t> DenseBytes(const TensorType& points, const VoxelizeSettings& settings,
                                   int64_t voxels);

}  // namespace hashery

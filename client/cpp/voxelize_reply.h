#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/cpp/tensors.h"
#include "engine/core/voxelize_settings.h"

namespace hashery {

// A tensor that the settings did not ask for is empty.
struct VoxelizeReply {
  SharedTensor voxel_coords;      // int32[voxels, dims], or dims + 1 with batch_index.
  SharedTensor point_indices;     // int64[kept], with ragged.
  SharedTensor point_row_splits;  // int64[voxels + 1], with ragged.
  SharedTensor batch_splits;      // int64[batch + 1]
  SharedTensor voxels;            // [voxels, max_points_per_voxel, k], with dense.
  SharedTensor counts;            // int32[voxels], with dense or means.
  SharedTensor means;             // [voxels, k], with means.
  SharedTensor point_voxels;      // int64[n], with point_voxels.
  std::vector<int64_t> grid_shape;
  std::vector<double> range_min;
  Dropped dropped;
  std::string device;
};

}  // namespace hashery

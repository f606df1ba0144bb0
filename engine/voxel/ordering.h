#pragma once

#include <span>
#include <vector>

#include "engine/voxel/label_steps.h"
#include "engine/voxel/voxelize.h"

namespace hashery {

// From the sorted points to the voxels, in the order of each convention.

struct OrderingInput {
  voxel_steps::SortedPoints sorted;
  std::span<const int64_t> row_splits;  // In host memory.
  voxel_steps::RowSplits row_splits_for_steps;
  // Neither is more than the number of points.
  int64_t max_points;
  int64_t max_voxels;
  voxel_steps::RaggedOutput output;
};

// Both wait for the device, and return the counts of each batch item.
absl::StatusOr<std::vector<VoxelCounts>> OrderByCell(Device& device, const OrderingInput& input);
absl::StatusOr<std::vector<VoxelCounts>> OrderByAppearance(Device& device,
                                                           const OrderingInput& input);

}  // namespace hashery

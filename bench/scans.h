#pragma once

#include <vector>

#include "bench/measure.h"
#include "engine/core/tensor.h"
#include "engine/core/voxelize_settings.h"

namespace hashery::bench {

// The run's scan files, or without any, made-up scans of about their size.
absl::StatusOr<std::vector<Tensor>> LoadScans(const Run& run);

// The same with every position moved into one voxel.
std::vector<Tensor> InOneVoxel(std::vector<Tensor> scans);

// One call's input, on the device.
struct Cloud {
  TensorType type;
  Buffer<std::byte> points;
  std::vector<int64_t> row_splits = {0};
};

// For each scan, a batch that starts with it.
absl::StatusOr<std::vector<Cloud>> UploadInRotation(Device& device,
                                                    const std::vector<Tensor>& scans, size_t batch);

// Those of the SECOND detector on KITTI.
VoxelizeSettings SecondSettings();

}  // namespace hashery::bench

#pragma once

#include <vector>

#include "bench/measure.h"
#include "engine/core/tensor.h"
#include "engine/core/voxelize_settings.h"

namespace hashery::bench {

// The run's scan files, or without any, made-up scans of about their size.
absl::StatusOr<std::vector<Tensor>> LoadScans(const Run& run);

// Those of the SECOND detector on KITTI.
VoxelizeSettings SecondSettings();

}  // namespace hashery::bench

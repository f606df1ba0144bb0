#include "engine/device/cuda/launch.cuh"
#include "engine/voxel/steps.h"

namespace hashery {

HASHERY_FOR_EACH_KERNEL(voxel_steps::FindBounds<float>);
HASHERY_FOR_EACH_KERNEL(voxel_steps::FindBounds<double>);
HASHERY_FOR_EACH_KERNEL(voxel_steps::LabelPoints<float, uint32_t>);
HASHERY_FOR_EACH_KERNEL(voxel_steps::LabelPoints<float, uint64_t>);
HASHERY_FOR_EACH_KERNEL(voxel_steps::LabelPoints<double, uint32_t>);
HASHERY_FOR_EACH_KERNEL(voxel_steps::LabelPoints<double, uint64_t>);
HASHERY_SCAN_KERNEL(voxel_steps::RankVoxels<uint32_t>);
HASHERY_SCAN_KERNEL(voxel_steps::RankVoxels<uint64_t>);
HASHERY_SCAN_KERNEL(voxel_steps::WriteVoxels<uint32_t>);
HASHERY_SCAN_KERNEL(voxel_steps::WriteVoxels<uint64_t>);

}  // namespace hashery

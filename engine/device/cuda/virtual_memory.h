#pragma once

#include <memory>

#include "engine/device/cuda/cuda_device.h"

namespace hashery::gpu {

// Whether the driver and this GPU can map memory in units of Mapping::kUnit.
absl::Status CheckVirtualMemory(int ordinal);

std::unique_ptr<Mapping> NewGpuMapping(CudaDevice& device);
absl::StatusOr<SharedMemory> NewSharedGpuMemory(CudaDevice& device, int64_t bytes);

}  // namespace hashery::gpu

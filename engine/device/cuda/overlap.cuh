#pragma once

#include <utility>

#include "engine/device/cuda/cuda_device.h"

// From sm_90 on, a kernel's blocks may be set up while the kernel before it still runs, which hides
// most of the gap between two short ones.
namespace hashery::gpu {

// Every kernel that Launch starts must call this before it touches memory.
__device__ inline void WaitForEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
#endif
}

struct LaunchShape {
  int64_t blocks;
  int threads;
  bool is_cooperative = false;
  size_t shared_bytes = 0;
};

template <typename... Parameters, typename... Arguments>
cudaError_t Launch(CudaDevice& device, const LaunchShape& shape, void (*kernel)(Parameters...),
                   Arguments&&... arguments) {
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                       {cudaLaunchAttributeCooperative}};
  attributes[0].val.programmaticStreamSerializationAllowed = device.overlaps_launches();
  attributes[1].val.cooperative = shape.is_cooperative;
  const cudaLaunchConfig_t config{.gridDim = dim3(shape.blocks),
                                  .blockDim = dim3(shape.threads),
                                  .dynamicSmemBytes = shape.shared_bytes,
                                  .stream = device.stream(),
                                  .attrs = attributes,
                                  .numAttrs = 2};
  return cudaLaunchKernelEx(&config, kernel, std::forward<Arguments>(arguments)...);
}

}  // namespace hashery::gpu

#include "engine/device/cuda/launch.cuh"
#include "engine/mapped/pages.h"
#include "engine/mapped/view_steps.h"

namespace hashery::mapped {

static_assert(RowWindow::kThreadsInBlock == gpu::kBlockSize);

// It does not overlap the kernel before it, as a device's launches do, since that is not ours.
template <typename Step>
int LaunchTiles(void* stream, int64_t count, int64_t pieces, const Step& step) {
  const int size_bits = gpu::TileSizeBits(pieces);
  const cudaLaunchConfig_t config{.gridDim = dim3(CeilDiv(count << size_bits, gpu::kBlockSize)),
                                  .blockDim = dim3(gpu::kBlockSize),
                                  .stream = static_cast<cudaStream_t>(stream)};
  return cudaLaunchKernelEx(&config, gpu::TileKernel<Step>, count, size_bits, step);
}

template int LaunchTiles(void*, int64_t, int64_t, const FindValues<false>&);
template int LaunchTiles(void*, int64_t, int64_t, const FindValues<true>&);
template int LaunchTiles(void*, int64_t, int64_t, const GatherVectors<false>&);
template int LaunchTiles(void*, int64_t, int64_t, const GatherVectors<true>&);
template int LaunchTiles(void*, int64_t, int64_t, const PoolBags<false>&);
template int LaunchTiles(void*, int64_t, int64_t, const PoolBags<true>&);

template <typename... Steps>
int Load() {
  cudaFuncAttributes attributes{};
  cudaError_t error = cudaSuccess;
  (((error = cudaFuncGetAttributes(&attributes, gpu::TileKernel<Steps>)) == cudaSuccess) && ...);
  return error;
}

int LoadKernels() {
  return Load<FindValues<false>, FindValues<true>, GatherVectors<false>, GatherVectors<true>,
              PoolBags<false>, PoolBags<true>>();
}

}  // namespace hashery::mapped

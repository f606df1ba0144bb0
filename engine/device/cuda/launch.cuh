#pragma once

// The CUDA executor. executor.h says what each loop promises.

#include <algorithm>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/cuda/cuda_device.h"
#include "engine/device/cuda/launch.h"
#include "engine/device/cuda/overlap.cuh"
#include "engine/device/cuda/scan.cuh"
#include "engine/device/tile.h"

#define HASHERY_FOR_EACH_KERNEL(...) \
  template void hashery::gpu::ForEach(Device&, int64_t, const __VA_ARGS__&)
#define HASHERY_WARP_KERNEL(...) \
  template void hashery::gpu::ForEachInWarps(Device&, int64_t, const __VA_ARGS__&)
#define HASHERY_TILE_KERNEL(...) \
  template void hashery::gpu::ForEachTile(Device&, int64_t, int64_t, const __VA_ARGS__&)
#define HASHERY_SCAN_KERNEL(...) \
  template void hashery::gpu::Scan(Device&, int64_t, const __VA_ARGS__&)

namespace hashery::gpu {

inline constexpr int kWarpSize = 32;
inline constexpr int kBlockSize = 256;
inline constexpr int kWarpsPerBlock = kBlockSize / kWarpSize;

__device__ inline int64_t ThreadNumber() { return int64_t{blockIdx.x} * kBlockSize + threadIdx.x; }

template <typename Step>
__global__ void __launch_bounds__(kBlockSize)
    ForEachKernel(int64_t count, const __grid_constant__ Step step) {
  WaitForEarlierKernels();
  if (ThreadNumber() < count) step(ThreadNumber());
}

template <typename Step>
__global__ void __launch_bounds__(kBlockSize)
    WarpKernel(int64_t count, const __grid_constant__ Step step) {
  WaitForEarlierKernels();
  step(ThreadNumber(), ThreadNumber() < count);
}

template <typename Step>
__global__ void __launch_bounds__(kBlockSize)
    TileKernel(int64_t count, int size_bits, const __grid_constant__ Step step) {
  WaitForEarlierKernels();
  const int size = 1 << size_bits;
  const int64_t i = ThreadNumber() >> size_bits;
  if (i < count) step(i, Tile{static_cast<int>(threadIdx.x) & (size - 1), size});
}

template <typename... Parameters, typename... Arguments>
void LaunchBlocks(Device& device, int64_t blocks, void (*kernel)(Parameters...),
                  const Arguments&... arguments) {
  auto& gpu = static_cast<CudaDevice&>(device);
  gpu.Record(Launch(gpu, {blocks, kBlockSize}, kernel, arguments...));
}

template <typename Step>
void ForEach(Device& device, int64_t count, const Step& step) {
  LaunchBlocks(device, CeilDiv(count, kBlockSize), ForEachKernel<Step>, count, step);
}

template <typename Step>
void ForEachInWarps(Device& device, int64_t count, const Step& step) {
  LaunchBlocks(device, CeilDiv(count, kBlockSize), WarpKernel<Step>, count, step);
}

inline int TileSizeBits(int64_t pieces) {
  return BitWidth(std::min<int64_t>(pieces, Tile::kLargest) - 1);
}

template <typename Step>
void ForEachTile(Device& device, int64_t count, int64_t pieces, const Step& step) {
  const int size_bits = TileSizeBits(pieces);
  LaunchBlocks(device, CeilDiv(count << size_bits, kBlockSize), TileKernel<Step>, count, size_bits,
               step);
}

template <typename Step>
void Scan(Device& device, int64_t count, const Step& step) {
  scan::Run(static_cast<CudaDevice&>(device), count, step);
}

}  // namespace hashery::gpu

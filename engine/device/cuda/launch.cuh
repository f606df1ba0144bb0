#pragma once

// The CUDA executor. executor.h says what each loop promises.

#include <algorithm>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/cuda/cuda_device.h"
#include "engine/device/cuda/launch.h"
#include "engine/device/cuda/overlap.cuh"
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
// Counts that a thread of a scan loads before it uses the first.
inline constexpr int kScanUnroll = 4;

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

// A scan gives each warp one run of elements. The first kernel sums each run, and the second walks
// it again from the sum of the runs before it. No block waits for another, and a short scan costs
// two small launches.
template <typename Step>
__global__ void __launch_bounds__(kBlockSize)
    SumRunsKernel(int64_t count, int64_t run, ScanSums* sums, const __grid_constant__ Step step) {
  WaitForEarlierKernels();
  __shared__ cub::WarpReduce<uint64_t>::TempStorage storage[kWarpsPerBlock];
  __shared__ uint64_t warp_sums[kWarpsPerBlock];
  const int warp_lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const int64_t begin = ThreadNumber() / kWarpSize * run;
  const int64_t end = min(count, begin + run);

  uint64_t sum = 0;
#pragma unroll 2 * kScanUnroll
  for (int64_t i = begin + warp_lane; i < end; i += kWarpSize) sum += step.Count(i);
  sum = cub::WarpReduce<uint64_t>(storage[warp]).Sum(sum);
  if (warp_lane == 0) warp_sums[warp] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  uint64_t block_sum = 0;
  for (int w = 0; w < kWarpsPerBlock; ++w) {
    sums->before_warp[blockIdx.x * kWarpsPerBlock + w] = block_sum;
    block_sum += warp_sums[w];
  }
  sums->of_block[blockIdx.x] = block_sum;
}

__device__ inline uint64_t SumBeforeThisWarp(const ScanSums& sums) {
  __shared__ cub::WarpReduce<uint64_t>::TempStorage storage[kWarpsPerBlock];
  __shared__ uint64_t parts[kWarpsPerBlock];
  const int warp = threadIdx.x / kWarpSize;
  uint64_t part = 0;
  for (int block = threadIdx.x; block < blockIdx.x; block += kBlockSize) {
    part += sums.of_block[block];
  }
  uint64_t before = sums.before_warp[blockIdx.x * kWarpsPerBlock + warp];
  part = cub::WarpReduce<uint64_t>(storage[warp]).Sum(part);
  if (threadIdx.x % kWarpSize == 0) parts[warp] = part;
  __syncthreads();
  for (const uint64_t each : parts) before += each;
  return before;
}

template <typename Step>
__global__ void __launch_bounds__(kBlockSize)
    EmitRunsKernel(int64_t count, int64_t run, const ScanSums* sums, uint64_t* total,
                   const __grid_constant__ Step step) {
  WaitForEarlierKernels();
  __shared__ cub::WarpScan<uint64_t>::TempStorage storage[kWarpsPerBlock];
  const int warp_lane = threadIdx.x % kWarpSize;
  const int64_t begin = ThreadNumber() / kWarpSize * run;
  const int64_t end = min(count, begin + run);

  uint64_t before = SumBeforeThisWarp(*sums);
  for (int64_t first = begin; first < end; first += kScanUnroll * kWarpSize) {
    uint64_t own[kScanUnroll];
    // With no branch between them, the counts' reads overlap.
    if (first + kScanUnroll * kWarpSize <= end) {
#pragma unroll
      for (int k = 0; k < kScanUnroll; ++k) own[k] = step.Count(first + k * kWarpSize + warp_lane);
    } else {
#pragma unroll
      for (int k = 0; k < kScanUnroll; ++k) {
        const int64_t i = first + k * kWarpSize + warp_lane;
        own[k] = i < end ? step.Count(i) : 0;
      }
    }
#pragma unroll
    for (int k = 0; k < kScanUnroll; ++k) {
      const int64_t i = first + k * kWarpSize + warp_lane;
      uint64_t in_warp = 0;
      uint64_t warp_sum = 0;
      cub::WarpScan<uint64_t>(storage[threadIdx.x / kWarpSize])
          .ExclusiveSum(own[k], in_warp, warp_sum);
      if (i < end) step.Emit(i, before + in_warp, own[k]);
      before += warp_sum;
    }
  }
  if (warp_lane == 0 && begin < count && end == count) *total = before;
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
  static_assert(ScanSums::kWarps == ScanSums::kBlocks * kWarpsPerBlock);
  const auto& gpu = static_cast<CudaDevice&>(device);
  const int64_t run = RoundUp(CeilDiv(count, ScanSums::kWarps), kWarpSize);
  const int64_t blocks = CeilDiv(count, run * kWarpsPerBlock);
  LaunchBlocks(device, blocks, SumRunsKernel<Step>, count, run, gpu.scan_sums(), step);
  LaunchBlocks(device, blocks, EmitRunsKernel<Step>, count, run, gpu.scan_sums(), gpu.scan_total(),
               step);
}

}  // namespace hashery::gpu

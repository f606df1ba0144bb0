#pragma once

// The CUDA executor's loops for partitions.h.

#include <cub/block/block_scan.cuh>

#include "engine/device/cache.h"
#include "engine/device/cuda/launch.cuh"
#include "engine/device/partitions.h"

#define HASHERY_PARTITION_KERNEL(...) \
  template void hashery::gpu::Partition(Device&, const PartitionView&, const __VA_ARGS__&)
#define HASHERY_RUN_KERNEL(...) \
  template void hashery::gpu::ForEachByPart(Device&, const PartitionView&, const __VA_ARGS__&)

namespace hashery::gpu {

inline constexpr int kSpanThreads = 1024;
inline constexpr int kKeysPerThread = PartitionView::kSpan / kSpanThreads;
// A span leaves through shared memory in pieces of this many, which fit in any GPU's.
inline constexpr int kStagedKeys = 4096;
static_assert((1 << PartitionView::kMostBits) < kSpanThreads);

template <typename Step>
__global__ void __launch_bounds__(kSpanThreads)
    PartitionKernel(const __grid_constant__ PartitionView view, const __grid_constant__ Step step) {
  WaitForEarlierKernels();
  using BlockScan = cub::BlockScan<uint32_t, kSpanThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename BlockScan::TempStorage storage;
  __shared__ uint32_t counts[kSpanThreads];
  __shared__ uint64_t staged_keys[kStagedKeys];
  __shared__ uint16_t staged_origins[kStagedKeys];
  const int thread = threadIdx.x;
  const int64_t first = int64_t{blockIdx.x} * PartitionView::kSpan;
  const int length = min(view.count - first, int64_t{PartitionView::kSpan});
  const bool keeps_origins = view.kept == PartitionView::Links::kOrigins;
  const auto own = [=](int k) { return k * kSpanThreads + thread; };

  uint64_t keys[kKeysPerThread];
  uint32_t places[kKeysPerThread];
  counts[thread] = 0;
#pragma unroll
  for (int k = 0; k < kKeysPerThread; ++k) keys[k] = step.Load(first + min(own(k), length - 1));
  __syncthreads();
#pragma unroll
  for (int k = 0; k < kKeysPerThread; ++k) {
    if (own(k) >= length) continue;
    keys[k] = step.KeyOf(keys[k]);
    places[k] = atomicAdd(counts + (keys[k] >> (64 - view.bits)), 1);
  }
  __syncthreads();
  uint32_t start = 0;
  BlockScan(storage).ExclusiveSum(counts[thread], start);
  counts[thread] = start;
  if (thread <= 1 << view.bits) view.starts[thread * view.spans + blockIdx.x] = start;
  __syncthreads();
#pragma unroll
  for (int k = 0; k < kKeysPerThread; ++k) {
    places[k] = own(k) < length ? places[k] + counts[keys[k] >> (64 - view.bits)] : ~0U;
    if (!keeps_origins && own(k) < length) view.links[first + own(k)] = places[k];
  }

  for (int done = 0; done < length; done += kStagedKeys) {
#pragma unroll
    for (int k = 0; k < kKeysPerThread; ++k) {
      if (const uint32_t at = places[k] - done; at < kStagedKeys) {
        staged_keys[at] = keys[k];
        if (keeps_origins) staged_origins[at] = own(k);
      }
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kStagedKeys / kSpanThreads; ++k) {
      if (done + own(k) >= length) continue;
      view.keys[first + done + own(k)] = staged_keys[own(k)];
      if (keeps_origins) view.links[first + done + own(k)] = staged_origins[own(k)];
    }
    __syncthreads();
  }
}

template <typename Step>
__global__ void __launch_bounds__(kBlockSize)
    RunKernel(const __grid_constant__ PartitionView view, const __grid_constant__ Step step) {
  WaitForEarlierKernels();
  const uint32_t run = ThreadNumber() / kWarpSize;
  const int warp_lane = threadIdx.x % kWarpSize;
  if (run >= view.runs()) return;
  const int begin = view.starts[run];
  const int end = view.starts[run + view.spans];

  // Together the runs ask for the array in exact order, half a part ahead, which memory serves much
  // faster than in the order of need.
  const int64_t ahead = run + view.spans / 2;
  const int64_t last_line = min((ahead + 1) * view.lines_per_run >> 16, view.array_lines);
  for (int64_t line = (ahead * view.lines_per_run >> 16) + warp_lane; line < last_line;
       line += kWarpSize) {
    PrefetchToCache(view.array + line * PartitionView::kLineBytes);
  }

  const int64_t first = int64_t{run % static_cast<uint32_t>(view.spans)} * PartitionView::kSpan;
  for (int at = begin; at < end; at += kWarpSize)
    step(first + at + warp_lane, at + warp_lane < end);
}

template <typename Step>
void Partition(Device& device, const PartitionView& view, const Step& step) {
  auto& gpu = static_cast<CudaDevice&>(device);
  gpu.Record(Launch(gpu, {view.spans, kSpanThreads}, PartitionKernel<Step>, view, step));
}

template <typename Step>
void ForEachByPart(Device& device, const PartitionView& view, const Step& step) {
  LaunchBlocks(device, CeilDiv(view.runs(), kWarpsPerBlock), RunKernel<Step>, view, step);
}

}  // namespace hashery::gpu

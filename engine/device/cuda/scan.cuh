#pragma once

// A scan in one pass. A block counts its elements, posts their sum for later blocks, gathers the
// posts of earlier ones, and emits. It waits only for blocks that have started before it.

#include <algorithm>
#include <cub/warp/warp_scan.cuh>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/cuda/overlap.cuh"

namespace hashery::gpu::scan {

inline constexpr int kThreads = 256;
inline constexpr int kWarps = kThreads / 32;
inline constexpr int kMostRounds = 4;

// The elements of one launch.
struct Span {
  int64_t first;
  int64_t end;
  int rounds;  // Elements for each thread.
  uint32_t stamp;
  ScanBoard* board;
  const uint64_t* carried;  // The sum before `first`. Null if that is 0.
  uint64_t* total;

  __device__ void Post(uint64_t sum) const {
    const uint64_t top = uint64_t{stamp} << 32;
    asm volatile("st.relaxed.gpu.v2.u64 [%0], {%1, %2};" ::"l"(&board->posts[blockIdx.x]),
                 "l"(top | static_cast<uint32_t>(sum)), "l"(top | sum >> 32));
  }

  // Block -1 stands for the earlier launches.
  __device__ uint64_t AwaitPost(int block) const {
    if (block < 0) return carried == nullptr ? 0 : *carried;
    ScanBoard::Post post;
    do {
      asm volatile("ld.relaxed.gpu.v2.u64 {%0, %1}, [%2];"
                   : "=l"(post.low), "=l"(post.high)
                   : "l"(&board->posts[block]));
    } while (post.low >> 32 != stamp || post.high >> 32 != stamp);
    return post.high << 32 | static_cast<uint32_t>(post.low);
  }
};

__device__ inline uint64_t SumOverWarp(uint64_t value) {
#if __CUDA_ARCH__ >= 800
  // In three parts, whose sums fit the instruction's 32 bits.
  const auto part = [&](int shift) -> uint64_t {
    return __reduce_add_sync(~0U, static_cast<uint32_t>(value >> shift) & 0xffffff);
  };
  return part(0) + (part(24) << 24) + (part(48) << 48);
#else
  for (int half = 16; half > 0; half /= 2) value += __shfl_xor_sync(~0U, value, half);
  return value;
#endif
}

// The blocks form groups. Each posts its own sum, except that a group's last posts the sum of all
// up to it. So a block needs at most one post for each of its threads.
__device__ inline uint64_t SumBeforeWarp(const Span& span, uint64_t of_thread) {
  __shared__ uint64_t of_warps[kWarps];
  __shared__ uint64_t of_posts[kWarps];
  const int thread = threadIdx.x, warp = thread / 32, warp_lane = thread % 32;
  const int block = blockIdx.x, place = block % kThreads;
  const bool ends_group = place == kThreads - 1;
  const uint64_t of_warp = SumOverWarp(of_thread);
  if (warp_lane == 0) of_warps[warp] = of_warp;
  __syncthreads();
  uint64_t of_block = 0;
  uint64_t before_warp = 0;
#pragma unroll
  for (int each = 0; each < kWarps; ++each) {
    if (each == warp) before_warp = of_block;
    of_block += of_warps[each];
  }
  if (thread == 0 && !ends_group) span.Post(of_block);

  const uint64_t posted = SumOverWarp(thread <= place ? span.AwaitPost(block - 1 - thread) : 0);
  if (warp_lane == 0) of_posts[warp] = posted;
  __syncthreads();
  uint64_t before_block = 0;
  for (const uint64_t each : of_posts) before_block += each;
  if (thread == 0 && ends_group) span.Post(before_block + of_block);
  if (thread == 0 && blockIdx.x == gridDim.x - 1) *span.total = before_block + of_block;
  return before_block + before_warp;
}

template <typename Step>
__global__ void __launch_bounds__(kThreads)
    Kernel(const __grid_constant__ Span span, const __grid_constant__ Step step) {
  WaitForEarlierKernels();
  __shared__ cub::WarpScan<uint64_t>::TempStorage storage[kWarps];
  using Own = decltype(step.Count(0));
  const int warp_lane = threadIdx.x % 32;
  const int64_t begin =
      span.first + (int64_t{blockIdx.x} * kThreads + threadIdx.x - warp_lane) * span.rounds;
  const int length = max(int64_t{0}, min(span.end - begin, int64_t{span.rounds * 32}));

  Own own[kMostRounds];
  // With no branch between them, the counts' reads overlap.
  if (length == kMostRounds * 32) {
#pragma unroll
    for (int k = 0; k < kMostRounds; ++k) own[k] = step.Count(begin + k * 32 + warp_lane);
  } else {
#pragma unroll
    for (int k = 0; k < kMostRounds; ++k) {
      const int at = k * 32 + warp_lane;
      own[k] = at < length ? step.Count(begin + at) : Own{};
    }
  }
  uint64_t of_thread = 0;
  for (const Own& each : own) of_thread += static_cast<uint64_t>(each);
  uint64_t before = SumBeforeWarp(span, of_thread);
#pragma unroll
  for (int k = 0; k < kMostRounds; ++k) {
    if (k * 32 >= length) break;
    uint64_t in_warp = 0;
    uint64_t warp_sum = 0;
    cub::WarpScan<uint64_t>(storage[threadIdx.x / 32])
        .ExclusiveSum(static_cast<uint64_t>(own[k]), in_warp, warp_sum);
    const int at = k * 32 + warp_lane;
    if (at < length) step.Emit(begin + at, before + in_warp, own[k]);
    before += warp_sum;
  }
}

template <typename Step>
void Run(CudaDevice& device, int64_t count, const Step& step) {
  // A short scan spreads over as many blocks as one group has.
  const auto rounds =
      static_cast<int>(std::min<int64_t>(CeilDiv(count, kThreads * kThreads), kMostRounds));
  const int64_t in_block = rounds * kThreads;
  Span span{.rounds = rounds, .board = device.scan_board()};
  for (int launch = 0; span.end < count; ++launch) {
    span.first = span.end;
    span.end = std::min(count, span.first + ScanBoard::kBlocks * in_block);
    span.stamp = device.NewScanStamp();
    span.carried = span.total;
    span.total = span.end == count ? device.scan_total() : &span.board->carried[launch % 2];
    const LaunchShape shape{CeilDiv(span.end - span.first, in_block), kThreads};
    device.Record(Launch(device, shape, Kernel<Step>, span, step));
  }
}

}  // namespace hashery::gpu::scan

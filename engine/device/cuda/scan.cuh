#pragma once

// A scan in one pass. A block counts its elements, posts their sum for later blocks, gathers the
// posts of earlier ones, and emits. It waits only for blocks that have started before it.

#include <algorithm>
#include <cub/warp/warp_scan.cuh>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/cuda/overlap.cuh"
#include "engine/device/scan_step.h"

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
  const uint64_t of_one_warp = warp_lane < kWarps ? of_warps[warp_lane] : 0;
  const uint64_t of_block = warp == 0 ? SumOverWarp(of_one_warp) : 0;
  if (thread == 0 && !ends_group) span.Post(of_block);

  const uint64_t posted = SumOverWarp(thread <= place ? span.AwaitPost(block - 1 - thread) : 0);
  if (warp_lane == 0) of_posts[warp] = posted;
  __syncthreads();
  const uint64_t before = SumOverWarp((warp_lane < kWarps ? of_posts[warp_lane] : 0) +
                                      (warp_lane < warp ? of_one_warp : 0));
  if (thread == 0 && ends_group) span.Post(before + of_block);
  if (thread == 0 && blockIdx.x == gridDim.x - 1) *span.total = before + of_block;
  return before;
}

struct SumsInWarp {
  uint64_t before;
  uint64_t all;
};

// Most steps count to 1 in each half of the sum, which votes add sooner than shuffles do.
inline constexpr uint64_t kFlagBits = 0x100000001;

__device__ inline SumsInWarp SumInWarp(uint64_t count, bool are_flags) {
  __shared__ cub::WarpScan<uint64_t>::TempStorage storage[kWarps];
  if (!are_flags) {
    SumsInWarp sums{};
    cub::WarpScan<uint64_t>(storage[threadIdx.x / 32]).ExclusiveSum(count, sums.before, sums.all);
    return sums;
  }
  const uint32_t low = __ballot_sync(~0U, (count & 1) != 0);
  const uint32_t high = __ballot_sync(~0U, count >> 32 != 0);
  const auto among = [&](uint32_t threads) {
    const uint32_t of_low = __popc(low & threads), of_high = __popc(high & threads);
    return uint64_t{of_high} << 32 | of_low;
  };
  return {among((1U << threadIdx.x % 32) - 1), among(~0U)};
}

// Counts the `length` elements of a warp, from `begin` on.
template <typename Step, typename Own>
__device__ __forceinline__ void CountRounds(const Step& step, const Span& span, int64_t begin,
                                            int length, Own (&own)[kMostRounds]) {
  const auto at = [](int round) { return round * 32 + static_cast<int>(threadIdx.x % 32); };
  if constexpr (LoadsAhead<Step>) {
    decltype(step.Load(0)) loaded[kMostRounds];
#pragma unroll
    for (int k = 0; k < kMostRounds; ++k)
      loaded[k] = step.Load(at(k) < length ? begin + at(k) : span.first);
#pragma unroll
    for (int k = 0; k < kMostRounds; ++k)
      own[k] = at(k) < length ? step.Count(begin + at(k), loaded[k]) : Own{};
  } else if (length == kMostRounds * 32) {
    // With no branch between them, the counts' reads overlap.
#pragma unroll
    for (int k = 0; k < kMostRounds; ++k) own[k] = step.Count(begin + at(k));
  } else {
#pragma unroll
    for (int k = 0; k < kMostRounds; ++k)
      own[k] = at(k) < length ? step.Count(begin + at(k)) : Own{};
  }
}

template <typename Step>
__global__ void __launch_bounds__(kThreads)
    Kernel(const __grid_constant__ Span span, const __grid_constant__ Step step) {
  WaitForEarlierKernels();
  const int warp_lane = threadIdx.x % 32;
  const int64_t begin =
      span.first + (blockIdx.x * kThreads + threadIdx.x - warp_lane) * span.rounds;
  const int length = max(int64_t{0}, min(span.end - begin, int64_t{span.rounds * 32}));
  decltype(CountOf(step, 0)) own[kMostRounds];
  CountRounds(step, span, begin, length, own);

  uint64_t of_thread = 0;
  uint64_t any_bits = 0;
  for (const auto& each : own) {
    of_thread += static_cast<uint64_t>(each);
    any_bits |= static_cast<uint64_t>(each);
  }
  const bool are_flags = __all_sync(~0U, (any_bits & ~kFlagBits) == 0);
  uint64_t before = SumBeforeWarp(span, of_thread);
#pragma unroll
  for (int k = 0; k < kMostRounds; ++k) {
    if (k * 32 >= length) break;
    const SumsInWarp sums = SumInWarp(static_cast<uint64_t>(own[k]), are_flags);
    const int at = k * 32 + warp_lane;
    if (at < length) step.Emit(begin + at, before + sums.before, own[k]);
    before += sums.all;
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

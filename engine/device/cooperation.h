#pragma once

// Ways for the threads of a tile or a warp to work on one thing together. Every thread of the tile
// or the warp must make the call. The results are those of the CPU, where a thread is alone.

#include <array>
#include <cstdint>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/tile.h"

namespace hashery {

#ifdef __CUDA_ARCH__
__device__ inline uint32_t ThreadsOf(const Tile& tile) {
  return ~0U >> (32 - tile.size) << (threadIdx.x % 32 - tile.thread);
}
#endif

// After this, each thread sees what the others wrote before it.
HASHERY_HOST_DEVICE void WaitForTile([[maybe_unused]] const Tile& tile) {
#ifdef __CUDA_ARCH__
  __syncwarp(ThreadsOf(tile));
#endif
}

// The threads that have work do it one after another. Returns whether any had.
template <typename Work>
HASHERY_HOST_DEVICE bool TakeTurns([[maybe_unused]] const Tile& tile, bool has_work,
                                   const Work& work) {
#ifdef __CUDA_ARCH__
  const uint32_t workers = __ballot_sync(ThreadsOf(tile), has_work) & ThreadsOf(tile);
  if (workers == 0) return false;
  for (uint32_t left = workers; left != 0; left &= left - 1) {
    WaitForTile(tile);
    if (LowestBit(left) == threadIdx.x % 32) work();
  }
  WaitForTile(tile);
  return true;
#else
  if (has_work) work();
  return has_work;
#endif
}

// Gives every thread the sums of all the threads' values.
template <size_t kCount>
HASHERY_HOST_DEVICE void SumOverTile([[maybe_unused]] const Tile& tile,
                                     [[maybe_unused]] std::array<int64_t, kCount>& values) {
#ifdef __CUDA_ARCH__
  for (int distance = 1; distance < tile.size; distance *= 2) {
    HASHERY_UNROLL
    for (int64_t& value : values) value += __shfl_xor_sync(ThreadsOf(tile), value, distance);
  }
#endif
}

// AddInOrder for a step of ForEachInWarps, whose threads each have a range, perhaps an empty one.
// The whole warp reads a long range, hundreds of values at a time, so that only the additions wait
// for each other. `value` must be the same function in every thread, and no sum may be -0.
template <typename Value>
HASHERY_HOST_DEVICE double AddInOrderWithWarp(double sum, int64_t first, int64_t end,
                                              const Value& value) {
#ifdef __CUDA_ARCH__
  constexpr int kReadsAhead = 16;
  constexpr int64_t kShortestShared = 64;
  const int own_thread = threadIdx.x % 32;
  // A shuffle for each term would take longer than its addition.
  constexpr int kMostThreadsInBlock = 1024;
  __shared__ __align__(16) double terms[kMostThreadsInBlock];
  double* const own_terms = terms + threadIdx.x / 32 * 32;
  const bool is_long = end - first >= kShortestShared;
  if (!is_long) sum = AddInOrder(sum, first, end, value);
  for (uint32_t left = __ballot_sync(~0U, is_long); left != 0; left &= left - 1) {
    const int owner = LowestBit(left);
    double shared_sum = __shfl_sync(~0U, sum, owner);
    const int64_t stop = __shfl_sync(~0U, end, owner);
    for (int64_t at = __shfl_sync(~0U, first, owner); at < stop; at += 32 * kReadsAhead) {
      double read[kReadsAhead];
      // A branch around each read would make it wait for the one before.
      HASHERY_UNROLL
      for (int k = 0; k < kReadsAhead; ++k)
        read[k] = value(min(at + 32 * k + own_thread, stop - 1));
      HASHERY_UNROLL
      for (int k = 0; k < kReadsAhead; ++k) {
        if (at + 32 * k >= stop) break;
        __syncwarp();
        own_terms[own_thread] = at + 32 * k + own_thread < stop ? read[k] : 0;
        __syncwarp();
        HASHERY_UNROLL
        for (int from = 0; from < 32; ++from) shared_sum += own_terms[from];
      }
    }
    if (own_thread == owner) sum = shared_sum;
  }
  return sum;
#else
  return AddInOrder(sum, first, end, value);
#endif
}

}  // namespace hashery

#pragma once

#include <array>
#include <cstdint>

#include "engine/core/host_device.h"

namespace hashery {

// These let a step of ForEachInWarps spare a hot address most of its atomics. Every thread of the
// warp must call them. On the CPU an element has no neighbours.

inline constexpr int64_t kThreadsInWarp = 32;

// Of the elements of a warp that have the same key, the first gets their number, and the others 0.
HASHERY_HOST_DEVICE uint32_t CountEqualInWarp([[maybe_unused]] uint32_t key) {
#ifdef __CUDA_ARCH__
  const uint32_t equal = __match_any_sync(~0U, key);
  return (equal & ((1U << threadIdx.x % 32) - 1)) == 0 ? __popc(equal) : 0;
#else
  return 1;
#endif
}

// Whether the element before this one, in its warp, has another key.
HASHERY_HOST_DEVICE bool LeadsNeighbours([[maybe_unused]] uint32_t key) {
#ifdef __CUDA_ARCH__
  return __shfl_up_sync(~0U, key, 1) != key || threadIdx.x % 32 == 0;
#else
  return true;
#endif
}

// Calls `work` for each active element, those that lead their neighbours before the others.
template <typename Work>
HASHERY_HOST_DEVICE void LeadersFirst([[maybe_unused]] uint32_t key, bool active,
                                      const Work& work) {
#ifdef __CUDA_ARCH__
  const int own_turn = LeadsNeighbours(key) ? 0 : 1;
#pragma unroll 1
  for (int turn = 0; turn < 2; ++turn) {
    if (active && turn == own_turn) work();
    __syncwarp();
  }
#else
  if (active) work();
#endif
}

// Sums the values of neighbouring elements that have the same key, and returns whether this element
// now holds such a sum.
template <typename Word, size_t kCount>
HASHERY_HOST_DEVICE bool SumWithNeighbours([[maybe_unused]] uint32_t key,
                                           [[maybe_unused]] std::array<Word, kCount>& values) {
#ifdef __CUDA_ARCH__
  constexpr uint32_t kAll = ~0U;
  const int warp_lane = threadIdx.x % 32;
  const bool leads = LeadsNeighbours(key);
  const uint32_t leaders = __ballot_sync(kAll, leads);
  const uint32_t later_leaders = leaders >> warp_lane >> 1;
  const int followers = later_leaders == 0 ? 31 - warp_lane : __ffs(later_leaders) - 1;
  for (int distance = 1; __any_sync(kAll, distance <= followers); distance *= 2) {
    HASHERY_UNROLL
    for (Word& value : values) {
      const Word other = __shfl_down_sync(kAll, value, distance);
      if (distance <= followers) value += other;
    }
  }
  return leads;
#else
  return true;
#endif
}

}  // namespace hashery

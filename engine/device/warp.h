#pragma once

#include <array>
#include <cstdint>

#include "engine/core/host_device.h"

namespace hashery {

// For a step of ForEachInWarps that is about to add to a shared counter, so that a hot one takes
// few atomics. It sums the values of neighbouring elements that have the same key, and returns
// whether this element now holds such a sum. Every thread of the warp must call it.
template <typename Word, size_t kCount>
HASHERY_HOST_DEVICE bool SumWithNeighbours([[maybe_unused]] uint32_t key,
                                           [[maybe_unused]] std::array<Word, kCount>& values) {
#ifdef __CUDA_ARCH__
  constexpr uint32_t kAll = ~0U;
  const int lane = threadIdx.x % 32;
  const uint32_t before = __shfl_up_sync(kAll, key, 1);
  const bool leads = lane == 0 || key != before;
  const uint32_t leaders = __ballot_sync(kAll, leads);
  const uint32_t later_leaders = leaders >> lane >> 1;
  const int followers = later_leaders == 0 ? 31 - lane : __ffs(later_leaders) - 1;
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

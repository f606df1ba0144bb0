#pragma once

#include "engine/core/host_device.h"

namespace hashery {

// The threads that work on one element together: up to a warp on the GPU, and one on the CPU.
// They share out a loop as `for (int j = tile.thread; j < count; j += tile.size)`.
struct Tile {
  static constexpr int kLargest = 32;

  int thread = 0;
  int size = 1;
};

// Gives every thread of the tile the sum of term(j) for each j below `count`, in one order whatever
// the tile's size: term j is added to partial sum j % 32, and the upper half of those is then added
// to the lower until one is left. Unless the tile is the largest, it has a thread for each term.
template <typename Term>
HASHERY_HOST_DEVICE float SumOverTile([[maybe_unused]] const Tile& tile, int count,
                                      const Term& term) {
#ifdef __CUDA_ARCH__
  const unsigned threads = ~0U >> (Tile::kLargest - tile.size) << (threadIdx.x % 32 - tile.thread);
  float sum = 0;
  for (int j = tile.thread; j < count; j += tile.size) sum += term(j);
  for (int half = tile.size / 2; half > 0; half /= 2) sum += __shfl_xor_sync(threads, sum, half);
  // So that no thread overwrites what another has yet to read.
  __syncwarp(threads);
  return sum;
#else
  float sums[Tile::kLargest] = {};
  for (int j = 0; j < count; ++j) sums[j % Tile::kLargest] += term(j);
  for (int half = Tile::kLargest / 2; half > 0; half /= 2) {
    for (int j = 0; j < half; ++j) sums[j] += sums[j + half];
  }
  return sums[0];
#endif
}

}  // namespace hashery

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

}  // namespace hashery

#pragma once

#include <cstdint>

#include "engine/core/host_device.h"

namespace hashery {

// A one-to-one scramble in which every input bit affects every output bit. The constants are those
// of SplitMix64.
HASHERY_HOST_DEVICE constexpr uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace hashery

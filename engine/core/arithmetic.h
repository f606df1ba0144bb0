#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#include "engine/core/host_device.h"

namespace hashery {

HASHERY_HOST_DEVICE constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDiv(value, multiple) * multiple;
}

constexpr int64_t NextPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

// The number of bits that `value` needs.
constexpr int BitWidth(uint64_t value) { return static_cast<int>(std::bit_width(value)); }

// The position of the lowest set bit, of which there must be one.
HASHERY_HOST_DEVICE int LowestBit(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __ffs(static_cast<int>(bits)) - 1;
#else
  return __builtin_ctz(bits);
#endif
}

HASHERY_HOST_DEVICE int CountBits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

// std::bit_cast, for both devices.
template <typename To, typename From>
HASHERY_HOST_DEVICE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// Maps a hash evenly onto [0, count) by its top bits, with no division.
HASHERY_HOST_DEVICE uint64_t ScaleToRange(uint64_t hash, uint64_t count) {
#ifdef __CUDA_ARCH__
  return __umul64hi(hash, count);
#else
  return static_cast<uint64_t>((static_cast<__uint128_t>(hash) * count) >> 64);
#endif
}

// The largest power of two, up to `widest`, that divides a size and an address alike.
inline int CommonAlignment(int widest, int64_t bytes, const void* address) {
  const uint64_t bits = widest | bytes | reinterpret_cast<uintptr_t>(address);
  return static_cast<int>(bits & -bits);
}

}  // namespace hashery

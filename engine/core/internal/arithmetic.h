#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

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

// Devices disagree on which NaN comes out of an operation. This gives the positive quiet one.
template <typename Real>
HASHERY_HOST_DEVICE Real WithOneNan(Real x) {
  return std::isnan(x) ? std::numeric_limits<Real>::quiet_NaN() : x;
}

// A number as an integer that sorts as it does, with -0 below +0, so that integer atomics find
// minima and maxima. No number but a NaN gives 0 or all ones.
HASHERY_HOST_DEVICE uint64_t OrderedBits(double x) {
  const auto bits = BitCast<uint64_t>(x);
  return bits >> 63 != 0 ? ~bits : bits | uint64_t{1} << 63;
}

HASHERY_HOST_DEVICE double FromOrderedBits(uint64_t code) {
  return BitCast<double>(code >> 63 != 0 ? code << 1 >> 1 : ~code);
}

// How many of the rising `values` are below `bound`.
HASHERY_HOST_DEVICE int64_t CountBelow(const int64_t* values, int64_t count, int64_t bound) {
  int64_t low = 0;
  while (low < count) {
    const int64_t middle = (low + count) / 2;
    if (values[middle] < bound) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

// The longest distance up to `most` for which `holds`, which holds up to some distance and not
// after. The time grows with the logarithm of the answer.
template <typename Holds>
HASHERY_HOST_DEVICE int64_t Gallop(int64_t most, const Holds& holds) {
  int64_t reached = 0;
  int64_t step = 1;
  for (; reached + step <= most && holds(reached + step); step *= 2) reached += step;
  while ((step /= 2) > 0) reached += reached + step <= most && holds(reached + step) ? step : 0;
  return reached;
}

// Adds value(i) for each i from `first` up to `end`, in order. It reads several ahead of the sum,
// since a GPU's thread would otherwise wait for each read in turn.
template <typename Value>
HASHERY_HOST_DEVICE double AddInOrder(double sum, int64_t first, int64_t end, const Value& value) {
  constexpr int kAhead = 16;
  for (; first + kAhead <= end; first += kAhead) {
    double read[kAhead];
    HASHERY_UNROLL
    for (int k = 0; k < kAhead; ++k) read[k] = value(first + k);
    HASHERY_UNROLL
    for (const double each : read) sum += each;
  }
  for (; first < end; ++first) sum += value(first);
  return sum;
}

// Maps a hash evenly onto [0, count) by its top bits, with no division.
HASHERY_HOST_DEVICE uint64_t ScaleToRange(uint64_t hash, uint64_t count) {
#ifdef __CUDA_ARCH__
  return __umul64hi(hash, count);
#else
  return static_cast<uint64_t>((static_cast<__uint128_t>(hash) * count) >> 64);
#endif
}

// Divides numbers below 2^63 by one that is known ahead, with a multiplication.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(uint32_t value) : value_(value), inverse_(value == 0 ? 0 : UINT64_MAX / value) {}

  // Leaves the quotient in `number`, and returns the remainder.
  HASHERY_HOST_DEVICE uint32_t Divide(uint64_t& number) const {
    const uint64_t nearly = ScaleToRange(number, inverse_);
    const uint64_t rest = number - nearly * value_;
    number = nearly + (rest >= value_ ? 1 : 0);
    return static_cast<uint32_t>(rest >= value_ ? rest - value_ : rest);
  }

 private:
  uint64_t value_ = 0;
  uint64_t inverse_ = 0;
};

// The largest power of two, up to `widest`, that divides a size and an address alike.
inline int CommonAlignment(int widest, int64_t bytes, const void* address) {
  const uint64_t bits = widest | bytes | reinterpret_cast<uintptr_t>(address);
  return static_cast<int>(bits & -bits);
}

}  // namespace hashery

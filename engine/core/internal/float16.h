#pragma once

#include <cstdint>

#include "engine/core/internal/arithmetic.h"

// The two 16-bit floats, converted in integer arithmetic so that every device gives the same bits.
// Narrowing rounds to the nearest, ties to even, and turns any NaN into the positive quiet one.

namespace hashery {

// Drops the low `bits` of `value`, rounding to the nearest and ties to even.
HASHERY_HOST_DEVICE uint32_t ShiftRounded(uint32_t value, int bits) {
  return (value + (1U << (bits - 1)) - 1 + (value >> bits & 1)) >> bits;
}

struct Bfloat16 {
  uint16_t bits;

  HASHERY_HOST_DEVICE static Bfloat16 From(float x) {
    const auto wide = BitCast<uint32_t>(x);
    const bool is_nan = (wide & 0x7fffffff) > 0x7f800000;
    return {static_cast<uint16_t>(is_nan ? 0x7fc0 : ShiftRounded(wide, 16))};
  }
  HASHERY_HOST_DEVICE float ToFloat() const { return BitCast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  // Float32's exponent bias less this type's, in float32's exponent field.
  static constexpr uint32_t kRebias = uint32_t{127 - 15} << 23;
  static constexpr uint32_t kInfinity = 0x7c00;

  uint16_t bits;

  HASHERY_HOST_DEVICE static Float16 From(float x) {
    const uint32_t size = BitCast<uint32_t>(x) & 0x7fffffff;
    if (size > 0x7f800000) return {0x7e00};
    const auto exponent = static_cast<int>(size >> 23) - 127;
    uint32_t narrow = 0;
    if (exponent > 15) {
      narrow = kInfinity;
    } else if (exponent >= -14) {
      narrow = ShiftRounded(size - kRebias, 13);
    } else if (exponent >= -25) {
      narrow = ShiftRounded((size & 0x7fffff) | 0x800000, -1 - exponent);
    }
    return {static_cast<uint16_t>(narrow | (BitCast<uint32_t>(x) >> 16 & 0x8000))};
  }

  HASHERY_HOST_DEVICE float ToFloat() const {
    const uint32_t size = bits & 0x7fff;
    uint32_t wide = (size << 13) + (size >= kInfinity ? 2 * kRebias : kRebias);
    if (size < 0x400) wide = BitCast<uint32_t>(static_cast<float>(size) * 0x1p-24F);
    return BitCast<float>(wide | (bits & 0x8000U) << 16);
  }
};

}  // namespace hashery

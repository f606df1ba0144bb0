#pragma once

// Defaults other than zero. A random one is a pure function of the key, so that it needs no storage
// and a miss gives what an insert would store. Users keep what it returns, so the function is
// frozen, and uses only arithmetic that IEEE 754 defines to the last bit.

#include <cmath>
#include <cstdint>

#include "engine/core/dtype.h"
#include "engine/core/internal/float16.h"
#include "engine/device/tile.h"
#include "engine/index/keys.h"

namespace hashery {

// Random bits that depend only on a seed, a key and a number j: RandomBits(KeySeed(...), j).
HASHERY_HOST_DEVICE uint64_t KeySeed(uint64_t seed, const Keys& keys, int64_t i) {
  for (int at = 0; at < keys.bytes(); at += 8) seed = Mix(seed ^ keys.Word(i, at));
  return seed;
}
HASHERY_HOST_DEVICE uint64_t RandomBits(uint64_t key_seed, int64_t j) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return Mix(key_seed + (j + 1) * kGoldenRatio);
}

}  // namespace hashery

namespace hashery::table_steps {

// The natural logarithm of a positive normal number. Each device's own would round differently.
HASHERY_HOST_DEVICE double PortableLog(double x) {
  const auto bits = BitCast<uint64_t>(x);
  const auto exponent = static_cast<double>(static_cast<int>(bits >> 52) - 1022);
  const auto fraction = BitCast<double>((bits & ((uint64_t{1} << 52) - 1)) | uint64_t{1022} << 52);
  // log(f) = 2 atanh((f - 1) / (f + 1)), whose series gains a digit a term for f in [1/2, 1).
  const double t = (fraction - 1) / (fraction + 1);
  double series = 0;
  HASHERY_UNROLL
  for (int odd = 23; odd > 0; odd -= 2) series = series * (t * t) + 1.0 / odd;
  return 2 * t * series + exponent * 0.6931471805599453;
}

// Marsaglia's polar method.
HASHERY_HOST_DEVICE double StandardNormal(uint64_t random) {
  for (;; random = Mix(random + 1)) {
    const double u = (static_cast<double>(random >> 32) + 0.5) * 0x1p-31 - 1;
    const double v = (static_cast<double>(random & 0xffffffff) + 0.5) * 0x1p-31 - 1;
    const double square = u * u + v * v;
    if (square < 1) return u * std::sqrt(-2 * PortableLog(square) / square);
  }
}

struct DefaultValue {
  enum class Kind : uint8_t { kConstant, kUniform, kNormal };

  Kind kind;
  DType dtype;
  int width;        // Of one number, in bytes.
  int64_t numbers;  // In one value.
  uint64_t bits;    // The constant, or the seed.
  double offset;
  double scale;

  HASHERY_HOST_DEVICE void Write(void* array, int64_t place, const Keys& keys, int64_t i,
                                 const Tile& tile) const {
    const uint64_t key_seed = KeySeed(bits, keys, i);
    for (int64_t j = tile.thread; j < numbers; j += tile.size) {
      const uint64_t number = Bits(key_seed, j);
      const int64_t at = place * numbers + j;
      if (width == 1) static_cast<uint8_t*>(array)[at] = static_cast<uint8_t>(number);
      if (width == 2) static_cast<uint16_t*>(array)[at] = static_cast<uint16_t>(number);
      if (width == 4) static_cast<uint32_t*>(array)[at] = static_cast<uint32_t>(number);
      if (width == 8) static_cast<uint64_t*>(array)[at] = number;
    }
  }

  // The bits of number j of a value, in the column's dtype.
  HASHERY_HOST_DEVICE uint64_t Bits(uint64_t key_seed, int64_t j) const {
    return kind == Kind::kConstant ? bits : Draw(RandomBits(key_seed, j));
  }

  HASHERY_HOST_DEVICE uint64_t Draw(uint64_t random) const {
    const double x =
        offset + scale * (kind == Kind::kNormal ? StandardNormal(random)
                                                : static_cast<double>(random >> 11) * 0x1p-53);
    if (dtype == DType::kFloat64) return BitCast<uint64_t>(x);
    const auto narrow = static_cast<float>(x);
    if (dtype == DType::kFloat32) return BitCast<uint32_t>(narrow);
    return dtype == DType::kFloat16 ? Float16::From(narrow).bits : Bfloat16::From(narrow).bits;
  }
};

struct DefaultsForMisses {
  DefaultValue value;
  Keys keys;
  const int64_t* rows;
  void* output;

  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    if (rows[i] < 0) value.Write(output, i, keys, i, tile);
  }
};

struct DefaultsForInserted {
  DefaultValue value;
  Keys keys;
  const int64_t* rows;
  const bool* inserted;
  void* column;

  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    if (inserted[i]) value.Write(column, rows[i], keys, i, tile);
  }
};

}  // namespace hashery::table_steps

#pragma once

#include <cmath>
#include <cstdint>

#include "engine/core/hash.h"
#include "engine/core/internal/arithmetic.h"
#include "engine/device/cache.h"

namespace hashery::bench {

// Numbers the elements of a batch, and gives each number its own random key. Element i gets
// first + i, or, shuffled, its place in a random permutation of `count`; and then that modulo
// `distinct`. With `zipf`, i is first replaced by a rank that is drawn by Zipf's law.
struct Numbering {
  int64_t first;
  int64_t count;
  int64_t distinct;
  bool shuffled;
  bool zipf = false;

  HASHERY_HOST_DEVICE int64_t At(int64_t i) const {
    if (zipf) i = ZipfRank(i);
    return first + (shuffled ? Permute(i) : i) % distinct;
  }
  HASHERY_HOST_DEVICE static uint64_t KeyOf(int64_t number) { return Mix(number + 1); }

  // Rank r, below `count`, comes about as often as (r + 1)^-1.05.
  HASHERY_HOST_DEVICE int64_t ZipfRank(int64_t i) const {
    constexpr double kExponent = -0.05;
    const double uniform = static_cast<double>(Mix(~i) >> 11) * 0x1p-53;
    const double span = std::pow(static_cast<double>(count + 1), kExponent) - 1;
    return (static_cast<int64_t>(std::pow(1 + uniform * span, 1 / kExponent)) - 1) % count;
  }

  // A Feistel network over an even number of bits, applied again until it lands below `count`.
  HASHERY_HOST_DEVICE int64_t Permute(int64_t i) const {
    int half = 1;
    while (int64_t{1} << (2 * half) < count) ++half;
    const uint64_t mask = (uint64_t{1} << half) - 1;
    auto x = static_cast<uint64_t>(i);
    do {
      for (uint64_t round = 1; round <= 4; ++round) {
        x = (x & mask) << half | (((x >> half) ^ Mix((x & mask) + (round << 40))) & mask);
      }
    } while (x >= static_cast<uint64_t>(count));
    return static_cast<int64_t>(x);
  }
};

struct MakeKeys {
  Numbering numbering;
  uint64_t* keys;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    keys[i] = Numbering::KeyOf(numbering.At(i));
  }
};

// Counts the elements whose row is not -1 if they are `absent`, and otherwise those that have none
// or, if they are `numbered`, one that is not their number.
struct CountWrongRows {
  Numbering numbering;
  bool absent;
  bool numbered;
  const int64_t* rows;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    if (absent) return rows[i] == -1 ? 0 : 1;
    return (numbered ? rows[i] == numbering.At(i) : rows[i] >= 0) ? 0 : 1;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t /*i*/, uint64_t /*before*/, uint64_t /*own*/) const {}
};

// For values whose word j of key number k is KeyOf(k * words + j).
struct CountWrongWords {
  Numbering numbering;
  int64_t words;
  const uint64_t* values;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    return values[i] == Numbering::KeyOf(numbering.At(i / words) * words + i % words) ? 0 : 1;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t /*i*/, uint64_t /*before*/, uint64_t /*own*/) const {}
};

// The least that a find can do: read a key, follow it through `depth` random reads, write a result.
struct RandomReads {
  const uint64_t* keys;
  const uint64_t* memory;
  uint64_t words;
  int depth;
  uint64_t* results;

  void Prefetch(int64_t i) const { PrefetchToCache(memory + ScaleToRange(keys[i], words)); }
  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const uint64_t key = keys[i];
    uint64_t value = memory[ScaleToRange(key, words)];
    for (int read = 1; read < depth; ++read) value = memory[ScaleToRange(value ^ key, words)];
    results[i] = value;
  }
};

struct RandomWrites {
  const uint64_t* keys;
  uint64_t* memory;
  uint64_t words;

  void Prefetch(int64_t i) const { PrefetchToCache(memory + ScaleToRange(keys[i], words)); }
  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    memory[ScaleToRange(keys[i], words)] = keys[i];
  }
};

}  // namespace hashery::bench

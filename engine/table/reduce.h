#pragma once

// The add, min and max rules. Elements are sorted by row, stably, and each number of a row then
// folds in the elements in their original order, so a float sum is the one that a serial loop would
// give.

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "engine/core/internal/float16.h"
#include "engine/core/table_spec.h"
#include "engine/device/cache.h"
#include "engine/device/tile.h"

namespace hashery::table_steps {

template <typename T>
HASHERY_HOST_DEVICE T Combine(OnConflict rule, T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    return rule == OnConflict::kMin ? a && b : a || b;
  } else if constexpr (std::is_integral_v<T>) {
    using Unsigned = std::make_unsigned_t<T>;
    if (rule == OnConflict::kAdd)
      return static_cast<T>(static_cast<Unsigned>(a) + static_cast<Unsigned>(b));
    return (a < b) == (rule == OnConflict::kMin) ? a : b;
  } else if constexpr (std::is_floating_point_v<T>) {
    if (rule == OnConflict::kAdd) return WithOneNan(a + b);
    if (std::isnan(a) || std::isnan(b)) return std::numeric_limits<T>::quiet_NaN();
    const bool a_is_lower = a < b || (a == b && std::signbit(a));
    return a_is_lower == (rule == OnConflict::kMin) ? a : b;
  } else {
    // A float32 sum has enough spare bits that rounding it again gives the correctly rounded sum.
    return T::From(Combine(rule, a.ToFloat(), b.ToFloat()));
  }
}

// Elements without a row sort last, under `end`.
struct ListRowsToReduce {
  const int64_t* rows;
  int64_t end;
  uint32_t* sorted_rows;
  uint32_t* positions;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    sorted_rows[i] = static_cast<uint32_t>(rows[i] < 0 ? end : rows[i]);
    positions[i] = static_cast<uint32_t>(i);
  }
};

struct Reduce {
  static constexpr int kMostSharers = 4;

  OnConflict rule;
  DType dtype;
  int64_t numbers;  // In one value.
  void* column;
  const void* values;
  const uint32_t* sorted_rows;
  const uint32_t* positions;
  int64_t count;
  int64_t end;
  const bool* inserted;  // An element that added its key is in the column already.

  HASHERY_HOST_DEVICE void operator()(int64_t at, const Tile& tile) const {
    if (sorted_rows[at] == end) return;
    // A value that is wider than a tile is shared out among the tiles of a row's first few
    // elements.
    const int sharers = tile.size == Tile::kLargest && numbers > tile.size ? kMostSharers : 1;
    if (at >= sharers && sorted_rows[at - sharers] == sorted_rows[at]) return;
    switch (dtype) {
      case DType::kBool:
        return Fold<bool>(at, sharers, tile);
      case DType::kInt8:
        return Fold<int8_t>(at, sharers, tile);
      case DType::kInt16:
        return Fold<int16_t>(at, sharers, tile);
      case DType::kInt32:
        return Fold<int32_t>(at, sharers, tile);
      case DType::kInt64:
        return Fold<int64_t>(at, sharers, tile);
      case DType::kUint8:
        return Fold<uint8_t>(at, sharers, tile);
      case DType::kUint16:
        return Fold<uint16_t>(at, sharers, tile);
      case DType::kUint32:
        return Fold<uint32_t>(at, sharers, tile);
      case DType::kUint64:
        return Fold<uint64_t>(at, sharers, tile);
      case DType::kFloat16:
        return Fold<Float16>(at, sharers, tile);
      case DType::kBfloat16:
        return Fold<Bfloat16>(at, sharers, tile);
      case DType::kFloat32:
        return Fold<float>(at, sharers, tile);
      case DType::kFloat64:
        return Fold<double>(at, sharers, tile);
    }
  }

  template <typename T>
  HASHERY_HOST_DEVICE void Fold(int64_t own, int most_sharers, const Tile& tile) const {
    int64_t first = own;
    while (first > 0 && sorted_rows[first - 1] == sorted_rows[own]) --first;
    T* stored = static_cast<T*>(column) + sorted_rows[first] * numbers;
    // Found ahead, so that the fold's reads do not each wait for a test of the row.
    const int64_t stop = first + 1 + Gallop(count - 1 - first, [&](int64_t distance) {
                           return sorted_rows[first + distance] == sorted_rows[first];
                         });
    const int64_t first_number = (own - first) * tile.size + tile.thread;
    const int64_t stride = (stop - first < most_sharers ? stop - first : most_sharers) * tile.size;
    if (inserted[positions[first]] && ++first == stop) return;
    for (int64_t j = first_number; j < numbers; j += stride) {
      const T* given = static_cast<const T*>(values) + j;
      T result = stored[j];
      int64_t at = first;
      // A hot key would wait for each of its reads in turn. So its values are read several at a
      // time, from a cache that has been asked for them a few rounds earlier.
      constexpr int kAtOnce = sizeof(T) > 4 ? 8 : 16;
      constexpr int kAhead = 4 * kAtOnce;
      for (; at + kAtOnce <= stop; at += kAtOnce) {
        T read[kAtOnce];
        HASHERY_UNROLL
        for (int k = 0; k < kAtOnce; ++k) read[k] = given[positions[at + k] * numbers];
        for (int k = tile.thread; k < kAtOnce && at + kAhead + k < stop; k += tile.size) {
          PrefetchToCache(given + positions[at + kAhead + k] * numbers);
        }
        HASHERY_UNROLL
        for (const T each : read) result = Combine(rule, result, each);
      }
      for (; at < stop; ++at) result = Combine(rule, result, given[positions[at] * numbers]);
      stored[j] = result;
    }
  }
};

}  // namespace hashery::table_steps

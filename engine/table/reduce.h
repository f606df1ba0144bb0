#pragma once

// The add, min and max rules. Elements are sorted by row, stably, and each number of a row then
// folds in the elements in their original order, so a float sum is the one that a serial loop would
// give.

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/float16.h"
#include "engine/core/table_spec.h"
#include "engine/device/cache.h"
#include "engine/device/tile.h"
#include "engine/index/words.h"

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

// Calls visit(T{}) with the type of the dtype's numbers.
template <typename Visit>
HASHERY_HOST_DEVICE void WithNumberType(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::kBool:
      return visit(bool{});
    case DType::kInt8:
      return visit(int8_t{});
    case DType::kInt16:
      return visit(int16_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kInt64:
      return visit(int64_t{});
    case DType::kUint8:
      return visit(uint8_t{});
    case DType::kUint16:
      return visit(uint16_t{});
    case DType::kUint32:
      return visit(uint32_t{});
    case DType::kUint64:
      return visit(uint64_t{});
    case DType::kFloat16:
      return visit(Float16{});
    case DType::kBfloat16:
      return visit(Bfloat16{});
    case DType::kFloat32:
      return visit(float{});
    case DType::kFloat64:
      return visit(double{});
  }
}

// A *run* is the sorted elements of one row. Short and long runs have a step each, because a long
// one needs so many registers that a GPU could hold only half as many threads.
struct Runs {
  static constexpr int kLong = 16;

  OnConflict rule;
  DType dtype;
  void* column;
  const void* values;
  const uint32_t* sorted_rows;
  const uint32_t* positions;
  int64_t count;
  int64_t end;
  const bool* inserted;  // Null if no element added its key.

  HASHERY_HOST_DEVICE bool Has(int64_t at, uint32_t row) const {
    return at >= 0 && at < count && sorted_rows[at] == row;
  }
  // An element that added its key is in the column already.
  HASHERY_HOST_DEVICE int64_t FirstToFold(int64_t first) const {
    return inserted != nullptr && inserted[positions[first]] ? first + 1 : first;
  }
};

// The tile of a run's first element folds it, and each thread takes a piece of the value at a time.
struct ReduceShortRuns {
  static constexpr int kWidePiece = 16;

  Runs runs;
  int bytes;     // Of a value.
  bool is_wide;  // Whether a piece has kWidePiece bytes, or only one number.

  HASHERY_HOST_DEVICE void operator()(int64_t first, const Tile& tile) const {
    const uint32_t row = runs.sorted_rows[first];
    const bool follows = runs.Has(first - 1, row);
    const bool is_long = runs.Has(first + Runs::kLong - 1, row);
    if (row == runs.end || follows || is_long) return;
    first = runs.FirstToFold(first);
    if (!runs.Has(first, row)) return;
    WithNumberType(runs.dtype, [&](auto number) {
      using T = decltype(number);
      is_wide ? Fold<T, kWidePiece / sizeof(T)>(first, row, tile) : Fold<T, 1>(first, row, tile);
    });
  }

  template <typename T, int kNumbers>
  HASHERY_HOST_DEVICE void Fold(int64_t first, uint32_t row, const Tile& tile) const {
    constexpr int kWidth = kNumbers * sizeof(T);
    struct alignas(kWidth) Piece {
      T numbers[kNumbers];
    };
    std::byte* stored = static_cast<std::byte*>(runs.column) + int64_t{row} * bytes;
    for (int offset = tile.thread * kWidth; offset < bytes; offset += tile.size * kWidth) {
      const std::byte* given = static_cast<const std::byte*>(runs.values) + offset;
      auto result = LoadAs<Piece>(stored + offset);
      int64_t at = first;
      do {
        const auto next = LoadAs<Piece>(given + int64_t{runs.positions[at]} * bytes);
        HASHERY_UNROLL
        for (int k = 0; k < kNumbers; ++k) {
          result.numbers[k] = Combine(runs.rule, result.numbers[k], next.numbers[k]);
        }
      } while (runs.Has(++at, row));
      StoreAs(stored + offset, result);
    }
  }
};

// Every long run covers a multiple of Runs::kLong, and the first of those has a thread for each
// number of the value: a tile for each *slice* of 32.
struct ReduceLongRuns {
  Runs runs;
  int64_t numbers;  // In one value.

  HASHERY_HOST_DEVICE int64_t slices() const { return CeilDiv(numbers, Tile::kLargest); }
  int64_t elements() const {
    return runs.count < Runs::kLong ? 0 : CeilDiv(runs.count, Runs::kLong) * slices();
  }

  HASHERY_HOST_DEVICE void operator()(int64_t element, const Tile& tile) const {
    const int64_t mark = element / slices() * Runs::kLong;
    const uint32_t row = runs.sorted_rows[mark];
    if (row == runs.end || runs.Has(mark - Runs::kLong, row)) return;
    const int64_t first = mark - Gallop(mark, [&](int64_t distance) {
                            return runs.sorted_rows[mark - distance] == row;
                          });
    if (!runs.Has(first + Runs::kLong - 1, row)) return;
    // Found ahead, so that the fold's reads do not each wait for a test of the row.
    const int64_t stop = first + 1 + Gallop(runs.count - 1 - first, [&](int64_t distance) {
                           return runs.sorted_rows[first + distance] == row;
                         });
    const int64_t slice = element % slices() * Tile::kLargest;
    for (int64_t j = slice + tile.thread; j < numbers && j < slice + Tile::kLargest;
         j += tile.size) {
      WithNumberType(runs.dtype, [&](auto number) {
        using T = decltype(number);
        Fold(static_cast<T*>(runs.column)[row * numbers + j],
             static_cast<const T*>(runs.values) + j, runs.FirstToFold(first), stop, tile);
      });
    }
  }

  // A hot key would wait for each of its reads in turn. So its values are read several at a time,
  // from a cache that has been asked for them a few rounds earlier.
  template <typename T>
  HASHERY_HOST_DEVICE void Fold(T& stored, const T* given, int64_t at, int64_t stop,
                                const Tile& tile) const {
    constexpr int kAtOnce = sizeof(T) > 4 ? 8 : 16;
    constexpr int kAhead = 4 * kAtOnce;
    const uint32_t* positions = runs.positions;
    T result = stored;
    for (; at + kAtOnce <= stop; at += kAtOnce) {
      T read[kAtOnce];
      HASHERY_UNROLL
      for (int k = 0; k < kAtOnce; ++k) read[k] = given[positions[at + k] * numbers];
      for (int k = tile.thread; k < kAtOnce && at + kAhead + k < stop; k += tile.size) {
        PrefetchToCache(given + positions[at + kAhead + k] * numbers);
      }
      HASHERY_UNROLL
      for (const T each : read) result = Combine(runs.rule, result, each);
    }
    for (; at < stop; ++at) result = Combine(runs.rule, result, given[positions[at] * numbers]);
    stored = result;
  }
};

}  // namespace hashery::table_steps

#pragma once

#include <cstdint>

#include "engine/device/atomics.h"
#include "engine/device/cache.h"
#include "engine/device/device.h"
#include "engine/index/keys.h"

namespace hashery {

// Finds, for each element of a batch, the first or the last element that has the same key. It takes
// its memory at creation, so that a request can set it aside before it changes anything.
class Occurrences {
 public:
  enum class Which : uint8_t { kFirst, kLast };

  static absl::StatusOr<Occurrences> Create(Device& device, int64_t count, uint64_t seed);

  // Returns one position for each element, in device memory that the next call overwrites. If
  // `known_rows` is given, elements that have a row there are left out, and point to themselves.
  const uint32_t* Find(Which which, const Keys& keys, const int64_t* known_rows = nullptr);

 private:
  Occurrences(Device& device, int64_t count, uint64_t seed, Buffer<uint32_t> memory)
      : device_(&device), count_(count), seed_(seed), memory_(std::move(memory)) {}

  Device* device_;
  int64_t count_;
  uint64_t seed_;
  Buffer<uint32_t> memory_;
};

namespace occurrences {

// A scratch hash table whose cells hold turns. A turn is a position, counted from the end when the
// last occurrence is wanted, and equal keys leave their lowest in one cell.
struct Cells {
  static constexpr uint32_t kEmpty = 0xffffffff;

  uint32_t* turns;
  uint32_t count;
  int64_t last_position;
  bool from_the_end;

  // Its own inverse.
  HASHERY_HOST_DEVICE uint32_t TurnOf(int64_t position) const {
    return static_cast<uint32_t>(from_the_end ? last_position - position : position);
  }
  HASHERY_HOST_DEVICE uint32_t Home(uint64_t hash) const {
    return static_cast<uint32_t>(ScaleToRange(hash, count));
  }

  struct Visited {
    uint32_t cell;
    uint32_t earlier_turn;  // What the cell held before, which may be kEmpty.
  };
  // Offers element i's turn to the cell of its key.
  template <KeyLoops kLoops = KeyLoops::kUnrolled>
  HASHERY_HOST_DEVICE Visited Visit(const Keys& keys, int64_t i, uint64_t hash) const {
    const uint32_t turn = TurnOf(i);
    for (uint32_t cell = Home(hash);; cell = cell + 1 == count ? 0 : cell + 1) {
      uint32_t seen = AtomicLoad(turns + cell);
      if (seen == kEmpty) seen = AtomicCompareAndSwap(turns + cell, seen, turn);
      if (seen == kEmpty) return {cell, seen};
      if (keys.Equal<kLoops>(i, keys, TurnOf(seen))) {
        return {cell, turn < seen ? AtomicMin(turns + cell, turn) : seen};
      }
    }
  }
};

struct Enter {
  Cells cells;
  Keys keys;
  uint64_t seed;
  const int64_t* known_rows;
  uint32_t* cell_of;

  HASHERY_HOST_DEVICE bool IsLeftOut(int64_t i) const {
    return known_rows != nullptr && known_rows[i] >= 0;
  }
  HASHERY_HOST_DEVICE uint64_t HashOf(int64_t i) const { return keys.FingerprintOf(i, seed).hash; }
  void Prefetch(int64_t i) const {
    if (!IsLeftOut(i)) PrefetchToCache(cells.turns + cells.Home(HashOf(i)));
  }

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    cell_of[i] = IsLeftOut(i) ? Cells::kEmpty : FindCell(i);
  }

  HASHERY_HOST_DEVICE uint32_t FindCell(int64_t i) const {
    return cells.Visit(keys, i, HashOf(i)).cell;
  }
};

// Replaces each element's cell with the position that won it.
struct ReadWinners {
  Cells cells;
  uint32_t* cell_of;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const uint32_t cell = cell_of[i];
    cell_of[i] = cell == Cells::kEmpty ? static_cast<uint32_t>(i) : cells.TurnOf(cells.turns[cell]);
  }
};

}  // namespace occurrences
}  // namespace hashery

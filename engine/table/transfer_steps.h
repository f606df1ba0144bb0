#pragma once

#include <cstdint>

#include "engine/core/internal/row_layout.h"
#include "engine/device/atomics.h"
#include "engine/index/row_views.h"
#include "engine/table/batch_rows.h"
#include "engine/table/row_copy.h"

// Steps that move whole rows out of a table for storage, and back in.
namespace hashery::table_steps {

struct GatherListed {
  RowCopy copy;
  const uint32_t* rows;

  void Prefetch(int64_t i) const { copy.PrefetchSource(rows[i]); }
  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const { copy(i, rows[i], tile); }
};

struct ScatterLastListed {
  RowCopy copy;
  const uint32_t* rows;
  const uint32_t* last;

  void Prefetch(int64_t i) const { copy.PrefetchTarget(rows[i]); }
  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    if (last[i] == i) copy(rows[i], i, tile);
  }
};

// Writes the entries of some rows as runs (row_layout.h). An element is one group of words.
struct ListRuns {
  const uint32_t* stored;
  int64_t groups_a_row;
  const uint32_t* rows;  // Null for those from `first` on.
  int64_t first;
  uint32_t* masks;
  uint32_t* runs;

  HASHERY_HOST_DEVICE const uint32_t* GroupOf(int64_t i) const {
    const int64_t row = rows == nullptr ? first + i / groups_a_row : rows[i / groups_a_row];
    return stored + (row * groups_a_row + i % groups_a_row) * kRunGroupWords;
  }
  // A row's first word always starts a run.
  HASHERY_HOST_DEVICE uint32_t MaskOf(int64_t i) const {
    const uint32_t* const words = GroupOf(i);
    uint32_t mask = i % groups_a_row == 0 || words[0] != words[-1] ? 1 : 0;
    for (int k = 1; k < kRunGroupWords; ++k) mask |= (words[k] != words[k - 1] ? 1U : 0U) << k;
    return mask;
  }

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const { return CountBits(MaskOf(i)); }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t /*own*/) const {
    const uint32_t* const words = GroupOf(i);
    for (uint32_t left = masks[i] = MaskOf(i); left != 0; left &= left - 1) {
      runs[before++] = words[LowestBit(left)];
    }
  }
};

// Lists, once each, the rows of a batch that it did not add. `inserted` may be null.
struct ListUpdatedRows {
  BatchRows rows;
  const bool* inserted;
  const uint32_t* first;
  uint32_t* list;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    return first[i] == i && rows[i] >= 0 && (inserted == nullptr || !inserted[i]) ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own != 0) list[before] = static_cast<uint32_t>(rows[i]);
  }
};

// Lists the erased rows from `first` on, or the live ones.
struct ListRowsByState {
  StoredKeys stored;
  bool erased;
  int64_t first;
  uint32_t* list;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    return stored.IsErased(first + i) == erased ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own != 0) list[before] = static_cast<uint32_t>(first + i);
  }
};

// Marks the erased rows as those that a search for occurrences leaves out.
struct LeaveOutErasedRows {
  StoredKeys stored;
  int64_t* known_rows;

  HASHERY_HOST_DEVICE void operator()(int64_t row) const {
    known_rows[row] = stored.IsErased(row) ? row : kNoRow;
  }
};

struct CountRepeats {
  const uint32_t* first;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const { return first[i] == i ? 0 : 1; }
  HASHERY_HOST_DEVICE void Emit(int64_t /*i*/, uint64_t /*before*/, uint64_t /*own*/) const {}
};

// Brings stamps from a file into the range that a table uses, and finds the highest.
struct AdoptStamps {
  static constexpr uint64_t kHighest = uint64_t{1} << 62;

  uint64_t* stamps;
  uint64_t* highest;

  HASHERY_HOST_DEVICE void operator()(int64_t row) const {
    if (stamps[row] == 0 || stamps[row] > kHighest) stamps[row] = 1;
    if (stamps[row] > AtomicLoad(highest)) AtomicMax(highest, stamps[row]);
  }
};

}  // namespace hashery::table_steps

#pragma once

// Steps over the elements of a batch.

#include <cstdint>

#include "engine/index/row_views.h"
#include "engine/table/batch_rows.h"
#include "engine/table/row_copy.h"

namespace hashery::table_steps {

// From a column to the elements of a request.
struct Gather {
  RowCopy copy;
  const int64_t* rows;

  void Prefetch(int64_t i) const {
    if (rows[i] >= 0) copy.PrefetchSource(rows[i]);
  }
  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const { copy(i, rows[i], tile); }
};

struct ZeroErasedRows {
  RowCopy zeros;
  StoredKeys stored;

  HASHERY_HOST_DEVICE void operator()(int64_t row, const Tile& tile) const {
    if (stored.IsErased(row)) zeros(row, kNoRow, tile);
  }
};

// From the elements that added their key to a column.
struct WriteInserted {
  RowCopy copy;
  const int64_t* rows;
  const bool* inserted;

  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    if (inserted[i]) copy(rows[i], i, tile);
  }
};

// From the last element with each key to a column.
struct WriteLast {
  RowCopy copy;
  const int64_t* rows;
  const uint32_t* last;

  void Prefetch(int64_t i) const {
    if (rows[i] >= 0) copy.PrefetchTarget(rows[i]);
  }
  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    if (last[i] == i && rows[i] >= 0) copy(rows[i], i, tile);
  }
};

// Counts present keys in the upper half of the sum and absent ones in the lower.
struct CountDistinctKeys {
  const uint32_t* first;
  BatchRows rows;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    if (first[i] != i) return 0;
    return rows[i] < 0 ? 1 : uint64_t{1} << 32;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t /*i*/, uint64_t /*before*/, uint64_t /*own*/) const {}
};

// Gives a row to the first occurrence of each absent key.
struct NumberNewKeys {
  const uint32_t* first;
  RowSequence new_rows;
  int64_t* rows;
  bool* inserted;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    return rows[i] == kNoRow && first[i] == i ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    inserted[i] = own != 0;
    if (own != 0) rows[i] = new_rows[static_cast<int64_t>(before)];
  }
};

struct ShareRowsOfFirsts {
  const uint32_t* first;
  int64_t* rows;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    if (first[i] != i) rows[i] = rows[first[i]];
  }
};

// Moves each removed row to the first occurrence of its key, which is the one that erases it when
// elements run in order.
struct HandRowsToFirsts {
  const uint32_t* first;
  int64_t* rows;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    if (first[i] == i || rows[i] == kNoRow) return;
    rows[first[i]] = rows[i];
    rows[i] = kNoRow;
  }
};

struct ListRemovedRows {
  const int64_t* rows;
  uint32_t* list;
  bool* erased;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const { return rows[i] == kNoRow ? 0 : 1; }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    erased[i] = own != 0;
    if (own != 0) list[before] = static_cast<uint32_t>(rows[i]);
  }
};

}  // namespace hashery::table_steps

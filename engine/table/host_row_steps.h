#pragma once

// The steps of host_rows.h.

#include <cstdint>

#include "engine/table/row_copy.h"

namespace hashery::table_steps {

struct CopyEntries {
  RowCopy copy;

  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const { copy(i, i, tile); }
};

// One batch's range of the arrays that FetchedRows sorts. A sort keeps its elements in that range.
struct RowsToFetch {
  uint32_t* keys;
  uint32_t* positions;  // Within the batch.
  int32_t* places;
  uint32_t first_key;
  uint32_t key_of_no_row;
};

template <typename Row>
struct ListRowsToFetch {
  RowsToFetch batch;
  const Row* rows;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const auto row = static_cast<int32_t>(rows[i]);
    batch.keys[i] = row < 0 ? batch.key_of_no_row : batch.first_key + row;
    batch.positions[i] = static_cast<uint32_t>(i);
    batch.places[i] = row;
  }
};

// Numbers the distinct keys of a sorted array.
struct RankSortedKeys {
  const uint32_t* keys;
  uint32_t* ranks;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t at) const {
    return at > 0 && keys[at] != keys[at - 1] ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t at, uint64_t before, uint64_t own) const {
    ranks[at] = static_cast<uint32_t>(before + own);
  }
};

// Runs over one batch's sorted elements.
struct PlaceFetchedRows {
  RowsToFetch batch;
  const uint32_t* ranks;
  int64_t count;
  uint32_t* distinct_rows;
  uint32_t* distinct_count;

  HASHERY_HOST_DEVICE void operator()(int64_t at) const {
    const uint32_t place = ranks[at] - ranks[0];
    const bool has_row = batch.keys[at] != batch.key_of_no_row;
    if (at == count - 1) *distinct_count = place + (has_row ? 1 : 0);
    if (!has_row) return;
    batch.places[batch.positions[at]] = static_cast<int32_t>(place);
    if (at == 0 || ranks[at] != ranks[at - 1]) {
      distinct_rows[place] = batch.keys[at] - batch.first_key;
    }
  }
};

// From the copies of rows to the elements of a request.
struct GatherFetched {
  RowCopy copy;
  const int32_t* places;

  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    copy(i, places[i], tile);
  }
};

}  // namespace hashery::table_steps

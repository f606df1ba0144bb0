#pragma once

#include <cstdint>

#include "engine/device/atomics.h"
#include "engine/index/row_views.h"

// Steps that track and list a table's changes.
namespace hashery::table_steps {

// Sets the version of each element's row, or with `inserted`, of the rows that the batch added.
struct SetRowVersions {
  const int64_t* rows;
  const bool* inserted;
  int64_t version;
  int64_t* versions;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    if (rows[i] >= 0 && (inserted == nullptr || inserted[i]))
      AtomicStore(versions + rows[i], version);
  }
};

struct SetVersionsOfSequence {
  RowSequence rows;
  int64_t version;
  int64_t* versions;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const { versions[rows[i]] = version; }
};

// Lists the first `most` live rows, from `first` on, that were written after a version.
struct ListWrittenRows {
  StoredKeys stored;
  const int64_t* versions;
  int64_t since;
  int64_t first;
  uint64_t most;
  int64_t* rows;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    return versions[first + i] > since && !stored.IsErased(first + i) ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own != 0 && before < most) rows[before] = first + i;
  }
};

// Takes each key of a batch once, unless it is also among the `skipped` keys in front of the batch.
// Lists the rows of those that are present, or else the positions of those that are absent.
struct ListDistinctKeys {
  const int64_t* rows;
  const uint32_t* first;
  int64_t skipped;
  bool present;
  uint32_t* list;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    return first[skipped + i] == skipped + i && (rows[i] >= 0) == present ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own != 0) list[before] = static_cast<uint32_t>(present ? rows[i] : i);
  }
};

}  // namespace hashery::table_steps

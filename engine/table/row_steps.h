#pragma once

// Steps that work on row numbers and their bookkeeping, and not on keys or values.

#include <cstdint>

#include "engine/device/atomics.h"
#include "engine/index/row_views.h"
#include "engine/table/batch_rows.h"

namespace hashery::table_steps {

HASHERY_HOST_DEVICE void FlipBit(uint32_t* bits, uint32_t row) {
  AtomicXor(bits + (row >> 5), uint32_t{1} << (row & 31));
}

struct FlipErasedBits {
  const uint32_t* rows;
  uint32_t* erased_bits;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const { FlipBit(erased_bits, rows[i]); }
};

// Writes nothing if no row is live.
struct FindEndOfLiveRows {
  StoredKeys stored;
  uint32_t* end;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t row) const { return stored.IsErased(row) ? 0 : 1; }
  HASHERY_HOST_DEVICE void Emit(int64_t row, uint64_t before, uint64_t own) const {
    if (own != 0 && static_cast<int64_t>(before) + 1 == stored.size)
      *end = static_cast<uint32_t>(row + 1);
  }
};

struct KeepFreeRowsBelow {
  const uint32_t* free_list;
  uint32_t end;
  uint32_t* kept;
  uint32_t* erased_bits;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const { return free_list[i] < end ? 1 : 0; }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own != 0) {
      kept[before] = free_list[i];
    } else {
      FlipBit(erased_bits, free_list[i]);
    }
  }
};

// Lists the first `most` live rows from `first` on.
struct ListLiveRows {
  StoredKeys stored;
  int64_t first;
  uint64_t most;
  int64_t* rows;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const { return stored.IsErased(first + i) ? 0 : 1; }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own != 0 && before < most) rows[before] = first + i;
  }
};

struct KeepLiveRows {
  StoredKeys stored;
  const int64_t* asked;
  int64_t* rows;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    rows[i] = stored.IsLive(asked[i]) ? asked[i] : kNoRow;
  }
};

// Sorts the rows from `first` on into those that an import names and those that it passes over.
struct SplitImportedRows {
  const int64_t* named;
  int64_t count;
  int64_t first;
  uint32_t* taken;
  uint32_t* passed_over;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t below = CountBelow(named, count, first + i);
    const bool is_named = below < count && named[below] == first + i;
    (is_named ? taken[below] : passed_over[i - below]) = static_cast<uint32_t>(first + i);
  }
};

// Raises each element's row's stamp to `first` plus the number of the element's request.
struct StampRows {
  BatchRows rows;
  const int64_t* request_ends;  // Of all requests but the last.
  int64_t earlier_requests;
  uint64_t first;
  uint64_t* stamps;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t row = rows[i];
    if (row < 0) return;
    const uint64_t stamp = first + CountBelow(request_ends, earlier_requests, i + 1);
    if (AtomicLoad(stamps + row) < stamp) AtomicMax(stamps + row, stamp);
  }
};

// The live rows whose stamp is at most `newest`.
struct OldRows {
  StoredKeys stored;
  const uint64_t* stamps;
  uint64_t newest;

  HASHERY_HOST_DEVICE bool Has(int64_t row) const {
    return stored.IsLive(row) && stamps[row] <= newest;
  }
};

// Lists the first `most` old rows among `candidates`, or among all rows if that is null.
struct ListOldRows {
  OldRows old;
  const uint32_t* candidates = nullptr;
  uint64_t most = 0;
  uint32_t* list = nullptr;
  uint32_t* candidates_used = nullptr;  // May be null.

  HASHERY_HOST_DEVICE int64_t RowAt(int64_t i) const {
    return candidates == nullptr ? i : candidates[i];
  }
  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const { return old.Has(RowAt(i)) ? 1 : 0; }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own == 0 || before >= most) return;
    list[before] = static_cast<uint32_t>(RowAt(i));
    if (before + 1 == most && candidates_used != nullptr)
      *candidates_used = static_cast<uint32_t>(i + 1);
  }
};

// Lists the `older` rows whose stamp is below old.newest, and after them the first of those at it,
// up to `most` in all. The upper half of the sum counts the one kind and the lower half the other.
struct ListOldestRows {
  OldRows old;
  uint64_t older;
  uint64_t most;
  uint64_t* stamps;
  uint32_t* rows;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t row) const {
    if (!old.Has(row)) return 0;
    return old.stamps[row] < old.newest ? uint64_t{1} << 32 : 1;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t row, uint64_t before, uint64_t own) const {
    const uint64_t place = own == 1 ? older + (before & 0xffffffff) : before >> 32;
    if (own == 0 || place >= most) return;
    stamps[place] = old.stamps[row];
    rows[place] = static_cast<uint32_t>(row);
  }
};

struct WidenRows {
  const uint32_t* narrow;
  int64_t* rows;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const { rows[i] = narrow[i]; }
};

}  // namespace hashery::table_steps

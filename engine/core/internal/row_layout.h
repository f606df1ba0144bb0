#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/core/internal/change_history.h"
#include "engine/core/table_spec.h"

namespace hashery {

// A table's rows as tables and storage both see them: packed arrays with one entry a row. Stored
// files refer to the arrays by these numbers. A table that tracks its changes has one more after
// its columns: the version in which each row was last written.
inline constexpr int kKeyArray = 0;
inline constexpr int kLastUseArray = 1;
inline constexpr int kLastWriteArray = 2;
inline constexpr int kFirstColumnArray = 3;

// One bit for each array.
using ArraySet = uint64_t;

constexpr ArraySet ArrayBit(int array) { return ArraySet{1} << array; }

class RowArrays {
 public:
  explicit RowArrays(const TableSpec& spec)
      : has_versions_(spec.track_changes), has_candidates_(spec.admit_after > 1) {
    constexpr int64_t kStampBytes = sizeof(uint64_t);
    // Under eviction by frequency, a count follows each stamp of use.
    const int64_t use_bytes = spec.evict_by == EvictBy::kFrequency ? 2 * kStampBytes : kStampBytes;
    widths_ = {spec.key.bytes(), spec.when_full == WhenFull::kEvict ? use_bytes : 0,
               spec.ttl_seconds > 0 ? kStampBytes : 0};
    for (const ColumnSpec& column : spec.columns) widths_.push_back(column.type.bytes());
    if (has_versions_) widths_.push_back(sizeof(int64_t));
    for (int array = 0; array < count(); ++array) all_ |= width(array) > 0 ? ArrayBit(array) : 0;
  }

  int count() const { return static_cast<int>(widths_.size()); }
  int column_count() const { return count() - kFirstColumnArray - (has_versions_ ? 1 : 0); }
  // The bytes of one entry, which is 0 for stamps that the table does not keep.
  int64_t width(int array) const { return widths_[array]; }

  ArraySet all() const { return all_; }
  ArraySet stamps() const { return all_ & (ArrayBit(kLastUseArray) | ArrayBit(kLastWriteArray)); }
  bool has_versions() const { return has_versions_; }
  // Empty unless the table tracks its changes.
  ArraySet versions() const { return has_versions_ ? ArrayBit(count() - 1) : 0; }
  // The bytes of a key that has no row yet, with its count. It is 0 for a table without admission.
  int64_t candidate_bytes() const {
    return has_candidates_ ? width(kKeyArray) + int64_t{sizeof(uint32_t)} : 0;
  }

  int64_t RowBytes(ArraySet arrays) const {
    int64_t bytes = 0;
    for (int array = 0; array < count(); ++array) {
      if ((arrays & ArrayBit(array)) != 0) bytes += width(array);
    }
    return bytes;
  }

 private:
  bool has_versions_;
  bool has_candidates_;
  std::vector<int64_t> widths_;
  ArraySet all_ = 0;
};

// All of a table's state but its arrays, in host memory.
struct RowLayout {
  int64_t end = 0;
  int64_t size = 0;
  std::vector<uint32_t> erased_bits;  // Rows past its end are live.
  std::vector<uint32_t> free_rows;    // The last is reused first.
  IndexKind index = IndexKind::kLinear;
  int64_t evicted = 0;
  int64_t expired = 0;
  ChangeHistory history;
  int64_t frequency_clock = 0;
};

// A change to the counts of keys that have no row yet, in host memory. The keys get their counts in
// order, and so become the newest. A count of 0 forgets its key. Then the oldest are forgotten.
struct CandidateChange {
  int64_t length() const { return std::ssize(counts) / int64_t{sizeof(uint32_t)}; }

  std::span<const std::byte> keys;
  std::span<const std::byte> counts;  // uint32 each.
  int64_t forgotten = 0;
  int64_t remaining = 0;
};

// An array whose entries are whole groups of this many 32-bit words can be logged as runs of equal
// words: a mask for each group, with a bit for each word that starts a run, and then those words.
inline constexpr int64_t kRunGroupWords = 32;
inline constexpr int64_t kRunGroupBytes = kRunGroupWords * 4;
constexpr bool CanHoldRuns(int64_t width) { return width > 0 && width % kRunGroupBytes == 0; }
// The most that the masks add to so many bytes of values.
constexpr int64_t RunMaskBytes(int64_t value_bytes) { return value_bytes / kRunGroupWords; }

}  // namespace hashery

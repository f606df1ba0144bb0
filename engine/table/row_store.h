#pragma once

#include <cstdint>
#include <vector>

#include "engine/core/table_spec.h"
#include "engine/device/growable_buffer.h"
#include "engine/index/row_views.h"

namespace hashery {

// A table's rows: the truth from which its index is derived. Keys and each column are packed arrays
// with one entry a row. Rows below end() are live or erased; an erased one has its bit set and is
// on the free list, a stack.
class RowStore {
 public:
  RowStore(Device& device, const TableSpec& spec);

  int64_t size() const { return end_ - free_count_; }
  int64_t end() const { return end_; }
  int64_t capacity() const { return capacity_; }
  int64_t bytes() const;

  std::byte* keys() const { return keys_.data(); }
  std::byte* column(int number) const { return columns_[number].values.data(); }
  StoredKeys stored_keys() const;

  // Makes room for rows below `capacity`. A failure changes nothing.
  absl::Status Reserve(int64_t capacity);

  // The rows that new keys get next, and what end() becomes if they take `count`.
  RowSequence next_rows() const;
  int64_t EndAfterTaking(int64_t count) const;
  void Take(int64_t count);

  // Returns where to list up to `most` rows to erase. Release then erases the first `count` listed.
  absl::StatusOr<uint32_t*> ReserveFreeList(int64_t most);
  void Release(int64_t count);

  // Forgets every row, and keeps the memory for `capacity` of them.
  void Clear(int64_t capacity);

 private:
  struct Column {
    GrowableBuffer values;
    int64_t row_bytes;
  };

  absl::Status ReserveArrays(int64_t capacity);
  void TrimArrays(int64_t capacity);
  void FlipErasedBits(int64_t first_listed, int64_t count);

  Device& device_;
  const int key_bytes_;
  GrowableBuffer keys_;
  std::vector<Column> columns_;
  GrowableBuffer erased_bits_;
  GrowableBuffer free_list_;
  int64_t capacity_ = 0;
  int64_t end_ = 0;
  int64_t free_count_ = 0;
};

}  // namespace hashery

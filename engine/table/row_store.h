#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "engine/core/internal/row_layout.h"
#include "engine/device/growable_buffer.h"
#include "engine/index/row_views.h"

namespace hashery {

// A table's rows: the truth from which its index is derived. Keys and each column are packed arrays
// with one entry a row. Rows below end() are live or erased; an erased one has its bit set and, if
// rows are reused, is on the free list, a stack.
class RowStore {
 public:
  RowStore(Device& device, const TableSpec& spec);

  int64_t size() const { return size_; }
  int64_t end() const { return end_; }
  int64_t capacity() const { return capacity_; }
  // These two count the columns in the host's memory too.
  int64_t bytes() const { return BytesAfterReserving(0); }
  int64_t BytesAfterReserving(int64_t capacity) const;
  int64_t host_bytes() const;
  int64_t column_bytes(int number) const { return memory_[kFirstColumnArray + number].bytes(); }

  const RowArrays& arrays() const { return arrays_; }
  std::byte* array(int number) const { return memory_[number].data(); }
  // Whether only steps may touch the array: see Device::IsAcrossBus.
  bool IsAcrossBus(int array) const { return device_.IsAcrossBus(memory_[array].placement()); }
  GrowableBuffer& memory(int array) { return memory_[array]; }
  std::byte* keys() const { return array(kKeyArray); }
  std::byte* column(int number) const { return array(kFirstColumnArray + number); }
  // Stamps, for a table that evicts by recency and for one that has a time to live. They start at
  // zero.
  uint64_t* last_use() const { return memory_[kLastUseArray].data<uint64_t>(); }
  uint64_t* last_write() const { return memory_[kLastWriteArray].data<uint64_t>(); }
  // For a table that tracks its changes. Only the entries of live rows mean anything.
  int64_t* versions() const { return memory_.back().data<int64_t>(); }
  StoredKeys stored_keys() const;

  const ChangeHistory& history() const { return history_; }
  absl::Status AddNote(const ChangeNote& note) { return history_.Add(note, end_); }

  // Takes the memory for the rows below `capacity`. A failure changes nothing.
  absl::Status Reserve(int64_t capacity);
  // Takes on the columns of `spec`, and frees the others. For each, `columns` has the number of the
  // present column that it is, or else its memory, with an entry for each row below capacity().
  using ColumnMemory = std::variant<int, GrowableBuffer>;
  void SetColumns(const TableSpec& spec, std::vector<ColumnMemory> columns);

  // The rows that new keys get next.
  RowSequence next_rows() const;
  // What end() becomes once `released` rows are released and then `count` taken.
  int64_t EndAfterTaking(int64_t count, int64_t released = 0) const;
  void Take(int64_t count);
  // Makes the rows from end() up to `end` live.
  void ExtendTo(int64_t end);

  // Erasing is three steps: reserve a list of up to `most` rows, list them, and release the first
  // `count` listed. With a time to live that list is always reserved, so expiry cannot fail.
  absl::Status ReserveReleaseList(int64_t most);
  uint32_t* release_list() const { return free_list_.data<uint32_t>() + free_count_; }
  void Release(int64_t count);

  // Drops the erased rows after the last live one, if rows are reused, and all spare memory.
  absl::Status Shrink();
  // Forgets every row, and keeps the memory for `capacity` of them.
  void Clear(int64_t capacity);
  // For a store whose rows are all live: takes on a layout that ends no later than it does.
  absl::Status Adopt(const RowLayout& layout);

 private:
  absl::Status ReserveArrays(int64_t capacity);
  void TrimTo(int64_t capacity);
  absl::Status DropTrailingErasedRows();
  void FlipErasedBits(int64_t count);

  Device& device_;
  const bool reuse_rows_;
  const bool expires_;
  RowArrays arrays_;
  std::vector<GrowableBuffer> memory_;
  GrowableBuffer erased_bits_;
  GrowableBuffer free_list_;
  ChangeHistory history_;
  int64_t capacity_ = 0;
  int64_t end_ = 0;
  int64_t size_ = 0;
  int64_t free_count_ = 0;
};

}  // namespace hashery

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "engine/core/table_spec.h"
#include "engine/index/index.h"
#include "engine/index/occurrences.h"
#include "engine/table/row_store.h"

namespace hashery {

// Packed values of one column, one for each key of a batch.
struct ColumnInput {
  int column;
  const void* values;
};
struct ColumnOutput {
  int column;
  void* values;
};

// A batch has at most kMaxElements keys. Each pointer is to `count` entries of device memory.
struct InsertBatch {
  const void* keys;
  int64_t count;
  std::vector<ColumnInput> columns;
  OnConflict on_conflict = OnConflict::kKeep;
  int64_t* rows;
  bool* inserted;
};
struct FindBatch {
  const void* keys;
  int64_t count;
  int64_t* rows;
  std::vector<ColumnOutput> columns;
};
struct EraseBatch {
  const void* keys;
  int64_t count;
  bool* erased;
};

// A hash table on one device. Every operation is deterministic: its results are those of applying
// the elements one at a time, in order, on any device. Each takes all the memory that it needs
// before it changes anything, so one that fails leaves the table as it was.
//
// Outputs are ready after the device's next Wait. Like its device, a table serves one thread at a
// time.
class Table {
 public:
  static absl::StatusOr<std::unique_ptr<Table>> Create(Device& device, const TableSpec& spec);
  static absl::StatusOr<std::unique_ptr<Table>> Create(Device& device, const TableSpec& spec,
                                                       const IndexOptions& index_options);

  const TableSpec& spec() const { return spec_; }
  int64_t size() const { return rows_.size(); }
  int64_t capacity() const { return index_->capacity(); }
  int64_t bytes() const { return rows_.bytes() + index_->bytes(); }

  absl::Status Insert(const InsertBatch& batch);
  void Find(const FindBatch& batch);
  absl::Status Erase(const EraseBatch& batch);
  // Returns to the state of a new table.
  void Clear();

 private:
  Table(Device& device, const TableSpec& spec, const IndexOptions& index_options);

  Keys KeysAt(const void* data) const;
  int64_t initial_capacity() const;
  int64_t row_limit() const;
  absl::StatusOr<std::unique_ptr<Index>> NewIndex(int64_t capacity) const;

  bool FitsEvenIfAllAreNew(int64_t count) const;
  absl::StatusOr<int64_t> AddKeysByClaiming(const InsertBatch& batch);
  absl::StatusOr<int64_t> AddKeysByCounting(const InsertBatch& batch, Occurrences& occurrences);
  absl::Status MakeRoomFor(int64_t added);
  absl::Status ReserveRows(int64_t end, int64_t index_capacity);
  void WriteInserted(const InsertBatch& batch, void* column, const void* values, int64_t bytes);
  void WriteColumns(const InsertBatch& batch, int64_t added, const uint32_t* last_occurrences);

  Device& device_;
  const TableSpec spec_;
  const IndexOptions index_options_;
  RowStore rows_;
  std::unique_ptr<Index> index_;
};

}  // namespace hashery

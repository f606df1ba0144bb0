#pragma once

// What a table takes and gives. proto/hashery/v1/table.proto describes each field. A batch has at
// most kMaxElements keys, and each pointer is to one entry for each of them in device memory.

#include <cstdint>
#include <span>
#include <vector>

#include "engine/core/table_spec.h"

namespace hashery {

struct ColumnInput {
  int column;
  const void* values;
};

// Null if the column is not among them.
inline const void* ValuesFor(const std::vector<ColumnInput>& inputs, int column) {
  for (const ColumnInput& input : inputs) {
    if (input.column == column) return input.values;
  }
  return nullptr;
}

struct ColumnOutput {
  int column;
  void* values;
};

struct RowsOutput {
  int64_t* rows;
  void* keys;
  std::vector<ColumnOutput> columns;
};

// Where each request of a merged batch ends, in host memory. It matters only to a table that
// evicts, and may be empty for a single request.
using RequestEnds = std::span<const int64_t>;

struct InsertBatch {
  const void* keys;
  int64_t count;
  std::vector<ColumnInput> columns;
  OnConflict on_conflict = OnConflict::kKeep;
  int64_t* rows;
  bool* inserted;
  OnMissing on_missing = OnMissing::kInsert;
  std::vector<ColumnOutput> returned;
  const RowsOutput* evicted = nullptr;
  RequestEnds request_ends;
};

struct FindBatch {
  const void* keys;
  int64_t count;
  int64_t* rows;
  std::vector<ColumnOutput> columns;
  RequestEnds request_ends;
};

struct EraseBatch {
  const void* keys;
  int64_t count;
  bool* erased;
};

struct ImportBatch {
  const void* keys;
  int64_t count;
  std::vector<ColumnInput> columns;
  const int64_t* rows;  // They rise from first_row, and stay below end_row.
  int64_t first_row;
  int64_t end_row;
};

}  // namespace hashery

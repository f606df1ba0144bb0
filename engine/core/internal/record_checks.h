#pragma once

// The rules for the records that a write gives to a table. The server, the engine library and a
// client of shards all check them here, so they refuse the same records in the same words.

#include <bitset>
#include <cstddef>
#include <span>

#include "engine/core/internal/limits.h"
#include "engine/core/table_spec.h"

namespace hashery {

// The columns that one call names. Each must be the table's, and be given only once.
class GivenColumns {
 public:
  explicit GivenColumns(const TableSpec& spec) : spec_(spec) {}

  // Returns the column's position in the table's definition.
  absl::StatusOr<int> Add(absl::string_view name);

 private:
  const TableSpec& spec_;
  std::bitset<kMaxColumns> given_;
};

// Checks that every byte is 0 or 1.
absl::Status ValidateBools(std::span<const std::byte> bytes);

// Checks that `values` has a value of `column` for each of `count` keys. It reads the data only if
// the column holds bools, which must then be in host memory.
absl::Status ValidateColumnValues(const ColumnSpec& column, const TensorView& values,
                                  int64_t count);

// Checks that an import has a row for each key, and that its rows rise. `rows` is a list of int64
// in host memory. With several shards, each row must belong to its key's shard, and rows need only
// rise within a shard. Only then is the data of `keys` read.
absl::Status ValidateImportedRows(const TensorView& rows, const TensorView& keys, int shards = 1);

}  // namespace hashery

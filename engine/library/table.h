#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/session_info.h"
#include "engine/core/table_spec.h"
#include "engine/library/embedding_args.h"
#include "engine/library/spans.h"

// In each of the argument structs, an array has exactly one entry for each key or row of the call,
// and an output that is left out is not wanted. No output may overlap another array.

namespace hashery::library {
class SharedTable;
}  // namespace hashery::library

namespace hashery::engine {

struct InsertArgs {
  ConstSpan keys{};
  // Any of the table's. A new row holds the default in the others.
  std::vector<InputColumn> columns{};
  OnConflict on_conflict = OnConflict::kKeep;
  OnMissing on_missing = OnMissing::kInsert;

  // Each key's row, or -1 if it was skipped.
  std::optional<std::span<int64_t>> rows{};
  // Whether it was this element that added its key.
  std::optional<std::span<bool>> inserted{};
  // Columns as they are after the insert, which makes find-or-insert one call.
  std::vector<OutputColumn> return_columns{};
};

struct FindArgs {
  ConstSpan keys{};

  // Each key's row, or -1 if it is absent.
  std::optional<std::span<int64_t>> rows{};
  // A key that is absent gets the column's default.
  std::vector<OutputColumn> columns{};
};

struct EraseArgs {
  ConstSpan keys{};

  // Whether it was this element that removed its key.
  std::optional<std::span<bool>> erased{};
};

struct ReadRowsArgs {
  std::span<const int64_t> rows{};

  // Each row again, or -1 if it holds no key. Its key and values are then zeros.
  std::optional<std::span<int64_t>> live_rows{};
  std::optional<MutableSpan> keys{};
  std::vector<OutputColumn> columns{};
};

struct ScanArgs {
  // The rows to look at. Every key has a row below the end_row that Stats gives.
  int64_t first_row = 0;
  int64_t row_count = 0;

  // Each has row_count entries. The rows that hold a key fill it from the front, in order.
  std::optional<std::span<int64_t>> rows{};
  std::optional<MutableSpan> keys{};
  std::vector<OutputColumn> columns{};
};

struct ImportRowsArgs {
  // They rise, from at least the table's end_row. The rows between count as erased.
  std::span<const int64_t> rows{};
  ConstSpan keys{};
  std::vector<InputColumn> columns{};
  // Raises the table's end_row to this afterwards, if it is lower.
  int64_t end_row = 0;
};

// A hash table in a device's memory. Copies share it, any number of threads may call at once, and
// it keeps its device open. Results are those of taking the calls, and the keys of each, one at a
// time and in order. A call that is refused changes nothing.
class Table {
 public:
  // The definition, as of when the table was created.
  const TableSpec& spec() const;
  // The same with the optimizer state and the steps that updates have left.
  absl::StatusOr<TableSpec> Describe() const;

  absl::Status Insert(const InsertArgs& args, Stream stream = nullptr) const;
  absl::Status Find(const FindArgs& args, Stream stream = nullptr) const;
  absl::Status Erase(const EraseArgs& args, Stream stream = nullptr) const;

  absl::Status ReadRows(const ReadRowsArgs& args, Stream stream = nullptr) const;
  // Returns how many entries it filled.
  absl::StatusOr<int64_t> Scan(const ScanArgs& args, Stream stream = nullptr) const;
  // Adds new keys at given rows, such as those that Scan gave.
  absl::Status ImportRows(const ImportRowsArgs& args, Stream stream = nullptr) const;

  // Gives one vector for each bag of keys.
  absl::Status Pool(const PoolArgs& args, Stream stream = nullptr) const;
  // Sums each key's gradients, and applies the rule to its vector once. Returns the number of
  // distinct keys that were present; the others are skipped.
  absl::StatusOr<int64_t> Update(const UpdateArgs& args, Stream stream = nullptr) const;

  // The number of keys.
  absl::StatusOr<int64_t> Size() const;
  // Without the probe lengths.
  absl::StatusOr<TableStats> Stats() const;
  // These three move no key to another row.
  absl::Status Reserve(int64_t capacity) const;
  absl::Status Shrink() const;
  absl::Status SetIndex(IndexKind index) const;
  // With its optimizer's state.
  absl::Status MoveColumn(absl::string_view name, Placement to) const;
  // Returns to the state of a new table.
  absl::Status Clear() const;

 private:
  friend class Device;
  explicit Table(std::shared_ptr<library::SharedTable> table) : table_(std::move(table)) {}

  std::shared_ptr<library::SharedTable> table_;
};

}  // namespace hashery::engine

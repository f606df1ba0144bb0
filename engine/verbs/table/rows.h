#pragma once

// What the verbs of a table share: keys and columns as a batch's inputs and outputs.

#include <optional>
#include <string>
#include <vector>

#include "engine/verbs/verb.h"

namespace hashery::verbs {

using ColumnNames = std::optional<std::vector<std::string>>;
// Positions in the table's definition.
using ColumnNumbers = std::vector<int>;

// Of a find, an insert or an erase. proto/hashery/v1/table.proto describes each field.
struct TableResult {
  TensorView rows;     // Insert and find.
  TensorView changed;  // Whether each element inserted or erased its key.
  std::vector<ColumnView> columns;
  std::optional<RowBatchView> evicted;
};

// Checks keys and their values. Adds to the plan's inputs the keys, and then the columns in the
// order of the definition, whose numbers it returns.
absl::StatusOr<ColumnNumbers> PlanKeysAndValues(const Target& target, TensorView& keys,
                                                std::vector<ColumnView>& columns, Plan& plan);

// These three follow columns through a batch, where they are consecutive arrays from `first` on.
void AddColumnEntries(const TableSpec& spec, const ColumnNumbers& numbers, EntryTypes& entries);
template <typename Column, typename Arrays>
std::vector<Column> ColumnsOnDevice(const Arrays& arrays, size_t first,
                                    const ColumnNumbers& numbers) {
  std::vector<Column> columns;
  columns.reserve(numbers.size());
  for (const int number : numbers) columns.push_back({number, arrays.on_device(first++)});
  return columns;
}
std::vector<ColumnView> ColumnsIn(const OutputSlice& slice, size_t first, const TableSpec& spec,
                                  const ColumnNumbers& numbers);

// The same three for whole rows: their numbers, their keys, and then some columns.
EntryTypes RowEntries(const TableSpec& spec, const ColumnNumbers& numbers);
RowsOutput RowsOnDevice(const Outputs& outputs, const ColumnNumbers& numbers);
RowBatchView RowsIn(const OutputSlice& slice, const TableSpec& spec, const ColumnNumbers& numbers);

}  // namespace hashery::verbs

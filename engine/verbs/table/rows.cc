#include "engine/verbs/table/rows.h"

#include <map>

#include "engine/core/internal/record_checks.h"

namespace hashery::verbs {

absl::StatusOr<ColumnNumbers> PlanKeysAndValues(const Target& target, TensorView& keys,
                                                std::vector<ColumnView>& columns, Plan& plan) {
  HASHERY_RETURN_IF_ERROR(ValidateList("keys", keys, target.table.key));
  GivenColumns given(target.table);
  std::map<int, TensorView*> by_number;
  for (auto& [name, values] : columns) {
    HASHERY_ASSIGN_OR_RETURN(const int number, given.Add(name));
    if (values.type.dtype == DType::kBool) {
      HASHERY_RETURN_IF_ERROR(MakeReadable(target.device, values));
    }
    HASHERY_RETURN_IF_ERROR(
        ValidateColumnValues(target.table.columns[number], values, keys.length()));
    by_number[number] = &values;
  }
  plan.elements = keys.length();
  plan.inputs.push_back(&keys);
  ColumnNumbers numbers;
  for (const auto& [number, values] : by_number) {
    numbers.push_back(number);
    plan.inputs.push_back(values);
  }
  return numbers;
}

void AddColumnEntries(const TableSpec& spec, const ColumnNumbers& numbers, EntryTypes& entries) {
  for (const int number : numbers) entries.push_back(spec.columns[number].type);
}

std::vector<ColumnView> ColumnsIn(const OutputSlice& slice, size_t first, const TableSpec& spec,
                                  const ColumnNumbers& numbers) {
  std::vector<ColumnView> columns;
  columns.reserve(numbers.size());
  for (const int number : numbers) columns.push_back({spec.columns[number].name, slice[first++]});
  return columns;
}

EntryTypes RowEntries(const TableSpec& spec, const ColumnNumbers& numbers) {
  EntryTypes entries = {{DType::kInt64}, spec.key};
  AddColumnEntries(spec, numbers, entries);
  return entries;
}

RowsOutput RowsOnDevice(const Outputs& outputs, const ColumnNumbers& numbers) {
  return {outputs.on_device<int64_t>(0), outputs.on_device(1),
          ColumnsOnDevice<ColumnOutput>(outputs, 2, numbers)};
}

RowBatchView RowsIn(const OutputSlice& slice, const TableSpec& spec, const ColumnNumbers& numbers) {
  return {slice[0], slice[1], ColumnsIn(slice, 2, spec, numbers)};
}

}  // namespace hashery::verbs

#include "engine/table/columns.h"

#include <algorithm>

#include "engine/device/executor.h"
#include "engine/table/defaults.h"
#include "engine/table/host_row_steps.h"
#include "engine/table/reduce.h"
#include "engine/table/steps.h"

namespace hashery {
namespace {

using table_steps::DefaultValue;

// The name is part of it, so that two columns with one seed still differ.
uint64_t SeedOf(const ColumnSpec& column, uint64_t seed) {
  for (const char c : column.name) seed = Mix(Mix(seed) ^ static_cast<uint8_t>(c));
  return seed;
}

}  // namespace

DefaultValue ZeroOf(const ColumnSpec& column) {
  return {.dtype = column.type.dtype,
          .width = static_cast<int>(ByteWidth(column.type.dtype)),
          .numbers = column.type.elements()};
}

std::optional<DefaultValue> DefaultOf(const ColumnSpec& column) {
  DefaultValue value = ZeroOf(column);
  if (const auto* constant = std::get_if<Tensor>(&column.default_value)) {
    std::ranges::copy(constant->data, reinterpret_cast<char*>(&value.bits));
  } else if (const auto* uniform = std::get_if<UniformDefault>(&column.default_value)) {
    value.kind = DefaultValue::Kind::kUniform;
    value.bits = SeedOf(column, uniform->seed);
    value.offset = uniform->low;
    value.scale = uniform->high - uniform->low;
  } else if (const auto* normal = std::get_if<NormalDefault>(&column.default_value)) {
    value.kind = DefaultValue::Kind::kNormal;
    value.bits = SeedOf(column, normal->seed);
    value.offset = normal->mean;
    value.scale = normal->stddev;
  } else {
    return std::nullopt;
  }
  return value;
}

void ColumnAccess::Read(const int64_t* rows, int64_t count, void* output) const {
  const RowCopy copy(output, data_, bytes_);
  ForEachTile(device_, count, copy.pieces(), table_steps::Gather{copy, rows});
}

void ColumnAccess::ReadOrDefault(const PlacedKeys& batch, void* output,
                                 const FetchedRows::Copies* fetched) const {
  if (fetched == nullptr) {
    Read(batch.rows, batch.count, output);
  } else {
    const RowCopy copy(output, fetched->values, bytes_);
    ForEachTile(device_, batch.count, copy.pieces(),
                table_steps::GatherFetched{copy, fetched->places});
  }
  if (const std::optional<DefaultValue> value = DefaultOf(spec_)) {
    ForEachTile(device_, batch.count, value->numbers,
                table_steps::DefaultsForMisses{*value, batch.keys, batch.rows, output});
  }
}

bool IsWordColumn(const ColumnSpec& column) {
  const int64_t bytes = column.type.bytes();
  return (bytes == 4 || bytes == 8) && std::holds_alternative<std::monostate>(column.default_value);
}

WordColumn ColumnAccess::AsWords(void* output) const {
  if (!IsWordColumn(spec_) || reinterpret_cast<uintptr_t>(output) % bytes_ != 0) return {};
  return {reinterpret_cast<const uint32_t*>(data_), static_cast<uint32_t*>(output),
          static_cast<int>(bytes_ / 4)};
}

void ColumnAccess::WriteInserted(const PlacedKeys& batch, const void* values) const {
  if (batch.added == 0) return;
  if (const std::optional<DefaultValue> value = DefaultOf(spec_); value && values == nullptr) {
    ForEachTile(
        device_, batch.count, value->numbers,
        table_steps::DefaultsForInserted{*value, batch.keys, batch.rows, batch.inserted, data_});
  } else if (batch.first_row && values != nullptr && !device_.IsAcrossBus(spec_.placement)) {
    device_.Copy(data_ + *batch.first_row * bytes_, values, batch.count * bytes_);
  } else {
    const RowCopy copy(data_, values, bytes_);
    ForEachTile(device_, batch.count, copy.pieces(),
                table_steps::WriteInserted{copy, batch.rows, batch.inserted});
  }
}

void ColumnAccess::WriteLast(const PlacedKeys& batch, const void* values,
                             const uint32_t* last) const {
  const RowCopy copy(data_, values, bytes_);
  ForEachTile(device_, batch.count, copy.pieces(), table_steps::WriteLast{copy, batch.rows, last});
}

void ColumnAccess::Reduce(const PlacedKeys& batch, const void* values, OnConflict rule,
                          const Sorter<uint32_t>& by_row, int64_t end_row) const {
  const table_steps::Runs runs{.rule = rule,
                               .dtype = spec_.type.dtype,
                               .column = data_,
                               .values = values,
                               .sorted_rows = by_row.keys(),
                               .positions = by_row.values(),
                               .count = batch.count,
                               .end = end_row,
                               .inserted = batch.added == 0 ? nullptr : batch.inserted};
  const int64_t numbers = spec_.type.elements();
  constexpr int kWide = table_steps::ReduceShortRuns::kWidePiece;
  const bool is_wide = CommonAlignment(kWide, bytes_, data_) == kWide &&
                       CommonAlignment(kWide, bytes_, values) == kWide;
  ForEachTile(device_, batch.count, is_wide ? bytes_ / kWide : numbers,
              table_steps::ReduceShortRuns{runs, static_cast<int>(bytes_), is_wide});
  const table_steps::ReduceLongRuns long_runs{runs, numbers};
  ForEachTile(device_, long_runs.elements(), numbers, long_runs);
}

void SortByRow(Device& device, const int64_t* rows, int64_t count, int64_t end_row,
               Sorter<uint32_t>& sorter) {
  ForEach(device, count,
          table_steps::ListRowsToReduce{rows, end_row, sorter.keys(), sorter.values()});
  sorter.Sort(0, BitWidth(end_row));
}

}  // namespace hashery

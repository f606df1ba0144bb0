#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "engine/core/table_spec.h"
#include "engine/device/sorter.h"
#include "engine/index/keys.h"
#include "engine/index/row_views.h"
#include "engine/table/host_rows.h"

namespace hashery {

namespace table_steps {
struct DefaultValue;
}  // namespace table_steps

// A column's default as steps take it. DefaultOf gives nothing for zero, which needs no step.
std::optional<table_steps::DefaultValue> DefaultOf(const ColumnSpec& column);
table_steps::DefaultValue ZeroOf(const ColumnSpec& column);

// Whether a find can read the column as it goes.
bool IsWordColumn(const ColumnSpec& column);

// A batch whose keys have their rows. Pointers are to device memory.
struct PlacedKeys {
  Keys keys;
  int64_t count;
  const int64_t* rows;
  const bool* inserted = nullptr;
  int64_t added = 0;
  // Set if every element added its key, at consecutive rows from this one.
  std::optional<int64_t> first_row;
};

// Moves values between one packed array of a table and the elements of a batch. It is a view, valid
// until the table grows.
class ColumnAccess {
 public:
  ColumnAccess(Device& device, const ColumnSpec& spec, std::byte* data)
      : device_(device), spec_(spec), data_(data), bytes_(spec.type.bytes()) {}

  // An element without a row gets zero from Read, and the default from ReadOrDefault.
  void Read(const int64_t* rows, int64_t count, void* output) const;
  // With `fetched`, it reads those copies of the batch's rows.
  void ReadOrDefault(const PlacedKeys& batch, void* output,
                     const FetchedRows::Copies* fetched = nullptr) const;
  // How a find can do that by itself. It has no words if it cannot.
  WordColumn AsWords(void* output) const;

  // Fills the new rows, from `values` or, if that is null, with the default.
  void WriteInserted(const PlacedKeys& batch, const void* values) const;
  // Gives each row the value of the last element that has it.
  void WriteLast(const PlacedKeys& batch, const void* values, const uint32_t* last) const;
  // Folds in the values of the elements that did not add their key. `by_row` is from SortByRow.
  void Reduce(const PlacedKeys& batch, const void* values, OnConflict rule,
              const Sorter<uint32_t>& by_row, int64_t end_row) const;

 private:
  Device& device_;
  const ColumnSpec& spec_;
  std::byte* data_;
  int64_t bytes_;
};

void SortByRow(Device& device, const int64_t* rows, int64_t count, int64_t end_row,
               Sorter<uint32_t>& sorter);

}  // namespace hashery

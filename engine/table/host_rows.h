#pragma once

// Moving rows of the columns that are across a bus (Device::IsAcrossBus). Steps read and write such
// a column like any other, but some fifty times more slowly, and no cache keeps what they read.

#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "engine/device/sorter.h"
#include "engine/table/row_store.h"

namespace hashery {

// These stand in for Device::Copy and Fill. Each entry has `width` bytes, and a null `from` is
// zeros.
void CopyByStep(Device& device, std::byte* to, const std::byte* from, int64_t count, int64_t width);
// `values` is in the host's ordinary memory, and must stay there until the device's next Wait.
absl::Status UploadByStep(Device& device, std::byte* to, std::span<const std::byte> values,
                          int64_t width);

// Copies each distinct row that some batches name to the device once, in row order, so that a hot
// row crosses the bus once and neighbouring rows share a page's translation.
//
//   FetchedRows fetched(device);
//   fetched.Add(7, table.rows(), column, rows, count);  // For each batch.
//   fetched.Fetch();
//   if (const auto* copies = fetched.CopiesFor(7)) ...  // Otherwise read the column itself.
//
// This only saves time, and so never fails. It leaves out a column that is on the device, batches
// too small to gain, and whatever the device has no memory for.
class FetchedRows {
 public:
  // In device memory, for as long as the FetchedRows lives.
  struct Copies {
    const std::byte* values = nullptr;
    // For each element, its entry in `values`. A negative row stays as it is.
    const int32_t* places = nullptr;
  };
  using Rows = std::variant<const int32_t*, const int64_t*>;

  explicit FetchedRows(Device& device) : device_(device) {}

  void Add(size_t id, const RowStore& store, int column, Rows rows, int64_t count);
  // Waits for the device, unless there is nothing to fetch.
  void Fetch();
  const Copies* CopiesFor(size_t id) const;

 private:
  // The batches' elements lie end to end. So do their tables' rows, as the keys of one sort, with
  // one more key after each table for its elements that have no row.
  struct Batch {
    size_t id;
    const std::byte* column;
    int64_t width;
    Rows rows;
    int64_t count;
    int64_t first_element;
    int64_t first_key;
    int64_t end_row;
    Copies copies;
  };

  bool HasRoomFor(int64_t bytes) const;
  // Fills `places_`, and lists each batch's distinct rows from its first element on.
  absl::StatusOr<std::vector<uint32_t>> ListDistinctRows(uint32_t* distinct);
  absl::Status CopyDistinctRows();

  Device& device_;
  std::vector<Batch> batches_;
  int64_t elements_ = 0;
  int64_t end_key_ = 0;
  int64_t named_bytes_ = 0;
  Buffer<int32_t> places_;
  Buffer<std::byte> values_;
};

}  // namespace hashery

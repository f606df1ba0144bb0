#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "engine/index/occurrences.h"
#include "engine/table/batch_rows.h"
#include "engine/table/row_store.h"

namespace hashery {

// Some of a table's rows: those listed in device memory, or without a list, those from `first` on.
struct RowSet {
  int64_t count = 0;
  const uint32_t* list = nullptr;
  int64_t first = 0;
};

// Copies rows to the host as storage wants them. It takes all its memory at creation, so that a
// request can set that aside before it changes anything. What it returns is ready after the
// device's next Wait, and lives as long as owner() does.
class RowDownload {
 public:
  // The most that it will be asked for.
  struct Bounds {
    int64_t row_numbers = 0;  // Through Numbers, in all.
    int64_t whole_rows = 0;   // Through Values, in all.
    int64_t stamps = 0;       // Further rows, of which Values reads only the stamps.
    int64_t listed = 0;       // By one of the three calls that make a list.
    int64_t batch = 0;        // The exact length of the batch given to UpdatedRows.
    bool runs = false;        // Whether ValuesAsRuns may stand in for Values.
    // Gathers everything in a GPU's own memory, which is quicker, and leaves the rest to Fetch.
    bool is_staged = false;
  };

  static absl::StatusOr<RowDownload> Create(Device& device, const RowStore& rows,
                                            const Bounds& bounds);

  // These three wait for the device, and each overwrites the list of the last.
  absl::StatusOr<RowSet> UpdatedRows(BatchRows rows, const bool* inserted);
  absl::StatusOr<RowSet> LiveRows(int64_t first, int64_t end);
  // Rising.
  absl::StatusOr<RowSet> ErasedRows();

  // Empty for a set without a list.
  std::span<const std::byte> Numbers(const RowSet& set);
  // All of the first array's entries, then the second's, and so on.
  std::span<const std::byte> Values(ArraySet arrays, const RowSet& set);
  // The same, with each array that CanHoldRuns in that form. It waits for the device.
  absl::StatusOr<std::span<const std::byte>> ValuesAsRuns(ArraySet arrays, const RowSet& set);

  // For a staged download, after the device's Wait: brings it to the host, and waits for that. It
  // needs neither the table nor the lane.
  absl::Status Fetch();

  std::shared_ptr<const void> owner() const { return host_; }

 private:
  RowDownload(Device& device, const RowStore& rows) : device_(&device), rows_(&rows) {}

  // Where the device writes the bytes that belong at next_.
  std::byte* target() const;
  void Gather(int array, const RowSet& set);
  void Append(const void* from, int64_t bytes);

  Device* device_;
  const RowStore* rows_;
  bool is_staged_ = false;
  int64_t batch_ = 0;
  std::optional<Occurrences> occurrences_;
  Buffer<uint32_t> list_;
  Buffer<std::byte> gathered_;
  Buffer<uint32_t> runs_;
  std::shared_ptr<Buffer<std::byte>> host_;
  std::byte* next_ = nullptr;
};

}  // namespace hashery

#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "engine/session/tracker.h"
#include "engine/storage/change.h"
#include "engine/storage/request_window.h"
#include "engine/table/row_download.h"
#include "engine/table/table.h"

namespace hashery {

// The most that one write can do.
struct WriteBounds {
  int64_t elements = 0;  // Exactly those of the batch, each of which may add or change a row.
  bool updates = false;  // Whether it may change rows that it does not add.
  int64_t released = 0;
  int64_t results = 0;  // Kept for request ids.
  int64_t result_bytes = 0;
  // For wide rows that repeat their values: Inserted then logs them as runs (row_layout.h).
  bool has_runs = false;
  // Exactly the keys of a lookup that inserts, whose `elements` are only those that it adds.
  int64_t named = 0;
  int64_t erased = 0;  // Keys that it erases if they are present.

  // The most keys whose counts as candidates it changes.
  int64_t candidates() const { return std::max({elements, named, erased}); }
  int64_t LogBytes(const RowArrays& arrays) const;
};

// Works out the effects of one write by comparing the table with how it was before, and reads the
// rows that changed. Make it before the write, and call Inserted, Pooled, Imported, Updated or
// Erased after. Erased may also follow Inserted.
class Recorder {
 public:
  // Records results only, for a session whose changes go nowhere.
  Recorder() = default;
  // Takes all the memory that it needs.
  static absl::StatusOr<Recorder> Create(Device& device, Table& table, const WriteBounds& bounds);
  // For a table that tracks its changes, wherever those go.
  void Track(Tracker tracker, const WriteBounds& bounds) {
    tracker_ = std::move(tracker);
    elements_ = bounds.elements;
  }

  // The arguments are the batch's, in device memory. `updated` is the arrays that it wrote in rows
  // that it did not add.
  absl::Status Inserted(const int64_t* rows, const bool* inserted, ArraySet updated);
  // For a lookup that inserts, with the row of each key that it has named.
  absl::Status Pooled(const int32_t* rows);
  absl::Status Imported(const int64_t* rows);
  // The rows are distinct, and were live before.
  void Updated(ArraySet arrays, const RowSet& rows) {
    if (tracker_) arrays |= tracker_->Wrote(rows);
    if (table_ != nullptr) AddWrite(arrays, rows);
  }
  void Erased();

  // For an effect without arrays.
  void Add(const Effect& effect) { effects_.push_back(effect); }
  bool has_effects() const { return !effects_.empty(); }
  // Whether the commit needs anything from the device.
  bool reads_back() const { return table_ != nullptr || tracker_.has_value(); }
  void Remember(const RequestId& id, KeptResult result);

  // Once the device has been waited for.
  Record ToRecord() const;
  // The last of the record's effects, which the table is yet to be given.
  std::vector<effect::Note> Notes() const;
  const std::vector<std::pair<RequestId, KeptResult>>& results() const { return results_; }

 private:
  struct State {
    int64_t end;
    int64_t size;
    int64_t free_count;
    int64_t evicted;
    int64_t expired;
    int64_t frequency_clock;
  };

  State Now() const;
  void AddRelease(int64_t count);
  void AddWrite(ArraySet arrays, const RowSet& rows);
  absl::Status AddBatchWrite(ArraySet arrays, const RowSet& rows);
  void AddTotals();

  const Table* table_ = nullptr;
  int64_t elements_ = 0;
  bool has_runs_ = false;
  State before_{};
  std::optional<RowDownload> download_;
  std::shared_ptr<Candidates::Download> candidates_;
  std::optional<Tracker> tracker_;
  std::vector<Effect> effects_;
  std::vector<std::pair<RequestId, KeptResult>> results_;
};

// Queues the copies behind an effect that writes these rows.
effect::Write DownloadWrite(RowDownload& download, ArraySet arrays, const RowSet& rows);

}  // namespace hashery

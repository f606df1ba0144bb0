#pragma once

// How a table with `track_changes` knows what has changed since a version.
//
// Each row has one more array: the version of the write that last changed it. Whatever the rows
// cannot show, such as the keys that were erased, is in the table's ChangeHistory. Both change only
// through effects, so logs, snapshots, backups and followers carry them as they do the rows.

#include <memory>
#include <span>
#include <vector>

#include "engine/core/internal/session_spec.h"
#include "engine/storage/change.h"
#include "engine/table/row_download.h"
#include "engine/table/table.h"

namespace hashery {

// Tracks one write, as a part of its Recorder.
class Tracker {
 public:
  // Takes all the memory that it needs. `definition` is the table's before the write, and `version`
  // is above that of any earlier write.
  static absl::StatusOr<Tracker> Create(Device& device, Table& table,
                                        std::shared_ptr<const SessionSpec> definition,
                                        int64_t version, int64_t most_released);
  // The most that the notes of a write take in the log.
  static int64_t LogBytes(const RowArrays& arrays, int64_t most_released);

  // These give written rows the write's version. They return the arrays that are to be recorded for
  // the rows that were there before. The arguments are as in Recorder.
  ArraySet Inserted(const int64_t* rows, const bool* inserted, int64_t count,
                    ArraySet updated) const;
  ArraySet Wrote(const RowSet& rows) const;

  // What a write with these effects adds to the history, once the device has been waited for. The
  // notes point into the effects and into this object.
  std::vector<effect::Note> NotesOn(std::span<const Effect> effects) const;

 private:
  Table* table_ = nullptr;
  std::shared_ptr<const SessionSpec> definition_;
  int64_t version_ = 0;
  int64_t size_before_ = 0;  // With the evicted keys.
  int64_t end_before_ = 0;
  std::shared_ptr<Table::ErasedKeys> erased_;
};

}  // namespace hashery

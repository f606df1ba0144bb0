#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "engine/core/internal/wall_clock.h"
#include "engine/session/recorder.h"
#include "engine/storage/log_writer.h"

namespace hashery {

// Where a session's changes go, and what it remembers of them. Only the session's own turns on the
// device may use it.
struct Journal {
  // Sets `log` or `open_snapshot` to a writer or to null, and returns the one that it replaces.
  std::shared_ptr<LogWriter> ReplaceWriter(std::shared_ptr<LogWriter>& writer,
                                           std::shared_ptr<LogWriter> next) {
    std::erase(sinks, writer);
    if (next) sinks.insert(sinks.begin(), next);
    return std::exchange(writer, std::move(next));
  }

  uint64_t generation() const { return log ? log->generation() : snapshot_generation; }
  bool has_unsaved_writes() const { return writes != writes_in_snapshot; }
  int64_t disk_bytes() const { return closed_bytes + (log ? log->length() : 0); }

  // At least what a snapshot of the table takes, apart from its frames.
  int64_t LiveBytes(const Table& table) const {
    const RowStore& rows = table.rows();
    const int64_t candidates = table.candidates() == nullptr ? 0 : table.candidates()->size();
    return rows.size() * rows.arrays().RowBytes(rows.arrays().all()) +
           candidates * rows.arrays().candidate_bytes() + rows.end() * int64_t{sizeof(uint32_t)} +
           window->bytes() + rows.history().bytes();
  }

  void BeginEpoch() {
    epoch = RandomId();
    // Far above any number that a lost write had, since writes come slower than microseconds.
    epoch_start = WallTime().count();
  }

  // The version that this many more writes lead to.
  SessionVersion VersionAfter(int64_t more_writes) const {
    return {epoch, std::max(history.latest().number, epoch_start) + more_writes};
  }

  // The number that the session's files share.
  uint64_t session_id = 0;
  History history;
  // Writes since the load have versions of this epoch, above `epoch_start`.
  uint64_t epoch = 0;
  int64_t epoch_start = 0;
  uint64_t snapshot_generation = 0;
  std::shared_ptr<RequestWindow> window;
  // Each commit hands its change to all of these. A reload can take changes back, and so drops
  // them.
  std::vector<std::shared_ptr<ChangeSink>> sinks;
  // The first sink is the log. A session without one has there the snapshot that is being written.
  std::shared_ptr<LogWriter> log;
  std::shared_ptr<LogWriter> open_snapshot;
  // Of the files other than the open log.
  int64_t closed_bytes = 0;
  // The most host memory that the last change keeps alive, which may be more than it holds.
  int64_t change_memory_bytes = 0;
  // Running totals, of which only differences matter.
  int64_t writes = 0;
  int64_t recorded_bytes = 0;
  int64_t writes_in_snapshot = 0;
  // Of the last snapshot, or of the load.
  std::chrono::steady_clock::time_point snapshot_time = std::chrono::steady_clock::now();
};

}  // namespace hashery

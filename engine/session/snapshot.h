#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "engine/session/session.h"

namespace hashery {

// Writes one snapshot beside traffic: the layout in one turn on the device, and then the rows, a
// page in each turn. storage/replay.h says why that comes back as one moment. It blocks, and its
// caller holds the session's upkeep mutex.
class SnapshotWriter {
 public:
  // It gives up once `stopping` is set.
  SnapshotWriter(JobContext& context, Session& session, const std::atomic<bool>& stopping)
      : context_(context), session_(session), stopping_(stopping) {}

  // Leaves a flushed draft. A failure leaves the session's files as good as they were.
  absl::Status WriteDraft();
  // Makes the draft the session's snapshot, and removes the files that it replaces.
  absl::Status Publish();

  uint64_t generation() const { return header_.generation; }

 private:
  absl::Status Write();
  absl::Status Begin(Table& table);
  absl::Status AddPages(Table& table);
  absl::Status AddPage(const Table& table, int64_t end);
  std::pair<ArraySet, ArraySet> PageArrays(const Table& table) const;
  absl::Status WaitForDisk();
  absl::Status OnTable(absl::FunctionRef<absl::Status(Table&)> work);

  JobContext& context_;
  Session& session_;
  const std::atomic<bool>& stopping_;
  FileHeader header_{FileKind::kSnapshot};
  std::shared_ptr<LogWriter> draft_;
  std::optional<AppendableFile> next_log_;
  std::shared_ptr<LogWriter> old_log_;
  std::shared_ptr<const SessionSpec> definition_;  // The one that the snapshot starts with.
  int64_t next_row_ = 0;
  int64_t end_row_ = 0;
  // The journal's recorded_bytes that pages have made up for.
  int64_t matched_bytes_ = 0;
  int64_t flushed_length_ = 0;
  int64_t writes_ = 0;
};

}  // namespace hashery

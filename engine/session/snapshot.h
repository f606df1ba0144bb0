#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <utility>

#include "engine/session/session.h"

namespace hashery {

// A change that gives a new table the live and free rows of this one, without their contents,
// and its candidates.
absl::StatusOr<Record> RecordLayout(Device& device, const Table& table);

// Reads a session beside traffic, as the frames of a snapshot: the layout in one turn on the
// device, and then the rows, a page in each turn. storage/replay.h says why that comes back as one
// moment.
class SnapshotPages {
 public:
  // Where the changes go that are made meanwhile.
  enum class Changes : uint8_t { kInALog, kBetweenPages };

  // In the turn that made `layout`. It appends the definition and the layout.
  SnapshotPages(JobContext& context, Session& session, const Table& table, Record layout,
                Changes changes, ChangeSink& sink);

  bool is_done() const { return next_row_ >= end_row_; }
  // In a later turn. With `may_stage`, the last page may stay on the GPU, so that no request waits
  // while it crosses the bus. The sink must then not read that page before FetchStaged.
  absl::Status AddPages(const Journal& journal, const Table& table, ChangeSink& sink,
                        bool may_stage = false);
  // Needs no turn.
  absl::Status FetchStaged();

 private:
  struct StagedPage {
    Allowance::Share in_transit;
    RowDownload download;
  };

  absl::Status AddPage(const Table& table, int64_t end, ChangeSink& sink,
                       Allowance::Share in_transit);
  std::pair<ArraySet, ArraySet> PageArrays(const Table& table) const;

  JobContext& context_;
  const Changes changes_;
  const std::shared_ptr<const SessionSpec> definition_;  // The one that the snapshot starts with.
  int64_t next_row_ = 0;
  int64_t end_row_;
  // The journal's recorded_bytes that pages have made up for.
  int64_t matched_bytes_;
  std::optional<StagedPage> staged_;
};

// Writes one snapshot to the session's folder. It blocks, and its caller holds the session's upkeep
// mutex.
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
  absl::Status AddPages();
  absl::Status WaitForDisk();
  absl::Status OnTable(absl::FunctionRef<absl::Status(Table&)> work);

  JobContext& context_;
  Session& session_;
  const std::atomic<bool>& stopping_;
  FileHeader header_{FileKind::kSnapshot};
  std::shared_ptr<LogWriter> draft_;
  std::optional<AppendableFile> next_log_;
  std::shared_ptr<LogWriter> old_log_;
  std::optional<SnapshotPages> pages_;
  int64_t flushed_length_ = 0;
  int64_t writes_ = 0;
};

}  // namespace hashery

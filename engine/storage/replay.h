#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/internal/session_spec.h"
#include "engine/storage/change.h"
#include "engine/storage/request_window.h"
#include "engine/storage/row_ledger.h"
#include "engine/storage/session_files.h"

namespace hashery {

// Where a replay puts the rows' contents. By default, nowhere.
class RowSink {
 public:
  RowSink() = default;
  RowSink(const RowSink&) = delete;
  RowSink& operator=(const RowSink&) = delete;
  virtual ~RowSink() = default;

  virtual absl::Status Begin(const SessionSpec& /*spec*/) { return absl::OkStatus(); }
  // Its rows are below `end`. Later writes to a row replace earlier ones.
  virtual absl::Status Write(const effect::Write& /*write*/, int64_t /*end*/) {
    return absl::OkStatus();
  }
  // Later writes number their arrays by this definition's columns.
  virtual absl::Status SetColumns(const TableSpec& /*spec*/) { return absl::OkStatus(); }
  // In order. A clear comes as a change after which none remain.
  virtual absl::Status ChangeCandidates(const CandidateChange& /*change*/) {
    return absl::OkStatus();
  }
  // After each frame. An error stops the replay.
  virtual absl::Status Advance(int64_t /*bytes_read*/) { return absl::OkStatus(); }
};

// Reads a session back: its snapshot, and then its logs.
//
// A snapshot starts with the layout at one moment, when a new log starts too, and goes on with rows
// that were read later, while writes went on. Those writes are in that log, or without one, in the
// snapshot itself between the rows. Effects hold results, so applying them again is harmless, and
// brings every row to the same moment.
//
// Damage gives DATA_LOSS with the file and the offset. Only ResumeLog changes anything on disk.
class Replay {
 public:
  // The results of request ids go into `window`, if there is one.
  explicit Replay(RowSink& sink, RequestWindow* window = nullptr) : sink_(sink), window_(window) {}

  // Use one of these three, once.
  absl::Status ReadSession(const SessionFiles& files);
  absl::Status ReadSnapshot(std::unique_ptr<File> file);
  // For a snapshot that comes frame by frame, from `path`. ApplyChange takes the later frames.
  absl::Status BeginSnapshot(const FileHeader& header, const Frame& definition,
                             const std::string& path);
  absl::Status ApplyChange(const Frame& frame, const std::string& path);

  // Known as soon as the definition has been read, even if something fails later.
  const std::optional<SessionSpec>& spec() const { return spec_; }
  // How often a column of each name has been dropped so far.
  using Drops = std::map<std::string, int64_t>;
  const Drops& drops() const { return drops_; }
  bool has_moved_a_column() const { return has_moved_a_column_; }

  // The rest is for after a success.
  const RowLayout& layout() const { return ledger_->layout(); }
  const History& history() const { return history_; }
  uint64_t session_id() const { return snapshot_.session_id; }
  uint64_t generation() const { return snapshot_.generation; }
  int64_t torn_bytes() const { return logs_.empty() ? 0 : logs_.back().torn_bytes; }

  // After ReadSession: drops the torn tail, puts all that was read on disk for good, and removes
  // the files that are left over. Returns the log to go on with, if the session has one.
  absl::StatusOr<std::optional<AppendableFile>> ResumeLog(const SessionFiles& files) const;

 private:
  struct Log {
    FileHeader header;
    FramePosition end;
    int64_t torn_bytes;
  };

  absl::StatusOr<FrameReader> OpenLog(const SessionFiles& files, uint64_t generation) const;
  // Returns whether an end frame closed the file.
  absl::StatusOr<bool> ReadChanges(FrameReader& reader);
  absl::Status Redefine(const std::vector<ColumnSpec>& columns);

  RowSink& sink_;
  RequestWindow* const window_;
  History history_;
  std::optional<SessionSpec> spec_;
  Drops drops_;
  bool has_moved_a_column_ = false;
  std::optional<RowArrays> arrays_;
  std::optional<RowLedger> ledger_;
  FileHeader snapshot_{};
  std::vector<Log> logs_;
  int64_t bytes_read_ = 0;
};

}  // namespace hashery

#pragma once

// Appends records to a session's log in the background, so that no lane waits for the disk.
//
//   const auto log = std::make_shared<LogWriter>(pool, std::move(file), LogWriter::Options());
//   HASHERY_RETURN_IF_ERROR(log->Reserve(most_bytes));  // A full disk refuses here, in time.
//   ... change the table, and describe the change in `record` ...
//   log->Append(std::move(record));
//   log->When(LogWriter::Stage::kFlushed, [](const absl::Status& kept) { ... answer ... });

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/core/internal/mutex.h"
#include "engine/storage/change.h"
#include "engine/storage/worker_pool.h"

namespace hashery {

// Writes that add data leave this much of the disk free, so that erasing, snapshots and deleting,
// which free space, can still run.
inline constexpr int64_t kSpareDiskBytes = int64_t{1} << 20;

// A file of frames, open at its end, with everything before that on disk.
struct AppendableFile {
  std::unique_ptr<File> file;
  FileHeader header;
  FramePosition end;
};

// Writes a log or a snapshot with group commit. Two loops run on a pool: one writes whatever has
// been appended, and the other flushes whatever has been written, so the records that arrive during
// one flush share the next.
//
// The first failed write or flush is final, since the file's contents are unknown after it: every
// waiter gets the error, then and later. Any thread may call.
class LogWriter final : public ChangeSink, public std::enable_shared_from_this<LogWriter> {
 public:
  // Written records survive the process, and flushed ones a power cut.
  enum class Stage : uint8_t { kWritten, kFlushed };
  using Waiter = std::function<void(const absl::Status&)>;

  struct Options {
    // Flushes a written record this much later at most, even if nobody waits for it.
    std::optional<std::chrono::microseconds> flush_interval;
    // Called before the waiters are.
    std::function<void()> on_flush = [] {};
    Waiter on_failure = [](const absl::Status& /*failure*/) {};
    // Asked when the file turns out to be removed. Unless that was on purpose, the writer fails.
    std::function<bool()> may_be_removed = [] { return true; };
  };

  // Must be owned by a shared_ptr.
  LogWriter(WorkerPool& pool, AppendableFile file, Options options);

  uint64_t generation() const { return header_.generation; }
  // The file's length once all that has been appended is written.
  int64_t length() const;
  int64_t unflushed_bytes() const;

  // Makes sure that `bytes` more fit on the disk, with `spare` bytes left free, and in the queue in
  // front of it. It blocks only if the space that was reserved in the background falls short.
  absl::Status Reserve(int64_t bytes, int64_t spare = 0);
  void Append(Record record) override;

  // Whether all that has been appended has reached the stage.
  bool HasReached(Stage stage) const;
  // Calls the waiter once that is so: on this thread if it already is, and otherwise on the pool.
  void When(Stage stage, Waiter waiter);
  absl::Status WaitFor(Stage stage);

  // Between these two, nothing more is written and no waiter is called. So a record may borrow
  // bytes that are yet to be filled in (Record::BorrowAll). An error fails the writer, which then
  // drops what it has queued.
  void Hold();
  void Release(const absl::Status& outcome);
  // Takes over from `previous`: holds this writer until all of that file is on disk. Call it before
  // anything else.
  void Follow(LogWriter& previous);

  // Blocks until the file has been flushed, trimmed and closed. Nothing may be appended after.
  absl::Status Close();

 private:
  struct Waiting {
    int64_t offset;
    Waiter waiter;
  };

  // What one stage has done, and who waits for more.
  struct Progress {
    int64_t offset;
    bool is_running = false;
    std::deque<Waiting> waiting;
  };

  absl::Status WritePiece(int64_t offset, Bytes piece);
  absl::Status PadAfter(int64_t end);
  absl::Status ReserveUpTo(int64_t end, int64_t spare);
  absl::Status CheckIsLinked();
  void WriteQueued();
  bool NeedsFlush() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FlushWritten();
  void ScheduleFlush() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Starts the loops that have work, and calls the waiters that are due.
  void AdvanceAndUnlock(const absl::Status& outcome = absl::OkStatus())
      ABSL_UNLOCK_FUNCTION(mutex_);

  WorkerPool& pool_;
  const Options options_;
  const FileHeader header_;
  std::unique_ptr<File> file_;
  // Only the loop that writes uses these three.
  FrameWriter frames_;
  int64_t writeback_end_;  // The system has been asked to write back everything before this.
  int64_t padded_end_ = 0;

  mutable Mutex mutex_;
  CondVar idle_;
  std::vector<Record> queue_ ABSL_GUARDED_BY(mutex_);
  int64_t appended_ ABSL_GUARDED_BY(mutex_);
  int64_t reserved_ ABSL_GUARDED_BY(mutex_);
  int64_t flush_wanted_ ABSL_GUARDED_BY(mutex_) = 0;
  Progress written_ ABSL_GUARDED_BY(mutex_);
  Progress flushed_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  bool is_held_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_reserving_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_flush_scheduled_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace hashery

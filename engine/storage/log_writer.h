#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/storage/frames.h"
#include "engine/storage/worker_pool.h"

namespace hashery {

// What adds data leaves this much of the disk to what makes room: erasing, snapshots and deleting.
inline constexpr int64_t kSpareDiskBytes = int64_t{1} << 20;

// A file of frames, open at its end, with everything before that on disk.
struct AppendableFile {
  std::unique_ptr<File> file;
  FileHeader header;
  FramePosition end;
};

// Appends records to a log or a snapshot in the background, with group commit. Two loops run on a
// pool: one writes whatever has been appended, and the other flushes whatever has been written, so
// the records that arrive during one flush share the next.
//
// The first failed write or flush is final, since the file's contents are unknown after it: every
// waiter gets the error, then and later. Any thread may call.
class LogWriter : public std::enable_shared_from_this<LogWriter> {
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
  // Once all that has been appended is written.
  int64_t length() const;
  int64_t unflushed_bytes() const;

  // Makes sure that the disk, and the queue in front of it, have room for this much more, with
  // `spare` bytes of the disk left free. It blocks only if the space that is kept ready in the
  // background falls short.
  absl::Status Reserve(int64_t bytes, int64_t spare = 0);
  void Append(Record record);

  // Whether all that has been appended has reached the stage.
  bool HasReached(Stage stage) const;
  // Calls the waiter when it has: at once if it can, and otherwise on the pool.
  void When(Stage stage, Waiter waiter);
  absl::Status WaitFor(Stage stage);

  // Takes over from `previous`: nothing is written here, and no waiter is called, until all of that
  // file is on disk. Call it before anything else.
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

  using Lock = std::unique_lock<std::mutex>;

  Progress& progress(Stage stage) { return stages_.at(static_cast<size_t>(stage)); }
  absl::Status WritePiece(int64_t offset, Bytes piece);
  absl::Status ReserveUpTo(int64_t end, int64_t spare);
  absl::Status CheckIsLinked();
  void WriteQueued();
  bool NeedsFlush();
  void FlushWritten();
  void ScheduleFlush();
  // Starts the loops that have work, and calls the waiters that are due. It releases the lock.
  void Advance(Lock& lock, const absl::Status& outcome = absl::OkStatus());

  WorkerPool& pool_;
  const Options options_;
  const FileHeader header_;
  std::unique_ptr<File> file_;
  // For the loop that writes.
  FrameWriter frames_;
  int64_t hinted_;

  mutable std::mutex mutex_;
  std::condition_variable idle_;
  // All guarded by mutex_.
  std::vector<Record> queue_;
  int64_t appended_;
  int64_t reserved_;
  int64_t flush_wanted_ = 0;
  std::array<Progress, 2> stages_;
  absl::Status failure_;
  bool is_held_ = false;
  bool is_reserving_ = false;
  bool has_flush_scheduled_ = false;
  bool is_closed_ = false;
};

}  // namespace hashery

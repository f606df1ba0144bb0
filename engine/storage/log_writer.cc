#include "engine/storage/log_writer.h"

#include <algorithm>
#include <future>
#include <utility>

#include "engine/core/internal/byte_size.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

constexpr int64_t kMostUnwrittenBytes = int64_t{4} << 30;
constexpr size_t kMostWaiters = 65536;
constexpr int64_t kLeastReserve = int64_t{64} << 10;
constexpr int64_t kMostReserve = int64_t{64} << 20;
// A group ends at about this size, so that the first of many large records is answered early.
constexpr int64_t kGroupBytes = int64_t{8} << 20;
constexpr int64_t kWritebackBytes = int64_t{4} << 20;
constexpr int64_t kLargestSmallGroup = int64_t{16} << 10;
constexpr int64_t kMostPadding = int64_t{256} << 10;
// From a small write's answer until a nearby caller's next write has reached the log.
constexpr std::chrono::microseconds kCallersTurnaround(500);

}  // namespace

LogWriter::LogWriter(WorkerPool& pool, AppendableFile file, Options options)
    : pool_(pool),
      options_(std::move(options)),
      header_(file.header),
      file_(std::move(file.file)),
      frames_([this](int64_t offset, Bytes piece) { return WritePiece(offset, piece); }, file.end),
      writeback_end_(file.end.offset),
      appended_(file.end.offset),
      reserved_(file.end.offset),
      written_{file.end.offset},
      flushed_{file.end.offset} {}

int64_t LogWriter::length() const {
  const MutexLock lock(mutex_);
  return appended_;
}

int64_t LogWriter::unflushed_bytes() const {
  const MutexLock lock(mutex_);
  return appended_ - flushed_.offset;
}

absl::Status LogWriter::Reserve(int64_t bytes, int64_t spare) {
  MutexLock lock(mutex_);
  HASHERY_RETURN_IF_ERROR(failure_);
  const int64_t unwritten = appended_ - written_.offset;
  const size_t waiters = written_.waiting.size() + flushed_.waiting.size();
  if (unwritten > kMostUnwrittenBytes || waiters > kMostWaiters) {
    return ResourceExhausted("the disk is behind: ", waiters, " requests and ",
                             FormatByteSize(unwritten), " wait for it; try again later");
  }
  const int64_t needed = appended_ + bytes;
  if (needed > reserved_) {
    lock.Unlock();
    HASHERY_RETURN_IF_ERROR(ReserveUpTo(needed, spare));
    lock.Lock();
  }
  const int64_t ahead = std::clamp(std::max(8 * bytes, appended_ / 8), kLeastReserve, kMostReserve);
  if (reserved_ - needed >= ahead / 2 || is_reserving_) return absl::OkStatus();
  is_reserving_ = pool_.Post([this, self = shared_from_this(), needed, ahead] {
    // Space that may never be used is taken only where there is plenty.
    ReserveUpTo(needed + ahead, kSpareDiskBytes + 4 * ahead).IgnoreError();
    const MutexLock done(mutex_);
    is_reserving_ = false;
    idle_.NotifyAll();
  });
  return absl::OkStatus();
}

absl::Status LogWriter::ReserveUpTo(int64_t end, int64_t spare) {
  MutexLock lock(mutex_);
  const int64_t start = reserved_;
  lock.Unlock();
  if (end > start) HASHERY_RETURN_IF_ERROR(file_->Reserve(start, end - start, spare));
  lock.Lock();
  reserved_ = std::max(reserved_, end);
  return absl::OkStatus();
}

void LogWriter::Append(Record record) {
  mutex_.Lock();
  if (!failure_.ok()) return mutex_.Unlock();
  appended_ += record.frame_bytes();
  queue_.push_back(std::move(record));
  AdvanceAndUnlock();
}

bool LogWriter::HasReached(Stage stage) const {
  const MutexLock lock(mutex_);
  return failure_.ok() && !is_held_ &&
         (stage == Stage::kWritten ? written_ : flushed_).offset == appended_;
}

void LogWriter::When(Stage stage, Waiter waiter) {
  mutex_.Lock();
  (stage == Stage::kWritten ? written_ : flushed_)
      .waiting.push_back({appended_, std::move(waiter)});
  if (stage == Stage::kFlushed) flush_wanted_ = appended_;
  AdvanceAndUnlock();
}

absl::Status LogWriter::WaitFor(Stage stage) {
  const auto reached = std::make_shared<std::promise<absl::Status>>();
  When(stage, [reached](const absl::Status& status) { reached->set_value(status); });
  return reached->get_future().get();
}

void LogWriter::Hold() {
  const MutexLock lock(mutex_);
  is_held_ = true;
}

void LogWriter::Release(const absl::Status& outcome) {
  mutex_.Lock();
  is_held_ = false;
  AdvanceAndUnlock(outcome);
}

void LogWriter::Follow(LogWriter& previous) {
  Hold();
  previous.When(Stage::kFlushed,
                [self = shared_from_this()](const absl::Status& status) { self->Release(status); });
}

absl::Status LogWriter::Close() {
  absl::Status status = WaitFor(Stage::kFlushed);
  MutexLock lock(mutex_);
  while (written_.is_running || flushed_.is_running || is_reserving_) idle_.Wait(mutex_);
  if (std::exchange(is_closed_, true)) return status;
  const int64_t length = appended_;
  lock.Unlock();
  if (status.ok()) status = file_->Truncate(length);
  // This puts the header's last mark on disk too.
  if (status.ok()) status = file_->Sync();
  file_.reset();
  return status;
}

absl::Status LogWriter::WritePiece(int64_t offset, Bytes piece) {
  HASHERY_RETURN_IF_ERROR(file_->Write(offset, piece));
  if (const int64_t end = offset + std::ssize(piece); end - writeback_end_ >= kWritebackBytes) {
    file_->StartSyncing(writeback_end_, end - writeback_end_);
    writeback_end_ = end;
  }
  return absl::OkStatus();
}

// Writes zeros into reserved space, for later frames to overwrite. A flush of those then changes
// neither the file's size nor its blocks, and so the file system has nothing of its own to write.
absl::Status LogWriter::PadAfter(int64_t end) {
  if (end <= padded_end_) return absl::OkStatus();
  MutexLock lock(mutex_);
  const int64_t bytes = std::min({end, kMostPadding, reserved_ - end});
  lock.Unlock();
  if (bytes <= 0) return absl::OkStatus();
  padded_end_ = end + bytes;
  return file_->Write(end, std::vector<std::byte>(bytes));
}

absl::Status LogWriter::CheckIsLinked() {
  if (!file_->IsUnlinked() || options_.may_be_removed()) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat(QuotedPath(file_->path()), " has been removed"));
}

void LogWriter::WriteQueued() {
  mutex_.Lock();
  std::vector<Record> group;
  int64_t bytes = 0;
  while (!is_held_ && group.size() < queue_.size() && bytes < kGroupBytes) {
    bytes += group.emplace_back(std::move(queue_[group.size()])).frame_bytes();
  }
  queue_.erase(queue_.begin(), queue_.begin() + std::ssize(group));
  const int64_t end = written_.offset + bytes;
  mutex_.Unlock();

  absl::Status status;
  for (size_t i = 0; i < group.size() && status.ok(); ++i) status = frames_.Add(group[i]);
  if (status.ok()) status = frames_.Flush();
  // A log with an interval is flushed seldom.
  const bool pads = header_.kind == FileKind::kLog && !options_.flush_interval;
  if (status.ok() && pads && bytes <= kLargestSmallGroup) status = PadAfter(end);
  if (status.ok()) status = CheckIsLinked();
  group.clear();
  if (!status.ok()) options_.on_failure(status);

  mutex_.Lock();
  written_.is_running = false;
  if (status.ok()) written_.offset = end;
  ScheduleFlush();
  // Waking another thread for the flush takes about as long as a fast disk's flush.
  const bool flushes_here = status.ok() && written_.waiting.empty() && NeedsFlush();
  if (flushes_here) flushed_.is_running = true;
  AdvanceAndUnlock(status);
  if (flushes_here) FlushWritten();
}

bool LogWriter::NeedsFlush() const {
  return failure_.ok() && !flushed_.is_running &&
         flushed_.offset < std::min(flush_wanted_, written_.offset);
}

void LogWriter::FlushWritten() {
  mutex_.Lock();
  FileHeader marked = header_;
  marked.flushed = written_.offset;
  mutex_.Unlock();

  absl::Status status = file_->Sync();
  if (status.ok() && header_.kind == FileKind::kLog) {
    status = file_->Write(0, BytesIn(marked.Encode()));
  }
  status.ok() ? options_.on_flush() : options_.on_failure(status);

  mutex_.Lock();
  flushed_.is_running = false;
  if (status.ok()) flushed_.offset = marked.flushed;
  AdvanceAndUnlock(status);
}

void LogWriter::ScheduleFlush() {
  if (!options_.flush_interval || std::exchange(has_flush_scheduled_, true)) return;
  pool_.PostAfter(*options_.flush_interval, [this, weak = weak_from_this()] {
    const std::shared_ptr<LogWriter> self = weak.lock();
    if (self == nullptr) return;
    mutex_.Lock();
    has_flush_scheduled_ = false;
    flush_wanted_ = appended_;
    AdvanceAndUnlock();
  });
}

void LogWriter::AdvanceAndUnlock(const absl::Status& outcome) {
  failure_.Update(outcome);
  const auto start = [this](Progress& stage,
                            void (LogWriter::*loop)()) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (stage.is_running) return;
    const bool is_small = appended_ - stage.offset <= kLargestSmallGroup;
    stage.is_running = pool_.Post([self = shared_from_this(), loop, is_small] {
      (*self.*loop)();
      if (is_small) self->pool_.ExpectTaskWithin(kCallersTurnaround);
    });
    if (!stage.is_running) failure_.Update(absl::UnavailableError("storage has stopped"));
  };
  if (failure_.ok() && !is_held_) {
    if (!queue_.empty()) start(written_, &LogWriter::WriteQueued);
    if (NeedsFlush()) start(flushed_, &LogWriter::FlushWritten);
  }

  const absl::Status status = failure_;
  std::vector<Record> dropped;
  if (!status.ok()) dropped.swap(queue_);
  std::vector<Waiter> due;
  for (Progress* stage : {&written_, &flushed_}) {
    for (; !stage->waiting.empty(); stage->waiting.pop_front()) {
      if (status.ok() && (is_held_ || stage->waiting.front().offset > stage->offset)) break;
      due.push_back(std::move(stage->waiting.front().waiter));
    }
  }
  idle_.NotifyAll();
  mutex_.Unlock();
  for (Waiter& waiter : due) std::exchange(waiter, nullptr)(status);
}

}  // namespace hashery

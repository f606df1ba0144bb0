#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engine/core/internal/mutex.h"
#include "engine/storage/log_writer.h"

namespace hashery {

// One session's folder. Its state is the newest snapshot, followed by the logs from that snapshot's
// generation on. A file gets its real name only when it is on disk, so its header is never torn.
// Any thread may call, also while DataDirectory moves the folder.
class SessionFiles : public std::enable_shared_from_this<SessionFiles> {
 public:
  SessionFiles(FileSystem& file_system, std::string path, uint64_t id, uint64_t serial = 0)
      : file_system_(file_system), id_(id), serial_(serial), path_(std::move(path)) {}

  // "3.log" or "3.snapshot".
  static std::string NameOf(FileKind kind, uint64_t generation);

  std::string path() const;
  // The session's id, which it keeps for life.
  uint64_t id() const { return id_; }
  // Higher than that of any session that had this one's name before it.
  uint64_t serial() const { return serial_; }
  bool is_removed() const { return is_removed_; }

  // In rising order.
  absl::StatusOr<std::vector<uint64_t>> Generations(FileKind kind) const;
  absl::StatusOr<std::unique_ptr<File>> Open(FileKind kind, uint64_t generation,
                                             OpenMode mode = OpenMode::kRead) const;
  // The size of all the files that can be examined.
  int64_t DiskBytes() const;

  // Making a file is three steps: begin a draft, fill and flush it, and publish it.
  absl::StatusOr<std::unique_ptr<File>> OpenDraft(FileKind kind, OpenMode mode) const;
  absl::StatusOr<AppendableFile> BeginDraft(const FileHeader& header) const;
  absl::Status PublishDraft(FileKind kind, uint64_t generation) const;
  void RemoveDraft(FileKind kind) const;

  // All three steps, for a file that has just these records.
  absl::Status Create(const FileHeader& header, const std::vector<Record>& records) const;
  absl::StatusOr<AppendableFile> CreateLog(uint64_t session_id, uint64_t generation) const;

  // Removes the files of every generation outside this range. Any that fail are tried next time.
  void KeepOnly(uint64_t first, uint64_t last) const;
  absl::Status SyncFolder() const;

 private:
  friend class DataDirectory;

  absl::Status MoveTo(const std::string& path);
  // Removes the folder. Later calls find nothing, and leave nothing.
  void Remove();

  // The file's errors give its current path, also after the folder has moved.
  absl::StatusOr<std::unique_ptr<File>> OpenNamed(const std::string& name, OpenMode mode) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  FileSystem& file_system_;
  const uint64_t id_;
  std::atomic<uint64_t> serial_;
  // How often a follower has copied the session anew under that serial. For DataDirectory alone.
  uint64_t copies_ = 0;
  std::atomic<bool> is_removed_ = false;
  mutable Mutex mutex_;  // Held through each use of the path, so that the folder stays put.
  std::string path_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hashery

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace hashery {

// All that storage asks of the operating system, so that tests can cut the power and fail any call.
// Any thread may call. An error names the path, and is NOT_FOUND for a missing one,
// RESOURCE_EXHAUSTED for a full disk, and otherwise UNAVAILABLE.

using Bytes = std::span<const std::byte>;

class File {
 public:
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  virtual ~File() = default;

  // As it was opened, unless `locate` knows better. Set that before other threads have the file.
  std::string path() const { return locate_ ? locate_() : path_; }
  void TrackPath(std::function<std::string()> locate) { locate_ = std::move(locate); }

  virtual absl::StatusOr<int64_t> Size() = 0;
  // Fills `to`, or fails.
  virtual absl::Status Read(int64_t offset, std::span<std::byte> to) = 0;
  virtual absl::Status Write(int64_t offset, Bytes bytes) = 0;
  // Also gives back the space that was reserved past the new end.
  virtual absl::Status Truncate(int64_t size) = 0;
  // After a failure, what was written since the last success may read back and yet not be on disk,
  // and a later Sync does not put it there.
  virtual absl::Status Sync() = 0;

  // Sets disk space aside for later writes, if `spare` more bytes stay free. The size is unchanged.
  virtual absl::Status Reserve(int64_t offset, int64_t bytes, int64_t spare) = 0;

  // False if another holder is in the way. The lock ends when the file is closed.
  virtual absl::StatusOr<bool> TryToLock(bool exclusive) = 0;

  // Whether the file has been removed, so that nothing written to it will be read again.
  virtual bool IsUnlinked() = 0;

  // Hints that keep the disk busy while the caller computes.
  virtual void StartReading(int64_t /*offset*/, int64_t /*bytes*/) {}
  virtual void StartSyncing(int64_t /*offset*/, int64_t /*bytes*/) {}

 protected:
  explicit File(std::string path) : path_(std::move(path)) {}

 private:
  const std::string path_;
  std::function<std::string()> locate_;
};

enum class OpenMode : uint8_t { kRead, kUpdate, kUpdateOrCreate, kCreateEmpty };

struct DiskState {
  int64_t free_bytes = INT64_MAX;
  // True for tmpfs, whose files end with the machine's power.
  bool is_memory = false;
};

// A change to a directory is durable only after SyncDirectory.
class FileSystem {
 public:
  FileSystem() = default;
  FileSystem(const FileSystem&) = delete;
  FileSystem& operator=(const FileSystem&) = delete;
  virtual ~FileSystem() = default;

  virtual absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path, OpenMode mode) = 0;
  // The names of a directory's entries.
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& directory) = 0;
  // Succeeds if it is there already.
  virtual absl::Status MakeDirectory(const std::string& path) = 0;
  // Within one directory. It replaces a file that has the new name, in one step.
  virtual absl::Status Rename(const std::string& from, const std::string& to) = 0;
  // A file, or an empty directory.
  virtual absl::Status Remove(const std::string& path) = 0;
  virtual absl::Status SyncDirectory(const std::string& path) = 0;
  // Of the file system that holds the path.
  virtual absl::StatusOr<DiskState> Examine(const std::string& path) = 0;
};

// What it creates is for its owner alone.
FileSystem& LocalFileSystem();

// A path made safe for a message or a log line.
std::string QuotedPath(const std::string& path);

}  // namespace hashery

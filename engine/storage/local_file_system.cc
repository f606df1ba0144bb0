#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "absl/strings/escaping.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/host_process.h"
#include "engine/core/status.h"
#include "engine/storage/file_system.h"

namespace hashery {
namespace {

absl::Status Failure(absl::string_view verb, const std::string& path, int error = errno) {
  const std::string message = absl::StrCat("cannot ", verb, " ", QuotedPath(path), ": ",
                                           std::generic_category().message(error));
  if (error == ENOENT) return absl::NotFoundError(message);
  const bool is_full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  return is_full ? absl::ResourceExhaustedError(message) : absl::UnavailableError(message);
}

template <typename Call>
auto Uninterrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

DiskState StateOf(const struct statfs& disk) {
  DiskState state{.is_memory = disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC};
  // Some file systems give no size.
  if (disk.f_blocks > 0) state.free_bytes = static_cast<int64_t>(disk.f_bavail * disk.f_frsize);
  return state;
}

class LocalFile final : public File {
 public:
  static absl::StatusOr<std::unique_ptr<LocalFile>> Open(const std::string& path, int flags) {
    const int descriptor =
        Uninterrupted([&] { return open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR); });
    if (descriptor < 0) return Failure("open", path);
    return std::make_unique<LocalFile>(path, descriptor);
  }

  LocalFile(std::string path, int descriptor) : File(std::move(path)), descriptor_(descriptor) {
    KeepFromChildren(descriptor_);
  }
  ~LocalFile() override {
    // A child that was forked a moment ago may not have closed its copy yet.
    if (is_locked_) flock(descriptor_, LOCK_UN);
    ForgetDescriptor(descriptor_);
    close(descriptor_);
  }

  absl::StatusOr<int64_t> Size() override {
    struct stat status{};
    if (fstat(descriptor_, &status) != 0) return Fail("examine");
    return status.st_size;
  }

  absl::Status Read(int64_t offset, std::span<std::byte> to) override {
    while (!to.empty()) {
      const ssize_t count =
          Uninterrupted([&] { return pread(descriptor_, to.data(), to.size(), offset); });
      if (count <= 0) return Fail("read", count == 0 ? ENODATA : errno);
      offset += count;
      to = to.subspan(count);
    }
    return absl::OkStatus();
  }

  absl::Status Write(int64_t offset, Bytes bytes) override {
    while (!bytes.empty()) {
      const ssize_t count =
          Uninterrupted([&] { return pwrite(descriptor_, bytes.data(), bytes.size(), offset); });
      if (count <= 0) return Fail("write", count == 0 ? ENOSPC : errno);
      offset += count;
      bytes = bytes.subspan(count);
    }
    return absl::OkStatus();
  }

  absl::Status Truncate(int64_t size) override {
    return Check("truncate", [&] { return ftruncate(descriptor_, size); });
  }

  absl::Status Sync() override {
    return Check("flush", [&] { return fdatasync(descriptor_); });
  }

  // A file system that cannot be written may have no way to flush a directory.
  absl::Status SyncAsDirectory() {
    return Check("flush", [&] { return fsync(descriptor_) == 0 || errno == EINVAL ? 0 : -1; });
  }

  absl::Status Reserve(int64_t offset, int64_t bytes, int64_t spare) override {
    // A fallocate that fails keeps what it got, so ask first.
    if (struct statfs disk{}; fstatfs(descriptor_, &disk) == 0) {
      if (const int64_t free = StateOf(disk).free_bytes; free < bytes + spare) {
        return ResourceExhausted("the disk is full: ", QuotedPath(path()), " needs ",
                                 FormatByteSize(bytes + spare), " more, and ", FormatByteSize(free),
                                 " are free");
      }
    }
    const int result =
        Uninterrupted([&] { return fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, offset, bytes); });
    return result == 0 || errno == EOPNOTSUPP ? absl::OkStatus() : Fail("extend");
  }

  absl::StatusOr<bool> TryToLock(bool exclusive) override {
    is_locked_ = flock(descriptor_, (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0;
    if (is_locked_) return true;
    if (errno == EWOULDBLOCK) return false;
    return Fail("lock");
  }

  bool IsUnlinked() override { return counts_links_ && !HasLinks(); }

  void StartReading(int64_t offset, int64_t bytes) override {
    posix_fadvise(descriptor_, offset, bytes, POSIX_FADV_WILLNEED);
  }

  // Without a flag that waits, this takes no error away from the next Sync.
  void StartSyncing(int64_t offset, int64_t bytes) override {
    sync_file_range(descriptor_, offset, bytes, SYNC_FILE_RANGE_WRITE);
  }

 private:
  bool HasLinks() const {
    struct stat status{};
    return fstat(descriptor_, &status) != 0 || status.st_nlink > 0;
  }

  // Finding the path may change errno, so that is read first.
  absl::Status Fail(absl::string_view verb, int error = errno) const {
    return Failure(verb, path(), error);
  }

  template <typename Call>
  absl::Status Check(absl::string_view verb, const Call& call) const {
    return Uninterrupted(call) == 0 ? absl::OkStatus() : Fail(verb);
  }

  const int descriptor_;
  bool is_locked_ = false;
  // Some network file systems give every file a count of 0.
  const bool counts_links_ = HasLinks();
};

class Local final : public FileSystem {
 public:
  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path, OpenMode mode) override {
    int flags = mode == OpenMode::kRead ? O_RDONLY : O_RDWR;
    if (mode == OpenMode::kUpdateOrCreate) flags |= O_CREAT;
    if (mode == OpenMode::kCreateEmpty) flags |= O_CREAT | O_TRUNC;
    return LocalFile::Open(path, flags);
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override {
    const auto close_directory = [](DIR* open) { closedir(open); };
    const std::unique_ptr<DIR, decltype(close_directory)> entries(opendir(directory.c_str()));
    if (entries == nullptr) return Failure("list", directory);
    std::vector<std::string> names;
    while (true) {
      errno = 0;
      const dirent* entry = readdir(entries.get());
      if (entry == nullptr) break;
      if (const std::string name = entry->d_name; name != "." && name != "..")
        names.push_back(name);
    }
    if (errno != 0) return Failure("list", directory);
    return names;
  }

  absl::Status MakeDirectory(const std::string& path) override {
    if (mkdir(path.c_str(), S_IRWXU) == 0 || errno == EEXIST) return absl::OkStatus();
    return Failure("create", path);
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    return std::rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : Failure("rename", from);
  }

  absl::Status Remove(const std::string& path) override {
    return std::remove(path.c_str()) == 0 ? absl::OkStatus() : Failure("remove", path);
  }

  absl::Status SyncDirectory(const std::string& path) override {
    HASHERY_ASSIGN_OR_RETURN(const auto directory, LocalFile::Open(path, O_RDONLY | O_DIRECTORY));
    return directory->SyncAsDirectory();
  }

  absl::StatusOr<DiskState> Examine(const std::string& path) override {
    struct statfs disk{};
    if (statfs(path.c_str(), &disk) != 0) return Failure("examine", path);
    return StateOf(disk);
  }
};

}  // namespace

FileSystem& LocalFileSystem() {
  static Local local;
  return local;
}

std::string QuotedPath(const std::string& path) {
  return absl::StrCat("\"", absl::CHexEscape(path), "\"");
}

}  // namespace hashery

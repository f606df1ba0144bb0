#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>

#include "engine/storage/file_system.h"

namespace hashery {

// A file system in memory that promises no more than POSIX does. What has not been flushed may
// reach the disk in any part and order, a sector at a time. A flush that fails forgets what it was
// to write, which still reads back. Paths start with "/".
class FakeFileSystem final : public FileSystem {
 public:
  struct Call {
    std::string verb;
    std::string path;
    int64_t spare = 0;  // For a reserve.

    bool changes_disk() const { return verb != "read" && verb != "list" && verb != "size"; }
  };
  // Runs before each call, without any lock, and fails it by returning an error.
  using Hook = std::function<absl::Status(const Call&)>;

  FakeFileSystem();
  ~FakeFileSystem() override;

  void SetHook(Hook hook);
  // What Examine says from now on. Writes take no notice of it.
  void SetState(const DiskState& state);

  // What a new process would find if this one were killed now, or if the power failed.
  std::unique_ptr<FakeFileSystem> AfterKill() const;
  std::unique_ptr<FakeFileSystem> AfterPowerCut(uint32_t seed) const;

  // Every file by its path.
  std::map<std::string, std::string> Contents() const;
  // Replaces a file's bytes, on the disk too.
  void Overwrite(const std::string& path, const std::string& bytes);

  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path, OpenMode mode) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override;
  absl::Status MakeDirectory(const std::string& path) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status Remove(const std::string& path) override;
  absl::Status SyncDirectory(const std::string& path) override;
  absl::StatusOr<DiskState> Examine(const std::string& path) override;

 private:
  struct Node;
  class OpenFile;
  using NodePtr = std::shared_ptr<Node>;

  absl::Status Before(const std::string& verb, const std::string& path, int64_t spare = 0) const;
  absl::StatusOr<NodePtr> Find(const std::string& path) const;
  // Gives the node this name in the path's directory, or with a null node, removes the name.
  absl::Status Link(const std::string& path, const NodePtr& node);
  // A power cut if there is a source of chance, and otherwise an exact copy.
  std::unique_ptr<FakeFileSystem> Copy(std::mt19937* random) const;

  mutable std::mutex mutex_;
  NodePtr root_;
  Hook hook_;
  DiskState state_;
};

}  // namespace hashery

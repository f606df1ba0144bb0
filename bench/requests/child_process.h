#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/internal/file_descriptor.h"

namespace hashery::bench {

// A program that runs until this object or this process goes, with a folder that goes with it.
class ChildProcess {
 public:
  // It runs in a new folder inside `scratch`.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(const std::string& scratch,
                                                             std::vector<std::string> command);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  // Reads its output up to a line that holds `marker`, and gives what follows that.
  absl::StatusOr<std::string> ReadUntil(absl::string_view marker) const;
  // Of the Unix socket that it made as "socket".
  std::string socket_path() const { return folder_ + "/socket"; }
  pid_t id() const { return id_; }

 private:
  ChildProcess() = default;

  std::string program_;
  std::string folder_;
  pid_t id_ = -1;
  FileDescriptor output_;
};

int64_t ResidentBytes(pid_t process);

// The path of a program that is installed beside this one.
std::string BesideThisProgram(const std::string& name);

absl::StatusOr<std::string> NewScratchFolder(const std::string& scratch);

}  // namespace hashery::bench

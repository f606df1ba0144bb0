#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/file_descriptor.h"
#include "server/listen_address.h"

namespace hashery {

std::string NewLocalToken();

// The files in which a server's own user finds its local token. See proto/local_token_terms.h.
class LocalTokenFiles {
 public:
  // A `group` may read them too.
  LocalTokenFiles(std::string token, std::optional<gid_t> group);
  LocalTokenFiles(const LocalTokenFiles&) = delete;
  LocalTokenFiles& operator=(const LocalTokenFiles&) = delete;
  // Removes them. This must come before the addresses are let go.
  ~LocalTokenFiles();

  // For an address that has been bound. Gives the file's path.
  absl::StatusOr<std::string> Add(const ListenAddress& address);

 private:
  absl::StatusOr<std::string> AddFolder(const ListenAddress& address);
  // Locks what was just made, and opens it to the group. False, with errno, if that fails.
  bool Keep(const std::string& path, FileDescriptor made, mode_t mode_for_group);

  const std::string token_;
  const std::optional<gid_t> group_;
  std::vector<std::string> paths_;  // Each folder comes before its file.
  std::vector<FileDescriptor> locks_;
};

}  // namespace hashery

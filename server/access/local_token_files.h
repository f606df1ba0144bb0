#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/internal/file_descriptor.h"
#include "server/listen_address.h"

namespace hashery {

std::string NewLocalToken();

// Those that this user's killed servers left.
void RemoveDeadLocalTokens();

// The file in which a server's own user finds its local token for one address, with its folder. See
// proto/local_token_terms.h.
class LocalTokenFiles {
 public:
  // For an address that has been bound. A `group` may read them too.
  static absl::StatusOr<std::unique_ptr<LocalTokenFiles>> Write(const std::string& token,
                                                                const ListenAddress& address,
                                                                std::optional<gid_t> group);
  LocalTokenFiles(const LocalTokenFiles&) = delete;
  LocalTokenFiles& operator=(const LocalTokenFiles&) = delete;
  // Removes them. This must come before the address is let go.
  ~LocalTokenFiles();

  // Both are of the token's file.
  const std::string& path() const { return kept_.back().path; }
  bool is_in_place() const { return kept_.back().is_in_place(); }

 private:
  struct Kept {
    // False once somebody has removed or replaced it.
    bool is_in_place() const;

    std::string path;
    FileDescriptor locked;
  };

  explicit LocalTokenFiles(std::optional<gid_t> group) : group_(group) {}

  absl::Status AddFolder(const ListenAddress& address);
  absl::Status AddFile(const std::string& path, const std::string& token);
  // Locks what was just made, and opens it to the group. False, with errno, if that fails.
  bool Keep(const std::string& path, FileDescriptor made, mode_t mode_for_group);

  const std::optional<gid_t> group_;
  std::vector<Kept> kept_;  // A folder comes before its file.
};

}  // namespace hashery

#pragma once

#include <grp.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <string>
#include <system_error>

#include "absl/strings/numbers.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"
#include "engine/storage/file_system.h"

// The group of users that --group lets in.

namespace hashery {

// From a name or a number, before any thread starts.
inline absl::StatusOr<gid_t> ParseGroup(const std::string& word) {
  gid_t number = 0;
  if (const group* named = getgrnam(word.c_str())) {  // NOLINT(concurrency-mt-unsafe)
    number = named->gr_gid;
  } else if (!absl::SimpleAtoi(word, &number) || number == static_cast<gid_t>(-1)) {
    return InvalidArgument("got ", Quoted(word), ", expected the name or number of a group");
  }
  if (geteuid() == 0 || group_member(number) != 0 || getegid() == number) return number;
  return InvalidArgument("got ", Quoted(word), ", expected a group that this user is in");
}

// An empty path is no file.
inline absl::Status GiveSocketToGroup(const std::string& path, std::optional<gid_t> group) {
  if (!group || path.empty() || lchown(path.c_str(), static_cast<uid_t>(-1), *group) == 0) {
    return absl::OkStatus();
  }
  const std::string cause = std::generic_category().message(errno);
  return absl::FailedPreconditionError(
      absl::StrCat("--group: cannot give it ", QuotedPath(path), ": ", cause));
}

}  // namespace hashery

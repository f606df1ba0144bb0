#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/session_info.h"
#include "engine/storage/file_system.h"

namespace hashery {

struct SessionReport {
  std::string name;
  std::string path;
  // Not OK if a server would keep the session out of service. It names the file and the offset.
  absl::Status status;
  SessionKind kind = SessionKind::kUnknown;
  int64_t size = 0;
  int64_t disk_bytes = 0;
  // Unacknowledged bytes at the end of the log, which the next start drops. They are no damage.
  int64_t torn_bytes = 0;
};

// Reads every byte that a server would, and changes nothing. Gives one report for each session,
// sorted by name. Fails if the path is no data directory, has a newer format, or is in use.
absl::StatusOr<std::vector<SessionReport>> CheckDataDirectory(
    const std::string& path, FileSystem& files = LocalFileSystem());

// The same for a backup file. The report has no name.
SessionReport CheckBackup(const std::string& path, FileSystem& files = LocalFileSystem());

}  // namespace hashery

#pragma once

#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iterator>

#include "engine/core/status.h"

// The process's file descriptors. Callers cannot take the last of them, which a delete, a snapshot
// and the probes need.

namespace hashery {

inline int64_t DescriptorLimit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return static_cast<int64_t>(std::min<rlim_t>(files.rlim_cur, INT32_MAX));
}

inline int64_t OpenDescriptors() {
  constexpr const char* kFolder = "/proc/self/fd";
  // Since Linux 6.2 the folder's size is their number.
  if (struct stat folder{}; stat(kFolder, &folder) == 0 && folder.st_size > 0)
    return folder.st_size;
  std::error_code error;
  const std::filesystem::directory_iterator entries(kFolder, error);
  if (error) return error == std::errc::too_many_files_open ? DescriptorLimit() : 0;
  return std::distance(entries, {}) - 1;  // The listing has one of its own.
}

// Sessions and buffers stop sooner than connections, so that somebody can connect to delete one.
enum class DescriptorUse : uint8_t { kConnection, kFile };

inline absl::Status CheckDescriptorsFor(DescriptorUse use) {
  const int64_t limit = DescriptorLimit();
  const int64_t reserve = std::min<int64_t>(limit / 8, 256);
  const int64_t kept_free = use == DescriptorUse::kConnection ? reserve : 2 * reserve;
  const int64_t open = OpenDescriptors();
  if (open < limit - kept_free) return absl::OkStatus();
  return ResourceExhausted("the server has ", open, " descriptors open, and keeps the last ",
                           kept_free, " of its ", limit,
                           " free; close connections, delete sessions, or raise its `ulimit -n`");
}

}  // namespace hashery

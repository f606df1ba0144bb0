#pragma once

#include <fcntl.h>

#include <array>
#include <cerrno>
#include <string>
#include <system_error>

#include "engine/core/internal/file_descriptor.h"
#include "engine/core/status.h"
#include "engine/storage/file_system.h"

namespace hashery {

// For a short file that a flag names.
inline absl::StatusOr<std::string> ReadWholeFile(const std::string& path) {
  constexpr size_t kLongest = size_t{16} << 20;
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string text;
  std::array<char, 4096> piece{};
  while (file.is_open()) {
    const ssize_t count = read(file.number(), piece.data(), piece.size());
    if (count == 0) return text;
    if (count < 0) break;
    text.append(piece.data(), count);
    if (text.size() > kLongest) return InvalidArgument(QuotedPath(path), " is longer than 16 MiB");
  }
  const std::string cause = std::generic_category().message(errno);
  return InvalidArgument("cannot read ", QuotedPath(path), ": ", cause);
}

}  // namespace hashery

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

// Makes lines for a server's --tokens file, and reads the caller's own token.

namespace hashery::cli {

enum class Rights : uint8_t { kRead = 1, kWrite, kAdmin };

// What a token may do.
struct Grant {
  Rights rights = Rights::kRead;
  std::string pattern;
  std::optional<int64_t> memory_bytes;
};

absl::StatusOr<Rights> ParseRights(absl::string_view word);
// A session's name, or the start of one and "*".
absl::StatusOr<std::string> ParsePattern(absl::string_view text);
absl::string_view NameOfRights(Rights rights);

// 256 random bits, in hex.
absl::StatusOr<std::string> NewToken();
std::string TokenLine(const std::string& token, const Grant& grant);

// That of the running server at this address, if this user may read it.
absl::StatusOr<std::string> LocalTokenAt(absl::string_view address);
absl::StatusOr<std::string> ReadTokenFile(absl::string_view path);

}  // namespace hashery::cli

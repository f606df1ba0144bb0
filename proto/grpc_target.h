#pragma once

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace hashery {

// gRPC reads "unix:PATH" as a URI. This escapes the path, so that '%', '?' and '#' stay part of the
// file's name. Other addresses pass unchanged.
inline std::string EscapeSocketPath(absl::string_view address) {
  if (!absl::ConsumePrefix(&address, "unix:")) return std::string(address);
  while (absl::StartsWith(address, "//")) address.remove_prefix(1);
  std::string target = "unix:";
  for (const char c : address) {
    if (absl::ascii_isalnum(c) || absl::StrContains("/._-", c)) {
      target += c;
    } else {
      absl::StrAppend(&target, "%", absl::Hex(static_cast<unsigned char>(c), absl::kZeroPad2));
    }
  }
  return target;
}

}  // namespace hashery

#include "engine/core/internal/names.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "engine/core/internal/limits.h"
#include "engine/core/status.h"

namespace hashery {

absl::Status ValidateName(absl::string_view what, absl::string_view name) {
  const auto is_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  const auto is_allowed = [&](char c) { return is_word(c) || c == '-' || c == '.'; };
  if (!name.empty() && name.size() <= kMaxNameLength && is_word(name.front()) &&
      std::all_of(name.begin(), name.end(), is_allowed)) {
    return absl::OkStatus();
  }
  return InvalidArgument(what, ": got ", Quoted(name), ", expected 1 to ", kMaxNameLength,
                         " ASCII letters, digits, '_', '-' or '.', not starting with '-' or '.'");
}

std::string Quoted(absl::string_view text) {
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kMaxNameLength)),
                      text.size() > kMaxNameLength ? "\"..." : "\"");
}

std::string ColumnField(absl::string_view name) { return absl::StrCat("column ", Quoted(name)); }

}  // namespace hashery

#pragma once

#include <algorithm>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_join.h"
#include "absl/strings/string_view.h"
#include "engine/core/status.h"

namespace hashery {

// Checks the name of a session or a column. `what` starts the message, as in "session name".
absl::Status ValidateName(absl::string_view what, absl::string_view name);

// Users' text made safe for a message or a log line: in quotes, escaped, and cut if long.
std::string Quoted(absl::string_view text);

// How a message refers to a column: column "embedding".
std::string ColumnField(absl::string_view name);

// The enumerator, counting from 1, that a word of `names` stands for.
template <typename Enum>
absl::StatusOr<Enum> ParseWord(absl::string_view field, std::span<const absl::string_view> names,
                               absl::string_view name) {
  const auto match = std::find(names.begin(), names.end(), name);
  if (match != names.end()) return static_cast<Enum>(match - names.begin() + 1);
  return InvalidArgument(field, ": got ", Quoted(name), ", expected one of ",
                         absl::StrJoin(names, ", "));
}

}  // namespace hashery

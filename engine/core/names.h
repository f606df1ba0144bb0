#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace hashery {

// Checks the name of a session or a column. `what` starts the message, as in "session name".
absl::Status ValidateName(absl::string_view what, absl::string_view name);

// Users' text made safe for a message or a log line: in quotes, escaped, and cut if long.
std::string Quoted(absl::string_view text);

// How a message refers to a column: column "embedding".
std::string ColumnField(absl::string_view name);

}  // namespace hashery

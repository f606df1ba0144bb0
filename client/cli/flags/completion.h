#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

// Shell completion. The scripts in shells/ know no command: at each Tab they run
// `hashery __complete WORD...`, which answers from the table that the parser is built from.

namespace hashery::cli {

inline constexpr absl::string_view kCompleteCommand = "__complete";

// Says what the last of the words may become. The first line is "files", or "words" and then a line
// for each, with a tab before any help.
void Complete(std::vector<std::string> words, std::ostream& out);

}  // namespace hashery::cli

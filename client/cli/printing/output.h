#pragma once

#include <cstdint>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/cli/invocation.h"

// A command's result goes to standard output, as text or as JSON. Notes, warnings and errors go to
// standard error, always as text.

namespace hashery::cli {

using Json = nlohmann::ordered_json;
using Cells = std::vector<std::string>;

// Prints a command's result: `json` under --json, and otherwise `text`. Under `-o -` it prints
// nothing, since standard output then carries the file.
absl::Status Print(const Invocation& invocation, const Json& json, absl::string_view text);
// Fails if anything could not be written to standard output.
absl::Status FlushOutput();
void PrintNotes(const std::vector<std::string>& notes);

// JSON on one line. Bytes that are not UTF-8, as a path may have, are replaced.
std::string Dump(const Json& json);

// Null for an empty text, and for a limit of zero.
template <typename Value>
Json OrNull(const Value& value) {
  return value == Value() ? Json() : Json(value);
}

// The lines as a table, with their cells padded to line up.
std::string Aligned(const std::vector<Cells>& lines);
// The same for a table too long to hold as text. It calls `cells_of` twice for each line.
void WriteAligned(std::ostream& out, int64_t lines, absl::FunctionRef<Cells(int64_t)> cells_of);

}  // namespace hashery::cli

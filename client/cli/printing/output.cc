#include "client/cli/printing/output.h"

#include <algorithm>
#include <sstream>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

namespace hashery::cli {

absl::Status Print(const Invocation& invocation, const Json& json, absl::string_view text) {
  if (invocation.json) {
    std::cout << Dump(json) << '\n';
  } else if (invocation.output != "-") {
    std::cout << absl::StripSuffix(text, "\n") << '\n';
  }
  return FlushOutput();
}

absl::Status FlushOutput() {
  return std::cout.flush() ? absl::OkStatus()
                           : absl::UnknownError("cannot write to standard output");
}

void PrintNotes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) std::cerr << "note: " << note << '\n';
}

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Aligned(const std::vector<Cells>& lines) {
  std::ostringstream text;
  WriteAligned(text, std::ssize(lines), [&](int64_t line) { return lines[line]; });
  return text.str();
}

void WriteAligned(std::ostream& out, int64_t lines, absl::FunctionRef<Cells(int64_t)> cells_of) {
  std::vector<size_t> widths(cells_of(0).size());
  for (int64_t line = 0; line < lines; ++line) {
    const Cells cells = cells_of(line);
    for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  for (int64_t line = 0; line < lines && out; ++line) {
    Cells cells = cells_of(line);
    for (size_t i = 0; i + 1 < cells.size(); ++i) cells[i].resize(widths[i], ' ');
    out << absl::StrJoin(cells, "  ") << '\n';
  }
}

}  // namespace hashery::cli

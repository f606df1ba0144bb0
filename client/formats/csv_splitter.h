#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/line_reader.h"

namespace hashery::formats {

struct CsvLine {
  int64_t number = 0;
  std::vector<std::string> fields;  // Unquoted and trimmed.
  bool is_comment = false;          // It began with "# " or "//", which `fields` leaves out.

  // The number of fields, less the empty ones at the end.
  int width() const;
};

// Splits text into fields. The delimiter ' ' stands for any run of spaces and tabs.
class CsvSplitter {
 public:
  CsvSplitter(ByteSource& source, char delimiter) : lines_(source), delimiter_(delimiter) {}

  // Reads the next line that has any text in a field. Returns false at the end.
  absl::StatusOr<bool> Next(CsvLine& line);
  int64_t bytes_read() const { return lines_.offset(); }

 private:
  absl::Status Split(CsvLine& line);
  absl::Status ReadQuoted(int64_t first_line, std::string& field);
  bool IsDelimiter(char c) const { return c == delimiter_ || (delimiter_ == ' ' && c == '\t'); }

  LineReader lines_;
  char delimiter_;
  std::string text_;
  size_t offset_ = 0;
};

}  // namespace hashery::formats

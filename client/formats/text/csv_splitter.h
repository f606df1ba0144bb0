#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/text/line_reader.h"

namespace hashery::formats {

enum class CsvDialect : uint8_t {
  kUsual,
  kBareComments,  // A comment needs no space after its '#'.
  kVerbatim,      // There are no comments, and what is in quotes is not trimmed.
};

// How a field was written. It is doubtful if it was trimmed, or goes on after its closing quote.
enum class Spelling : uint8_t { kBare, kQuoted, kDoubtful };

struct CsvLine {
  int64_t number = 0;
  std::vector<std::string> fields;  // Unquoted and trimmed.
  bool is_comment = false;          // It began with "#" or "//", which `fields` leaves out.
  std::vector<Spelling> spellings;  // Of each field, under kVerbatim only.

  // The number of fields, less the empty ones at the end that are not known to be in quotes.
  int width() const;
};

// Splits text into fields. The delimiter ' ' stands for any run of spaces and tabs.
class CsvSplitter {
 public:
  CsvSplitter(ByteSource& source, char delimiter, CsvDialect dialect)
      : lines_(source), delimiter_(delimiter), dialect_(dialect) {}

  // Reads the next line that has any text in a field. Returns false at the end.
  absl::StatusOr<bool> Next(CsvLine& line);
  int64_t bytes_read() const { return lines_.offset(); }
  char delimiter() const { return delimiter_; }

 private:
  size_t CommentMarkBytes() const;
  absl::Status Split(CsvLine& line);
  absl::Status ReadQuoted(int64_t first_line, std::string& field);
  bool IsDelimiter(char c) const { return c == delimiter_ || (delimiter_ == ' ' && c == '\t'); }

  LineReader lines_;
  char delimiter_;
  CsvDialect dialect_;
  std::string text_;
  size_t offset_ = 0;
};

}  // namespace hashery::formats

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/text/csv_splitter.h"
#include "client/formats/text/number_parser.h"

namespace hashery::formats {

// Hex digits no longer than this, such as "C1" or "face", could also be a field's name.
inline constexpr size_t kLongestHexName = 4;

struct CsvOptions {
  // A line with a field that this accepts is the header. Failing that, it is the last line of words
  // before the numbers start, if it is as wide as they are.
  std::function<bool(absl::string_view)> is_expected_name;
  // A line that starts with hex digits is data too.
  bool hex_keys = false;
  // The rules of TUM's tools: every line that starts with '#' is a comment, and tabs and spaces
  // mix.
  bool is_trajectory = false;
  // As in .pts, a line may give the number of records that follow it.
  bool may_have_counts = false;
  // Every line is a record, until TakeFirstRecordAsHeader.
  bool no_header = false;
  // For fields of free text: CsvDialect::kVerbatim, and spaces never separate fields.
  bool verbatim = false;
};

// Whether the fields are 0, 1, 2 and so on, which is the header that pandas gives a bare array.
bool IsNumbering(const CsvLine& line);

// Whether a field is spelled as a float, with a decimal mark or an exponent, in each of the lines.
bool HoldsFloats(std::span<const CsvLine> lines, int field);

// The values of a field such as "[1, 2, 3]".
std::vector<absl::string_view> SplitList(absl::string_view text);

// The records of delimited text as people save it. It works out the delimiter from the first lines,
// and which of them are a title, the header and data.
class CsvReader {
 public:
  static absl::StatusOr<CsvReader> Open(std::unique_ptr<ByteSource> source,
                                        const CsvOptions& options);

  // Empty if there is none.
  const std::vector<std::string>& header() const { return header_; }
  // Whether the header is a comment that is as wide as the records, and so may be only prose.
  bool header_is_comment() const { return header_is_comment_; }
  // The words of the last comment above the records that has an expected name, less any label such
  // as "format:" and units in brackets. If there is no header, it may be meant as one.
  const std::vector<std::string>& remark() const { return remark_; }
  // The number of fields in a record.
  int width() const { return width_; }
  // Has no fields if the file has no records.
  const CsvLine& first_record() const;
  // The records among the lines that the delimiter was found from.
  std::span<const CsvLine> sample() const { return sample_; }
  bool sample_is_whole_file() const { return sample_is_whole_file_; }
  char delimiter() const { return splitter_.delimiter(); }
  // Says which lines were skipped as a title, if any were.
  const std::vector<std::string>& notes() const { return notes_; }

  // For a header that only the caller can tell from a record. Call it before Next.
  absl::Status TakeFirstRecordAsHeader();

  // Moves to the next record. Returns false at the end.
  absl::StatusOr<bool> Next();
  int64_t line_number() const { return line_.number; }
  int64_t bytes_read() const { return splitter_.bytes_read(); }
  const std::string& field(int position) const { return line_.fields[position]; }
  // Only under `verbatim`.
  Spelling spelling(int position) const { return line_.spellings[position]; }
  // Reads a field of this record that holds `count` values: one, or a list such as "[1, 2, 3]".
  absl::Status ReadField(int position, DType dtype, int64_t count, char* out);
  // Puts the line and the field in front of an error.
  absl::Status AtField(int position, const absl::Status& status) const;

 private:
  // The latest line that gave the number of records.
  struct Count {
    int64_t line = 0;
    int64_t promised = 0;
    int64_t present = 0;
  };

  CsvReader(std::unique_ptr<ByteSource> source, char delimiter, const CsvOptions& options);
  bool CommentCouldBeRecord() const;
  absl::StatusOr<bool> NextUncommented();
  absl::Status CheckCountIsMet() const;
  absl::Status ReadList(absl::string_view text, DType dtype, int64_t count, char* out);

  std::unique_ptr<ByteSource> source_;
  CsvSplitter splitter_;
  NumberParser numbers_;
  std::vector<std::string> header_;
  bool header_is_comment_ = false;
  std::vector<std::string> remark_;
  int width_ = 0;
  std::vector<CsvLine> sample_;
  bool sample_is_whole_file_ = false;
  std::optional<Count> count_;  // Left out for a file without counts.
  std::vector<std::string> notes_;
  CsvLine line_;
};

}  // namespace hashery::formats

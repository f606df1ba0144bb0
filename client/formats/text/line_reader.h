#pragma once

#include <iconv.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/bytes/byte_source.h"

namespace hashery::formats {

inline constexpr size_t kLongestLineBytes = size_t{16} << 20;
inline constexpr absl::string_view kByteOrderMark = "\xef\xbb\xbf";

// The lines of a text file that ends them with LF, CRLF or CR. UTF-16 with a byte order mark comes
// out as UTF-8, and any other bytes as they are.
class LineReader {
 public:
  explicit LineReader(ByteSource& source) : source_(&source) {}

  // Returns false at the end.
  absl::StatusOr<bool> Next(std::string& line);
  // Of the last line read, from 1.
  int64_t line_number() const { return line_number_; }
  // Where the next line starts, or binary data after a header. It is approximate in UTF-16.
  int64_t offset() const;

 private:
  absl::Status Refill();

  ByteSource* source_;
  std::unique_ptr<void, int (*)(iconv_t)> utf16_{nullptr, iconv_close};
  int64_t source_offset_ = 0;
  std::string buffer_;
  size_t buffer_offset_ = 0;
  bool after_return_ = false;
  bool has_crlf_ = false;
  int64_t line_number_ = 0;
};

using Words = std::vector<absl::string_view>;

// The lines that are not blank, split at spaces and tabs.
class WordReader {
 public:
  explicit WordReader(ByteSource& source) : lines_(source) {}

  // Returns false at the end.
  absl::StatusOr<bool> Next();
  // These last until the next line is read, or the reader is moved.
  const Words& words() const { return words_; }
  int64_t line_number() const { return lines_.line_number(); }
  int64_t offset() const { return lines_.offset(); }

  // An error that quotes this line.
  absl::Status Unexpected(absl::string_view expected) const;
  // Fails unless only blank lines are left.
  absl::Status ExpectEnd();

 private:
  LineReader lines_;
  std::string line_;
  Words words_;
};

}  // namespace hashery::formats

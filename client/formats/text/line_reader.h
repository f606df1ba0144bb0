#pragma once

#include <iconv.h>

#include <cstdint>
#include <memory>
#include <string>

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

}  // namespace hashery::formats

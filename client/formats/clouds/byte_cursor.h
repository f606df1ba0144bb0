#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>

#include "client/formats/bytes/byte_source.h"
#include "engine/core/status.h"

namespace hashery::formats {

// Reads part of a source forwards, in pieces of any size, through a small buffer.
class ByteCursor {
 public:
  ByteCursor(ByteSource& source, int64_t begin, int64_t end)
      : source_(&source), offset_(begin), end_(end) {}

  int64_t offset() const { return offset_; }
  int64_t remaining() const { return end_ - offset_; }

  absl::Status Skip(int64_t count) {
    if (count > remaining()) return CutShort();
    offset_ += count;
    return absl::OkStatus();
  }

  absl::Status Read(std::span<char> out) {
    const int64_t start = offset_;
    HASHERY_RETURN_IF_ERROR(Skip(std::ssize(out)));
    if (std::ssize(out) >= kBufferBytes) return source_->ReadAt(start, out);
    if (offset_ > buffer_start_ + std::ssize(buffer_)) {
      buffer_start_ = start;
      HASHERY_ASSIGN_OR_RETURN(buffer_, source_->ReadUpTo(start, kBufferBytes));
    }
    std::copy_n(buffer_.data() + (start - buffer_start_), out.size(), out.data());
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kBufferBytes = 1 << 13;

  absl::Status CutShort() const { return InvalidArgument("cut short at byte ", end_); }

  ByteSource* source_;
  int64_t offset_;
  int64_t end_;
  int64_t buffer_start_ = 0;
  std::string buffer_;
};

}  // namespace hashery::formats

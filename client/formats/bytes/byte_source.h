#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "engine/core/internal/file_descriptor.h"

namespace hashery::formats {

// How much is read or written at a time when bytes are only passed on.
inline constexpr int64_t kCopyBytes = int64_t{1} << 20;

// Bytes of a known size: a file, a member of an archive, or memory.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  virtual int64_t size() const = 0;
  // Fills all of `out`, or fails.
  virtual absl::Status ReadAt(int64_t offset, std::span<char> out) = 0;

  // Up to `limit` bytes, fewer at the end.
  absl::StatusOr<std::string> ReadUpTo(int64_t offset, int64_t limit);
};

// Bytes in memory, which it owns as a std::string or borrows as a span.
template <typename Bytes>
class MemorySource final : public ByteSource {
 public:
  explicit MemorySource(Bytes bytes) : bytes_(std::move(bytes)) {}

  int64_t size() const override { return std::ssize(bytes_); }
  absl::Status ReadAt(int64_t offset, std::span<char> out) override {
    std::copy_n(reinterpret_cast<const char*>(bytes_.data()) + offset, out.size(), out.data());
    return absl::OkStatus();
  }

 private:
  Bytes bytes_;
};

class InputFile final : public ByteSource {
 public:
  // "-" is standard input. It, and any other pipe, is first copied to a file with no name, so that
  // every reader can seek.
  static absl::StatusOr<std::unique_ptr<InputFile>> Open(const std::string& path);

  // The same bytes in a file with no name, in TMPDIR.
  static absl::StatusOr<std::unique_ptr<InputFile>> CopyOf(ByteSource& source);

  // The same file again, whatever has since happened to its name.
  absl::StatusOr<std::unique_ptr<InputFile>> Duplicate() const;

  int descriptor() const { return descriptor_.number(); }
  int64_t size() const override { return size_; }
  absl::Status ReadAt(int64_t offset, std::span<char> out) override;

 private:
  explicit InputFile(int descriptor) : descriptor_(descriptor) {}
  static absl::StatusOr<std::unique_ptr<InputFile>> StartCopy();
  absl::Status ExtendCopy(absl::string_view bytes);
  absl::StatusOr<std::unique_ptr<InputFile>> CopyRest() const;

  FileDescriptor descriptor_;
  int64_t size_ = 0;
};

// How messages refer to a file that is read.
std::string DisplayName(absl::string_view path);

// The error in errno. Its code is never one that stands for a missing session or server.
absl::Status FileError(absl::string_view what);

// A path in TMPDIR, to make temporary files beside.
std::string TemporaryPath();
// The descriptor of a new file beside `path` that has no name, or -1 with errno set.
int CreateUnnamedFile(std::string path);

// Fills all of `out` from a file descriptor.
absl::Status ReadAll(int descriptor, int64_t offset, std::span<char> out);

// Writes all of `bytes` to a file descriptor.
absl::Status WriteAll(int descriptor, absl::string_view bytes);

}  // namespace hashery::formats

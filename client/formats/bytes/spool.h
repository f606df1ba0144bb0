#pragma once

#include <fcntl.h>

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "client/formats/bytes/byte_source.h"
#include "engine/core/status.h"

namespace hashery::formats {

// A file with no name, which is written to its end and then read once. It holds data for a format
// that needs the length first.
class Spool final : public ByteSource {
 public:
  // In the folder of `path`, since TMPDIR is often small or in memory.
  static absl::StatusOr<std::unique_ptr<Spool>> CreateBeside(const std::string& path) {
    auto spool = std::make_unique<Spool>();
    spool->file_ = FileDescriptor(CreateUnnamedFile(path));
    if (!spool->file_.is_open()) return FileError("cannot write it");
    return spool;
  }

  absl::Status Append(std::span<const std::byte> bytes) {
    size_ += std::ssize(bytes);
    return WriteAll(file_.number(), {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }

  // The listener is called with the size of each read. An error from it fails the read.
  void OnRead(std::function<absl::Status(int64_t)> listener) { on_read_ = std::move(listener); }

  int64_t size() const override { return size_; }
  absl::Status ReadAt(int64_t offset, std::span<char> out) override {
    HASHERY_RETURN_IF_ERROR(ReadAll(file_.number(), offset, out));
    // Where the file system allows this, an export never takes twice its size on disk.
    std::ignore = fallocate(file_.number(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
                            std::ssize(out));
    return on_read_ ? on_read_(std::ssize(out)) : absl::OkStatus();
  }

 private:
  FileDescriptor file_;
  int64_t size_ = 0;
  std::function<absl::Status(int64_t)> on_read_;
};

}  // namespace hashery::formats

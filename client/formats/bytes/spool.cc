#include "client/formats/bytes/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include "engine/core/status.h"

namespace hashery::formats {

absl::StatusOr<std::unique_ptr<Spool>> Spool::CreateBeside(const std::string& path) {
  const int descriptor = CreateUnnamedFile(path);
  if (descriptor < 0) return FileError("cannot write it");
  return std::unique_ptr<Spool>(new Spool(descriptor));
}

Spool::~Spool() { close(descriptor_); }

absl::Status Spool::Append(std::span<const std::byte> bytes) {
  size_ += std::ssize(bytes);
  return WriteAll(descriptor_, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

absl::Status Spool::ReadAt(int64_t offset, std::span<char> out) {
  HASHERY_RETURN_IF_ERROR(ReadAll(descriptor_, offset, out));
  // Where the file system allows this, an export never takes twice its size on disk.
  std::ignore =
      fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, std::ssize(out));
  return on_read_ ? on_read_(std::ssize(out)) : absl::OkStatus();
}

}  // namespace hashery::formats

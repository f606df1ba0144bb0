#include "client/formats/bytes/byte_source.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "absl/strings/escaping.h"
#include "engine/core/status.h"

namespace hashery::formats {

absl::StatusOr<std::string> ByteSource::ReadUpTo(int64_t offset, int64_t limit) {
  std::string bytes(std::clamp<int64_t>(size() - offset, 0, limit), '\0');
  HASHERY_RETURN_IF_ERROR(ReadAt(offset, bytes));
  return bytes;
}

absl::StatusOr<std::unique_ptr<InputFile>> InputFile::Open(const std::string& path) {
  const int descriptor = path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return FileError("cannot open it");
  std::unique_ptr<InputFile> file(new InputFile(descriptor));
  struct stat status{};
  if (fstat(descriptor, &status) != 0) return FileError("cannot open it");
  if (S_ISDIR(status.st_mode)) return InvalidArgument("got a folder, expected a file");
  // A script may already have read part of a file that it passes as standard input.
  if (!S_ISREG(status.st_mode) || lseek(descriptor, 0, SEEK_CUR) != 0) return file->CopyRest();
  file->size_ = status.st_size;
  return file;
}

absl::StatusOr<std::unique_ptr<InputFile>> InputFile::StartCopy() {
  const int descriptor = CreateUnnamedFile(TemporaryPath());
  if (descriptor < 0) return FileError("cannot copy it to TMPDIR");
  return std::unique_ptr<InputFile>(new InputFile(descriptor));
}

absl::Status InputFile::ExtendCopy(absl::string_view bytes) {
  size_ += std::ssize(bytes);
  return WithContext(WriteAll(descriptor(), bytes), "its copy in TMPDIR");
}

absl::StatusOr<std::unique_ptr<InputFile>> InputFile::CopyOf(ByteSource& source) {
  HASHERY_ASSIGN_OR_RETURN(auto copy, StartCopy());
  while (copy->size() < source.size()) {
    HASHERY_ASSIGN_OR_RETURN(const std::string bytes, source.ReadUpTo(copy->size(), kCopyBytes));
    HASHERY_RETURN_IF_ERROR(copy->ExtendCopy(bytes));
  }
  return copy;
}

absl::StatusOr<std::unique_ptr<InputFile>> InputFile::CopyRest() const {
  HASHERY_ASSIGN_OR_RETURN(auto copy, StartCopy());
  std::string buffer(size_t{1} << 16, '\0');
  while (const ssize_t count = read(descriptor(), buffer.data(), buffer.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError("cannot read it");
    HASHERY_RETURN_IF_ERROR(copy->ExtendCopy(absl::string_view(buffer.data(), count)));
  }
  return copy;
}

absl::StatusOr<std::unique_ptr<InputFile>> InputFile::Duplicate() const {
  const int descriptor = dup(descriptor_.number());
  if (descriptor < 0) return FileError("cannot open it");
  std::unique_ptr<InputFile> file(new InputFile(descriptor));
  file->size_ = size_;
  return file;
}

absl::Status InputFile::ReadAt(int64_t offset, std::span<char> out) {
  return ReadAll(descriptor(), offset, out);
}

std::string TemporaryPath() {
  const char* folder = std::getenv("TMPDIR");
  return absl::StrCat(folder != nullptr ? folder : "/tmp", "/hashery");
}

int CreateUnnamedFile(std::string path) {
  path += ".XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor >= 0) unlink(path.c_str());
  return descriptor;
}

absl::Status ReadAll(int descriptor, int64_t offset, std::span<char> out) {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError("cannot read it");
    if (count == 0) return InvalidArgument("cut short at byte ", offset);
    offset += count;
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

std::string DisplayName(absl::string_view path) {
  return path == "-" ? "standard input" : absl::Utf8SafeCHexEscape(path);
}

absl::Status FileError(absl::string_view what) {
  return absl::FailedPreconditionError(
      absl::StrCat(what, ": ", std::generic_category().message(errno)));
}

absl::Status WriteAll(int descriptor, absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError("cannot write it");
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

}  // namespace hashery::formats

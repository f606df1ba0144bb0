#include "client/formats/bytes/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <tuple>

#include "client/formats/bytes/byte_source.h"
#include "engine/core/status.h"

namespace hashery::formats {

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(const std::string& path,
                                                               Readers readers) {
  const mode_t allowed = readers == Readers::kOwner ? 0600 : 0666;
  std::string temporary;
  int descriptor = -1;
  if (path == "-") {
    descriptor = dup(STDOUT_FILENO);
    // The shell may have made the file. One that is another user's cannot be changed.
    if (struct stat made{};
        readers == Readers::kOwner && fstat(descriptor, &made) == 0 && S_ISREG(made.st_mode)) {
      std::ignore = fchmod(descriptor, made.st_mode & allowed);
    }
  } else {
    struct stat old{};
    const bool replaces = stat(path.c_str(), &old) == 0;
    if (replaces && !S_ISREG(old.st_mode)) {
      return absl::FailedPreconditionError("cannot write it: it exists, and is not a plain file");
    }
    temporary = absl::StrCat(path, ".", absl::Hex(std::random_device()()));
    // A private file stays private.
    descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                      replaces ? (old.st_mode & allowed) | 0600 : allowed);
  }
  if (descriptor < 0) return FileError("cannot write it");
  return std::unique_ptr<OutputFile>(new OutputFile(path, std::move(temporary), descriptor));
}

OutputFile::~OutputFile() {
  close(descriptor_);
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

absl::Status OutputFile::Write(absl::string_view bytes) const {
  return WriteAll(descriptor_, bytes);
}

absl::Status OutputFile::Commit() {
  if (temporary_path_.empty()) return absl::OkStatus();
  // A library may have put another file at the temporary path.
  const FileDescriptor written(open(temporary_path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!written.is_open() || fsync(written.number()) != 0 ||
      std::rename(temporary_path_.c_str(), path_.c_str()) != 0) {
    return FileError("cannot write it");
  }
  temporary_path_.clear();
  return absl::OkStatus();
}

std::string OutputName(absl::string_view path) {
  return path == "-" ? "standard output" : DisplayName(path);
}

}  // namespace hashery::formats

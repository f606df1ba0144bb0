#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace hashery::formats {

// A file that appears whole or not at all: it is written under a temporary name beside its path,
// and removed unless it is committed. "-" is standard output, which is written as it comes.
class OutputFile {
 public:
  // kUsual leaves it to the umask, and to the mode of a file that is replaced.
  enum class Readers : uint8_t { kUsual, kOwner };

  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path,
                                                            Readers readers = Readers::kUsual);

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  absl::Status Write(absl::string_view bytes) const;
  // For a library that writes by path, in place of Write.
  const std::string& temporary_path() const { return temporary_path_; }
  // Flushes the file to disk, and gives it its name.
  absl::Status Commit();

 private:
  OutputFile(std::string path, std::string temporary_path, int descriptor)
      : path_(std::move(path)),
        temporary_path_(std::move(temporary_path)),
        descriptor_(descriptor) {}

  std::string path_;
  std::string temporary_path_;  // Empty for standard output, and once committed.
  int descriptor_;
};

// How messages refer to a file that is written.
std::string OutputName(absl::string_view path);

}  // namespace hashery::formats

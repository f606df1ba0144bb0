#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/array_reader.h"
#include "client/formats/byte_source.h"

struct zip;

// NumPy's .npz format: a zip archive of .npy files.

namespace hashery::formats {

class NpzArchive {
 public:
  static absl::StatusOr<NpzArchive> Open(const InputFile& file);

  // The arrays' names, less ".npy".
  const std::vector<std::string>& names() const { return names_; }
  // The reader keeps the archive open.
  absl::StatusOr<ArrayReader> OpenArray(int position) const;

 private:
  std::shared_ptr<zip> archive_;
  std::vector<std::string> names_;
};

// Writes to a temporary file and renames it. A bfloat16 array is written as float32.
absl::Status WriteNpz(const std::string& path, const std::vector<ColumnView>& arrays);

}  // namespace hashery::formats

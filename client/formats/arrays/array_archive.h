#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/arrays/array_reader.h"
#include "client/formats/bytes/byte_source.h"

// What .npz and safetensors files have in common: named arrays, and text about them.

namespace hashery::formats {

using Metadata = std::map<std::string, std::string>;

struct ArrayArchive {
  std::vector<std::string> names;
  Metadata metadata;
  // Takes a position in `names`. The reader keeps the file open.
  std::function<absl::StatusOr<ArrayReader>(int)> open_array;
  // For a .npz alone: the .npy file that holds the array.
  std::function<absl::StatusOr<std::unique_ptr<ByteSource>>(int)> open_file;
};

// An array to be written: little-endian and in C order. Its bytes are read once, from the start.
struct ArraySource {
  std::string name;
  TensorType type;
  ByteSource* bytes = nullptr;
};

}  // namespace hashery::formats

#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/array_reader.h"
#include "client/formats/byte_source.h"

// What .npz and safetensors files have in common: named arrays, and text about them.

namespace hashery::formats {

using Metadata = std::map<std::string, std::string>;

struct ArrayArchive {
  std::vector<std::string> names;
  Metadata metadata;
  // Takes a position in `names`. The reader keeps the file open.
  std::function<absl::StatusOr<ArrayReader>(int)> open_array;
};

// An array to be written: little-endian and in C order. Its bytes are read once, from the start.
struct ArraySource {
  std::string name;
  TensorType type;
  ByteSource* bytes = nullptr;
};

}  // namespace hashery::formats

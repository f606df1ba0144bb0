#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/arrays/array_reader.h"
#include "client/formats/bytes/byte_source.h"
#include "client/formats/bytes/output_file.h"

// Reads and writes .npz and safetensors files. Both hold named arrays, and text about them.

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

absl::StatusOr<ArrayArchive> OpenNpz(const InputFile& file);
// NumPy has no bfloat16, so such an array is written as float32, which holds its every bit.
absl::Status WriteNpz(const OutputFile& file, const std::vector<ArraySource>& arrays,
                      const Metadata& metadata);

// The entry for metadata in a safetensors header, which no array can be named.
inline constexpr absl::string_view kSafetensorsMetadataName = "__metadata__";
// Checks that the file has exactly the bytes that its header promises.
absl::StatusOr<ArrayArchive> OpenSafetensors(const InputFile& file);
absl::Status WriteSafetensors(const OutputFile& file, std::vector<ArraySource> arrays,
                              const Metadata& metadata);

}  // namespace hashery::formats

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/formats/arrays/array_reader.h"

// NumPy's .npy format, versions 1 to 3.

namespace hashery::formats {

inline constexpr absl::string_view kNpyMagic = "\x93NUMPY";

// A field of a structured array.
struct NpyField {
  std::string name;
  TensorType type;  // For text, padding and whatever else is no number, its bytes.
  bool is_number = true;
  bool big_endian = false;
};

struct NpyContents {
  std::vector<NpyField> fields;  // Empty for a plain array.
  ArrayReader array;             // If it is structured, a last axis has each record's bytes.
};

// Reads the header, and checks that the source has exactly the bytes that it promises.
absl::StatusOr<NpyContents> OpenAnyNpy(std::unique_ptr<ByteSource> source);
// The same for a plain array.
absl::StatusOr<ArrayReader> OpenNpy(std::unique_ptr<ByteSource> source);

// What comes before an array's bytes. NumPy has no bfloat16.
std::string NpyHeader(const TensorType& type);

}  // namespace hashery::formats

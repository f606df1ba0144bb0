#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/formats/array_reader.h"

// NumPy's .npy format, versions 1 to 3.

namespace hashery::formats {

inline constexpr absl::string_view kNpyMagic = "\x93NUMPY";

// Reads the header, and checks that the source has exactly the bytes that it promises.
absl::StatusOr<ArrayReader> OpenNpy(std::unique_ptr<ByteSource> source);

// What comes before an array's bytes. NumPy has no bfloat16.
std::string NpyHeader(const TensorType& type);

}  // namespace hashery::formats

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/formats/bytes/byte_source.h"
#include "engine/core/dtype.h"

namespace hashery::formats {

inline constexpr absl::string_view kZipMagic = "PK\3\4";

enum class FileFormat : uint8_t {
  kUnsupported,
  kText,
  kNpy,
  kNpz,
  kSafetensors,
  kRaw,
  kParquet,
  kArrow
};

// The last extension, in lower case and with its dot, or nothing.
std::string Extension(absl::string_view path);

// The dtype that an extension such as ".u64" names.
std::optional<DType> RawIntegerType(absl::string_view extension);

// kParquet or kArrow, which only the Python client reads and writes, if the extension is theirs.
std::optional<FileFormat> ColumnarFormat(absl::string_view extension);

// A Python expression that reads a file of one of those formats.
absl::string_view PythonToRead(FileFormat columnar);

// Goes by the extension, and by the first bytes where there is none, as for standard input.
absl::StatusOr<FileFormat> DetectFormat(absl::string_view path, ByteSource& source);

}  // namespace hashery::formats

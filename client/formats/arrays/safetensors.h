#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/arrays/array_archive.h"
#include "client/formats/bytes/output_file.h"

// The safetensors format: the length of a JSON header in 8 bytes, the header, and then the arrays'
// bytes, with no gap between them and nothing after.

namespace hashery::formats {

// The header's entry for metadata, which no array can be named.
inline constexpr absl::string_view kSafetensorsMetadataName = "__metadata__";

// Checks that the file has exactly the bytes that its header promises.
absl::StatusOr<ArrayArchive> OpenSafetensors(const InputFile& file);

absl::Status WriteSafetensors(const OutputFile& file, std::vector<ArraySource> arrays,
                              const Metadata& metadata);

}  // namespace hashery::formats

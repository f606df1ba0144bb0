#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/arrays/array_archive.h"
#include "client/formats/bytes/output_file.h"

// NumPy's .npz format: a zip archive of .npy files. Metadata is "name=value" lines in the archive's
// comment, where numpy.load does not take it for an array.

namespace hashery::formats {

absl::StatusOr<ArrayArchive> OpenNpz(const InputFile& file);

// NumPy has no bfloat16, so such an array is written as float32, which holds its every bit.
absl::Status WriteNpz(const OutputFile& file, const std::vector<ArraySource>& arrays,
                      const Metadata& metadata);

}  // namespace hashery::formats

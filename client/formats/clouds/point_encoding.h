#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "client/formats/arrays/array_archive.h"
#include "client/formats/bytes/output_file.h"
#include "client/formats/clouds/bounds.h"

// Writes PLY and PCD in the forms that Open3D and PCL read.

namespace hashery::formats {

struct CloudToWrite {
  std::vector<ArraySource> arrays;  // The positions, [n, 3], and then each column.
  Bounds bounds;
  // The positions in `arrays` of red, green and blue, or none.
  std::vector<size_t> colors;
  double color_max = 255;  // The value in those that stands for full brightness.
};

// The names that an array's values get in a file: its own, or name_0, name_1 and so on.
std::vector<std::string> ValueNames(const std::string& name, const TensorType& entry);

absl::Status WritePly(const OutputFile& file, const CloudToWrite& cloud);
absl::Status WritePcd(const OutputFile& file, const CloudToWrite& cloud);

}  // namespace hashery::formats

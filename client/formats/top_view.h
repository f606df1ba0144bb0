#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/formats/bytes/output_file.h"
#include "client/formats/picture/height_map.h"
#include "engine/core/tensor.h"

namespace hashery::formats {

struct TopViewOptions {
  // The side of the square that a point covers, such as a voxel's size. Zero is a dot.
  double point_size = 0;
};

// A PNG of points from above, x to the right and y up, coloured by height, with a scale bar and a
// legend. It takes points in chunks and needs no bounds ahead: its memory is fixed, and its scale
// follows the points. The file appears at Finish, whole, or not at all.
class TopViewWriter {
 public:
  // Every error, here and later, starts with the file's name.
  static absl::StatusOr<std::unique_ptr<TopViewWriter>> Create(const std::string& path,
                                                               const TopViewOptions& options = {});

  // `points` is float32 or float64 [n, k], the position first. Those not finite are left out.
  absl::Status Append(const TensorView& points);
  absl::Status Finish();

 private:
  TopViewWriter() = default;

  std::string name_;
  TopViewOptions options_;
  std::unique_ptr<OutputFile> file_;  // Null once finished.
  HeightMap map_;
};

}  // namespace hashery::formats

#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/formats/bytes/output_file.h"
#include "client/formats/picture/height_map.h"
#include "engine/core/tensor.h"

namespace hashery::formats {

// A value is shown on a ramp, as a height is. Each label has a colour of its own.
enum class ColorBy : uint8_t { kHeight, kValue, kLabel };

struct TopViewOptions {
  // The side of the square that a point covers, such as a voxel's size. Zero is a dot.
  double point_size = 0;
  ColorBy color_by = ColorBy::kHeight;
};

// A PNG of points from above, x to the right and y up, with coordinates, a scale bar and a
// legend. It takes points in chunks and needs no bounds ahead: its memory is fixed, and its scale
// follows the points. The file appears at Finish, whole, or not at all.
class TopViewWriter {
 public:
  // Every error, here and later, starts with the file's name.
  static absl::StatusOr<std::unique_ptr<TopViewWriter>> Create(const std::string& path,
                                                               const TopViewOptions& options = {});

  // `points` is float32 or float64 [n, k], the position first. Those not finite are left out.
  // Unless the colours go by height, `values` has a number for each.
  absl::Status Append(const TensorView& points, const TensorView* values = nullptr);
  absl::Status Finish();

 private:
  TopViewWriter() = default;

  std::string name_;
  TopViewOptions options_;
  std::unique_ptr<OutputFile> file_;  // Null once finished.
  HeightMap map_;
};

}  // namespace hashery::formats

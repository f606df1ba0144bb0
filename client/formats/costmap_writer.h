#pragma once

#include <array>
#include <string>

#include "absl/status/status.h"
#include "engine/core/tensor.h"

namespace hashery::formats {

// Writes a costmap's int8[h, w] cells, by the path's extension. A .png or a .pgm is a picture with
// a pixel for each cell and y going up: black if it is occupied, white if free, and grey if
// unknown. A .yaml or a .yml is what ROS's map_server reads, and gets a .pgm of the same name
// beside it. Each file appears whole or not at all.
absl::Status WriteCostmap(const std::string& path, const TensorView& cells,
                          const std::array<double, 2>& origin, double resolution);

}  // namespace hashery::formats

#include "client/formats/clouds/bounds.h"

#include <algorithm>
#include <cmath>

#include "client/formats/bytes/unaligned.h"

namespace hashery::formats {

void Bounds::Add(const Position& point) {
  if (!std::isfinite(point[0]) || !std::isfinite(point[1]) || !std::isfinite(point[2])) return;
  for (int axis = 0; axis < 3; ++axis) {
    min[axis] = std::min(min[axis], point[axis]);
    max[axis] = std::max(max[axis], point[axis]);
  }
}

void Bounds::Add(const TensorView& points) {
  for (int64_t i = 0; i < points.length(); ++i) Add(PositionAt(points, i));
}

Position PositionAt(const TensorView& points, int64_t index) {
  const int64_t width = points.type.shape[1];
  Position position{};
  for (int64_t axis = 0; axis < std::min<int64_t>(width, 3); ++axis) {
    const int64_t value = index * width + axis;
    position[axis] = points.type.dtype == DType::kFloat32
                         ? Load<float>(&points.data[value * sizeof(float)])
                         : Load<double>(&points.data[value * sizeof(double)]);
  }
  return position;
}

}  // namespace hashery::formats

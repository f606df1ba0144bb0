#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "client/formats/bytes/unaligned.h"
#include "engine/core/grid_spec.h"
#include "engine/core/tensor.h"

namespace hashery::formats {

// The first three values of one of `points`, with zero for those that it lacks.
inline Position PositionAt(const TensorView& points, int64_t index) {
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

// The bounding box of the finite points seen so far.
struct Bounds {
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  Position min{kInfinity, kInfinity, kInfinity};
  Position max{-kInfinity, -kInfinity, -kInfinity};

  bool empty() const { return min[0] > max[0]; }

  void Add(const Position& point) {
    if (!std::isfinite(point[0]) || !std::isfinite(point[1]) || !std::isfinite(point[2])) return;
    for (int axis = 0; axis < 3; ++axis) {
      min[axis] = std::min(min[axis], point[axis]);
      max[axis] = std::max(max[axis], point[axis]);
    }
  }

  // `points` is float32 or float64 [n, k], the position first.
  void Add(const TensorView& points) {
    for (int64_t i = 0; i < points.length(); ++i) Add(PositionAt(points, i));
  }
};

}  // namespace hashery::formats

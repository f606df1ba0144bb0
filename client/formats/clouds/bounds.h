#pragma once

#include <limits>

#include "engine/core/grid_spec.h"
#include "engine/core/tensor.h"

namespace hashery::formats {

// The bounding box of the finite points seen so far.
struct Bounds {
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  Position min{kInfinity, kInfinity, kInfinity};
  Position max{-kInfinity, -kInfinity, -kInfinity};

  bool empty() const { return min[0] > max[0]; }
  void Add(const Position& point);
  // `points` is float32 or float64 [n, k], the position first.
  void Add(const TensorView& points);
};

// The first three values of one of `points`, with zero for those that it lacks.
Position PositionAt(const TensorView& points, int64_t index);

}  // namespace hashery::formats

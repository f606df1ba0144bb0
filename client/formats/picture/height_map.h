#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "client/formats/clouds/bounds.h"

namespace hashery::formats {

// The highest point over each cell of a square of fixed size. A cell's side is the least power of
// two at which the points so far fit, and cells wrap around the square, so it never has to move.
// The result does not depend on the order of the points.
class HeightMap {
 public:
  static constexpr float kNoHeight = -std::numeric_limits<float>::infinity();

  // `points` is float32 or float64 [n, k], the position first.
  void Add(const TensorView& points);

  const Bounds& bounds() const { return bounds_; }
  int64_t count() const { return count_; }
  // Gives the x and y of each occupied cell's centre, and its height.
  void ForEach(const std::function<void(double, double, float)>& visit) const;

 private:
  static constexpr int64_t kSide = 4096;

  void Grow(const Bounds& wider);
  int64_t Cell(double coordinate) const;
  static int64_t Slot(int64_t column, int64_t row) {
    return (row & (kSide - 1)) * kSide + (column & (kSide - 1));
  }

  Bounds bounds_;
  int64_t count_ = 0;
  double cell_size_ = 0x1p-40;
  std::vector<float> heights_;
};

}  // namespace hashery::formats

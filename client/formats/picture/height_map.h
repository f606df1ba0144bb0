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

  // A point's height, and the value that it is coloured by. Of equally high points, the one with
  // the higher value is on top.
  struct Sample {
    float height = kNoHeight;
    double value = -std::numeric_limits<double>::infinity();  // For none.

    bool operator<(const Sample& other) const {
      return height < other.height || (height == other.height && value < other.value);
    }
  };

  // `points` is float32 or float64 [n, k], the position first. `values` is [n], or always null, and
  // then a point's value is its height.
  void Add(const TensorView& points, const TensorView* values = nullptr);

  const Bounds& bounds() const { return bounds_; }
  int64_t count() const { return count_; }
  // Gives the x and y of each occupied cell's centre, and its highest point.
  void ForEach(const std::function<void(double, double, const Sample&)>& visit) const;

 private:
  static constexpr int64_t kSide = 4096;

  void Grow(const Bounds& wider, bool has_values);
  Sample At(int64_t slot) const {
    return {heights_[slot], values_.empty() ? heights_[slot] : values_[slot]};
  }
  void Raise(double x, double y, const Sample& sample);
  int64_t Cell(double coordinate) const;
  static int64_t Slot(int64_t column, int64_t row) {
    return (row & (kSide - 1)) * kSide + (column & (kSide - 1));
  }

  Bounds bounds_;
  int64_t count_ = 0;
  double cell_size_ = 0x1p-40;
  std::vector<float> heights_;
  std::vector<double> values_;
};

}  // namespace hashery::formats

#include "client/formats/picture/height_map.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "client/formats/arrays/values.h"

namespace hashery::formats {
namespace {

// False for NaN too. Beyond this, sizes and differences could overflow a float.
bool IsDrawable(const Position& point) {
  return std::ranges::all_of(point, [](double value) { return std::abs(value) < 1e30; });
}

}  // namespace

void HeightMap::Add(const TensorView& points, const TensorView* values) {
  Bounds wider = bounds_;
  for (int64_t i = 0; i < points.length(); ++i) {
    if (const Position point = PositionAt(points, i); IsDrawable(point)) wider.Add(point);
  }
  if (wider.empty()) return;
  Grow(wider, values != nullptr);
  for (int64_t i = 0; i < points.length(); ++i) {
    const Position point = PositionAt(points, i);
    if (!IsDrawable(point)) continue;
    Sample sample{static_cast<float>(point[2])};
    if (values != nullptr) {
      const DType dtype = values->type.dtype;
      const double value =
          LoadNumber(dtype, reinterpret_cast<const char*>(&values->data[i * ByteWidth(dtype)]));
      if (std::abs(value) < 1e300) sample.value = value;
    }
    Raise(point[0], point[1], sample);
    ++count_;
  }
}

void HeightMap::Raise(double x, double y, const Sample& sample) {
  const int64_t slot = Slot(Cell(x), Cell(y));
  if (!(At(slot) < sample)) return;
  heights_[slot] = sample.height;
  if (!values_.empty()) values_[slot] = sample.value;
}

void HeightMap::Grow(const Bounds& wider, bool has_values) {
  double size = cell_size_;
  for (int axis = 0; axis < 2; ++axis) {
    const double low = wider.min[axis], high = wider.max[axis];
    while (std::max(-low, high) / size > 0x1p50 ||
           std::floor(high / size) - std::floor(low / size) >= kSide) {
      size *= 2;
    }
  }
  if (heights_.empty() || size != cell_size_) {
    HeightMap coarser;
    coarser.cell_size_ = size;
    coarser.heights_.assign(kSide * kSide, kNoHeight);
    if (has_values) coarser.values_.resize(kSide * kSide);
    ForEach([&coarser](double x, double y, const Sample& sample) { coarser.Raise(x, y, sample); });
    cell_size_ = size;
    heights_ = std::move(coarser.heights_);
    values_ = std::move(coarser.values_);
  }
  bounds_ = wider;
}

int64_t HeightMap::Cell(double coordinate) const {
  return static_cast<int64_t>(std::floor(coordinate / cell_size_));
}

void HeightMap::ForEach(const std::function<void(double, double, const Sample&)>& visit) const {
  if (bounds_.empty()) return;
  const auto centre = [&](int64_t cell) { return (static_cast<double>(cell) + 0.5) * cell_size_; };
  const int64_t first_column = Cell(bounds_.min[0]), last_column = Cell(bounds_.max[0]);
  for (int64_t row = Cell(bounds_.min[1]); row <= Cell(bounds_.max[1]); ++row) {
    for (int64_t column = first_column; column <= last_column; ++column) {
      const Sample sample = At(Slot(column, row));
      if (sample.height != kNoHeight) visit(centre(column), centre(row), sample);
    }
  }
}

}  // namespace hashery::formats

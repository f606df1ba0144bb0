#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "engine/core/grid_spec.h"
#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/limits.h"
#include "engine/device/atomics.h"
#include "engine/index/row_views.h"

// What steps see of a grid. A voxel is a row of a table, keyed by its cell. Its state starts as
// zeros. All of it but means and latest values is integers that any order of points brings to the
// same value. docs/storage-format.md freezes the layout.
namespace hashery::grid_steps {

using Cell = std::array<int32_t, 3>;

struct Voxel {
  // The bits of `carries` that each axis has.
  static constexpr int kCarryBits = 21;

  uint64_t count;
  // The sums of the points' offsets in the cell, in units of 2^-32 of its edge.
  std::array<uint64_t, 3> offset_sums;
  // How often each sum has wrapped, which takes 2^32 points.
  uint64_t carries;
  uint64_t time;  // As OrderedBits.
};

// A minimum or a maximum is kept as a number that only rises. It starts at 0, which reads as NaN.
HASHERY_HOST_DEVICE uint64_t EncodeExtreme(double x, FeatureRule rule) {
  return OrderedBits(rule == FeatureRule::kMin ? -x : x);
}

HASHERY_HOST_DEVICE double Distance(const Position& a, const Position& b) {
  const Position d = {a[0] - b[0], a[1] - b[1], a[2] - b[2]};
  return std::sqrt(d[0] * d[0] + d[1] * d[1] + d[2] * d[2]);
}

HASHERY_HOST_DEVICE bool IsFinite(const Position& p) {
  return std::isfinite(p[0]) && std::isfinite(p[1]) && std::isfinite(p[2]);
}

// float32 or float64 points in device memory.
struct AnyPoints {
  const void* data;
  bool is_float64;
  int64_t count;
  int64_t columns;

  HASHERY_HOST_DEVICE double At(int64_t i, int64_t column) const {
    const int64_t at = i * columns + column;
    return is_float64 ? static_cast<const double*>(data)[at] : static_cast<const float*>(data)[at];
  }
  HASHERY_HOST_DEVICE Position PositionOf(int64_t i) const {
    return {At(i, 0), At(i, 1), At(i, 2)};
  }
  // Among the first `features` columns after the position.
  HASHERY_HOST_DEVICE uint32_t NonFiniteValues(int64_t i, int features) const {
    uint32_t found = 0;
    for (int feature = 0; feature < features; ++feature) {
      found += std::isfinite(At(i, 3 + feature)) ? 0 : 1;
    }
    return found;
  }
};

// A flag for each axis, raised if a point is where float32 values are further apart than a voxel.
using CoarseAxes = std::array<uint32_t, 3>;

HASHERY_HOST_DEVICE void FlagCoarseAxes(const Position& p, const Position& limits,
                                        CoarseAxes& coarse) {
  for (int axis = 0; axis < 3; ++axis) {
    if (std::abs(p[axis]) >= limits[axis]) AtomicStore(&coarse[axis], 1U);
  }
}

struct Geometry {
  Position origin;
  Position voxel_size;

  // In cells from the origin.
  HASHERY_HOST_DEVICE double Scale(const Position& p, int axis) const {
    return (p[axis] - origin[axis]) / voxel_size[axis];
  }

  // False if the position has no cell. Offsets round to the nearest, and stay inside the cell.
  HASHERY_HOST_DEVICE bool Locate(const Position& p, Cell& cell,
                                  std::array<uint32_t, 3>& offsets) const {
    for (int axis = 0; axis < 3; ++axis) {
      const double scaled = Scale(p, axis);
      if (!(scaled >= -0x1p31 && scaled < 0x1p31)) return false;
      const auto towards_zero = static_cast<int32_t>(scaled);
      cell[axis] = towards_zero - (scaled < towards_zero ? 1 : 0);
      const auto offset = (static_cast<int64_t>((scaled - cell[axis]) * 0x1p33) + 1) / 2;
      offsets[axis] = static_cast<uint32_t>(offset - (offset >> 32));
    }
    return true;
  }
};

struct GridView {
  Geometry geometry;
  StoredKeys stored;
  Voxel* voxels;
  uint64_t* features;
  int feature_count;
  std::array<FeatureRule, kMaxFeatures> rules;
  // A second word for each mean, the number of values left out, and for each latest value, its
  // time.
  uint64_t* extras;
  int extra_count;
  std::array<uint8_t, kMaxFeatures> extra_of_feature;

  HASHERY_HOST_DEVICE uint64_t& ExtraOf(int64_t row, int feature) const {
    return extras[row * extra_count + extra_of_feature[feature]];
  }

  HASHERY_HOST_DEVICE const Cell& CellOf(int64_t row) const {
    return reinterpret_cast<const Cell*>(stored.keys.data())[row];
  }

  HASHERY_HOST_DEVICE Position CentroidOf(int64_t row) const {
    const Voxel& voxel = voxels[row];
    Position centroid;
    for (int axis = 0; axis < 3; ++axis) {
      const uint64_t carries =
          voxel.carries >> (axis * Voxel::kCarryBits) & ((uint64_t{1} << Voxel::kCarryBits) - 1);
      const double sum =
          static_cast<double>(carries) * 0x1p64 + static_cast<double>(voxel.offset_sums[axis]);
      const double scaled = CellOf(row)[axis] + sum / static_cast<double>(voxel.count) * 0x1p-32;
      centroid[axis] = geometry.origin[axis] + scaled * geometry.voxel_size[axis];
    }
    return centroid;
  }

  HASHERY_HOST_DEVICE double FeatureOf(int64_t row, int feature) const {
    const uint64_t bits = features[row * feature_count + feature];
    const FeatureRule rule = rules[feature];
    if (rule == FeatureRule::kLatest) return BitCast<double>(bits);
    if (rule == FeatureRule::kMean) {
      const uint64_t values = voxels[row].count - ExtraOf(row, feature);
      return WithOneNan(BitCast<double>(bits) / static_cast<double>(values));
    }
    const double extreme = FromOrderedBits(bits);
    return WithOneNan(rule == FeatureRule::kMin ? -extreme : extreme);
  }
};

}  // namespace hashery::grid_steps

#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "engine/index/row_views.h"
#include "engine/voxel/voxel_state.h"

// What steps see of a grid. A voxel is a row of a table, keyed by its cell.
namespace hashery::grid_steps {

using Cell = std::array<int32_t, 3>;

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

  HASHERY_HOST_DEVICE double shortest_edge() const {
    return std::min(voxel_size[0], std::min(voxel_size[1], voxel_size[2]));
  }
  HASHERY_HOST_DEVICE double longest_edge() const {
    return std::max(voxel_size[0], std::max(voxel_size[1], voxel_size[2]));
  }

  // In cells from the origin.
  HASHERY_HOST_DEVICE double Scale(const Position& p, int axis) const {
    return (p[axis] - origin[axis]) / voxel_size[axis];
  }

  // False if the position has no cell. Offsets round to the nearest, and stay inside the cell.
  HASHERY_HOST_DEVICE bool Locate(const Position& p, Cell& cell, Offsets& offsets) const {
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

  HASHERY_HOST_DEVICE Position CentroidOf(const Cell& cell, const Voxel& voxel) const {
    Position centroid;
    for (int axis = 0; axis < 3; ++axis) {
      centroid[axis] = origin[axis] + (cell[axis] + voxel.MeanOffset(axis)) * voxel_size[axis];
    }
    return centroid;
  }
};

struct GridView {
  Geometry geometry;
  StoredKeys stored;
  StateLayout layout;
  VoxelState first;  // Of row 0.

  HASHERY_HOST_DEVICE const Cell& CellOf(int64_t row) const {
    return reinterpret_cast<const Cell*>(stored.keys.data())[row];
  }
  HASHERY_HOST_DEVICE Voxel& VoxelOf(int64_t row) const { return first.voxel[row]; }
  HASHERY_HOST_DEVICE VoxelState StateOf(int64_t row) const {
    return {first.voxel + row, first.features + row * layout.feature_count,
            first.extras + row * layout.extra_count,
            first.moments == nullptr ? nullptr : first.moments + row,
            first.tallies + row * 2 * layout.tally_words};
  }
  HASHERY_HOST_DEVICE Position CentroidOf(int64_t row) const {
    return geometry.CentroidOf(CellOf(row), VoxelOf(row));
  }
};

}  // namespace hashery::grid_steps

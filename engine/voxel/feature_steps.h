#pragma once

#include <cmath>
#include <cstdint>

#include "engine/device/tile.h"
#include "engine/voxel/lattice.h"

namespace hashery::voxel_steps {

// Over the voxels, with a thread for each column of the points.
template <typename Real>
struct GatherFeatures {
  Points<Real> points;
  const int64_t* point_indices;
  const int64_t* point_row_splits;
  int64_t max_points;
  int32_t* counts;
  Real* dense;           // May be null.
  Real* means;           // May be null.
  int64_t padded_slots;  // A voxel's slots from here on must be zeros already.
  // A copy to make on the way, of `coord_count` numbers for each voxel.
  const int32_t* coords;
  int32_t* coords_copy;  // May be null.
  int coord_count;

  HASHERY_HOST_DEVICE void operator()(int64_t voxel, const Tile& tile) const {
    const int64_t* indices = point_indices + point_row_splits[voxel];
    const int64_t count = point_row_splits[voxel + 1] - point_row_splits[voxel];
    const int64_t columns = points.columns;
    if (tile.thread == 0) counts[voxel] = static_cast<int32_t>(count);
    for (int64_t slot = 0; dense != nullptr && slot < count; ++slot) {
      const Real* from = points.data + indices[slot] * columns;
      Real* to = dense + (voxel * max_points + slot) * columns;
      for (int64_t column = tile.thread; column < columns; column += tile.size)
        to[column] = from[column];
    }
    for (int64_t at = count * columns + tile.thread; at < padded_slots * columns; at += tile.size) {
      dense[voxel * max_points * columns + at] = 0;
    }
    for (int k = tile.thread; coords_copy != nullptr && k < coord_count; k += tile.size) {
      coords_copy[voxel * coord_count + k] = coords[voxel * coord_count + k];
    }
    for (int64_t column = tile.thread; means != nullptr && column < columns; column += tile.size) {
      const auto value = [&](int64_t slot) -> double { return points.At(indices[slot], column); };
      double sum = AddInOrder(0, 0, count, value);
      int64_t added = count;
      // As in a grid, a NaN or an infinity is left out. Most voxels have none, and skip this pass.
      if (!std::isfinite(sum)) {
        sum = 0;
        for (int64_t slot = 0; slot < count; ++slot) {
          if (std::isfinite(value(slot))) {
            sum += value(slot);
          } else {
            --added;
          }
        }
      }
      means[voxel * columns + column] =
          WithOneNan(static_cast<Real>(sum / static_cast<double>(added)));
    }
  }
};

// Copies a part of a batch's result, and takes `base` off the first of every `stride` numbers, so
// that they count from the part's own start. A -1 stays.
template <typename Number>
struct CopyRebased {
  Number* to;
  const Number* from;
  int64_t stride;
  Number base;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    to[i] = from[i] - (i % stride == 0 && from[i] >= 0 ? base : 0);
  }
};

}  // namespace hashery::voxel_steps

#pragma once

// Voxelizing is a stable sort of the points by a label, and scans over the sorted labels:
//
//   label = batch item * cells + cell, with x fastest     for a point in range
//           batch * cells                                 for one out of range
//           batch * cells + 1                             for one that is not finite
//
// A voxel is a run of equal labels, with its points in their original order. Memory follows the
// points, not the volume, and no count visits the host before the end.

#include <array>
#include <cstdint>

#include "engine/voxel/lattice.h"

namespace hashery::voxel_steps {

// Positions are in sorted order.
struct Summary {
  int64_t first_out_of_range;
  int64_t first_non_finite;
  int64_t voxels;
  int64_t kept_points;
  int64_t cut_voxels;
  uint64_t points_in_cut_voxels;
};

template <typename Real, typename Label>
struct LabelPoints {
  Points<Real> points;
  Lattice<Real> lattice;
  const int64_t* row_splits;  // Not read for a batch of one.
  int64_t batch;
  Label* labels;
  uint32_t* indices;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    labels[i] = LabelOf(i);
    indices[i] = static_cast<uint32_t>(i);
  }

  HASHERY_HOST_DEVICE Label LabelOf(int64_t i) const {
    auto label = static_cast<Label>(ItemOf(i));
    for (int number = lattice.dims - 1; number >= 0; --number) {
      const auto& axis = lattice.axes[number];
      const Real x = points.At(i, number);
      if (!axis.Contains(x)) {
        return static_cast<Label>(batch * lattice.cells) +
               (points.IsFinite(i, lattice.dims) ? 0 : 1);
      }
      label = label * axis.cells + axis.CellOf(x);
    }
    return label;
  }

  HASHERY_HOST_DEVICE int64_t ItemOf(int64_t i) const {
    int64_t low = 0;
    for (int64_t high = batch; high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      (row_splits[middle] <= i ? low : high) = middle;
    }
    return low;
  }
};

// The scans also visit position `count`, one past the end, which closes whatever is open.
template <typename Label>
struct SortedLabels {
  const Label* labels;
  int64_t count;
  Label cells;
  Label out_of_range;
  int64_t batch;

  HASHERY_HOST_DEVICE Label At(int64_t i) const { return i < count ? labels[i] : out_of_range + 2; }
  HASHERY_HOST_DEVICE bool InRange(int64_t i) const { return At(i) < out_of_range; }
  HASHERY_HOST_DEVICE bool StartsRun(int64_t i) const { return i == 0 || At(i - 1) != At(i); }
  // -1 before the first point, and `batch` after the last that is in range.
  HASHERY_HOST_DEVICE int64_t ItemAt(int64_t i) const {
    if (i < 0) return -1;
    if (!InRange(i)) return batch;
    return batch == 1 ? 0 : static_cast<int64_t>(labels[i] / cells);
  }

  // Records `voxel` for each item that starts at position i, empty ones included.
  template <typename Split>
  HASHERY_HOST_DEVICE void MarkItemStarts(int64_t i, Split* splits, Split voxel) const {
    for (int64_t item = ItemAt(i - 1) + 1, last = ItemAt(i); item <= last; ++item) {
      splits[item] = voxel;
    }
  }
};

// Numbers the voxels before max_voxels applies, so that each can tell its rank in its item.
template <typename Label>
struct RankVoxels {
  SortedLabels<Label> sorted;
  uint32_t* voxel_at;
  uint32_t* first_voxel_of_item;
  Summary* summary;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    return sorted.InRange(i) && sorted.StartsRun(i) ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    voxel_at[i] = static_cast<uint32_t>(before + own - 1);
    if (sorted.StartsRun(i)) {
      sorted.MarkItemStarts(i, first_voxel_of_item, static_cast<uint32_t>(before));
    }
    if (i == 0) summary->points_in_cut_voxels = 0;
  }
};

// Counts kept voxels in the upper half of the sum and kept points in the lower.
template <typename Label>
struct WriteVoxels {
  SortedLabels<Label> sorted;
  const uint32_t* indices;
  int dims;
  std::array<uint32_t, kMaxVoxelDims> cells;
  int64_t max_points;
  int64_t max_voxels;
  const uint32_t* voxel_at;  // Null if max_voxels cannot cut anything.
  const uint32_t* first_voxel_of_item;
  int32_t* voxel_coords;
  int64_t* point_indices;
  int64_t* point_row_splits;
  int64_t* batch_splits;
  Summary* summary;

  HASHERY_HOST_DEVICE bool IsCut(int64_t i) const {
    return voxel_at != nullptr && i >= 0 && sorted.InRange(i) &&
           voxel_at[i] - first_voxel_of_item[sorted.ItemAt(i)] >= max_voxels;
  }

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    if (!sorted.InRange(i) || IsCut(i)) return 0;
    const bool kept = i < max_points || sorted.At(i - max_points) != sorted.At(i);
    return (sorted.StartsRun(i) ? uint64_t{1} << 32 : 0) + (kept ? 1 : 0);
  }

  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    const auto voxel = static_cast<int64_t>(before >> 32);
    const auto point = static_cast<int64_t>(before & 0xffffffff);
    if (own != 0) point_indices[point] = indices[i];
    if (!sorted.StartsRun(i)) return;

    if (own != 0) {
      point_row_splits[voxel] = point;
      Label label = sorted.At(i);
      for (int axis = 0; axis < dims; ++axis) {
        voxel_coords[voxel * dims + axis] = static_cast<int32_t>(label % cells[axis]);
        label /= cells[axis];
      }
    }
    sorted.MarkItemStarts(i, batch_splits, voxel);
    // Each stretch of cut points subtracts its start and adds its end.
    if (const bool cut = IsCut(i); cut != IsCut(i - 1)) {
      AtomicAdd(&summary->points_in_cut_voxels, static_cast<uint64_t>(cut ? -i : i));
    }
    if (!sorted.InRange(i)) Summarize(i, voxel, point);
  }

  // Position i starts a run past the points in range.
  HASHERY_HOST_DEVICE void Summarize(int64_t i, int64_t voxels, int64_t kept_points) const {
    if (sorted.At(i) > sorted.out_of_range && (i == 0 || sorted.At(i - 1) <= sorted.out_of_range)) {
      summary->first_non_finite = i;
    }
    if (i > 0 && !sorted.InRange(i - 1)) return;
    point_row_splits[voxels] = kept_points;
    summary->first_out_of_range = i;
    summary->voxels = voxels;
    summary->kept_points = kept_points;
    summary->cut_voxels = voxel_at == nullptr ? 0 : first_voxel_of_item[sorted.batch] - voxels;
    if (voxel_at == nullptr) summary->points_in_cut_voxels = 0;
  }
};

}  // namespace hashery::voxel_steps

#pragma once

#include <cstdint>

#include "engine/voxel/lattice.h"

// Voxelizing starts with a stable sort of the points by a label: the batch item in its high bits,
// and below that
//
//   the cell, with x fastest     for a point in range
//   cells                        for one out of range
//   cells + 1                    for one that is not finite
//
// A voxel is then a run of equal labels, with its points in their original order. Each convention
// has its own steps from there. Memory follows the points, not the volume.
namespace hashery::voxel_steps {

using Label = uint64_t;

struct LabelLayout {
  Label cells;
  int item_shift;
  int64_t batch;

  // One item may leave no bit to shift by.
  HASHERY_HOST_DEVICE Label FirstOf(int64_t item) const {
    return batch == 1 ? 0 : static_cast<Label>(item) << item_shift;
  }
  HASHERY_HOST_DEVICE int64_t ItemOf(Label label) const {
    return batch == 1 ? 0 : static_cast<int64_t>(label >> item_shift);
  }
  HASHERY_HOST_DEVICE Label CellOf(Label label) const { return label - FirstOf(ItemOf(label)); }
};

// Labels with their points' indices. Where both fit in a word they share it, and a sort moves less.
struct LabelList {
  Label* words;
  uint32_t* indices;  // Null if they are the words' low bits.
  int index_bits;     // Otherwise 0.

  HASHERY_HOST_DEVICE void Set(int64_t i, Label label, int64_t index) const {
    words[i] = indices == nullptr ? label << index_bits | static_cast<Label>(index) : label;
    if (indices != nullptr) indices[i] = static_cast<uint32_t>(index);
  }
};

template <typename Real>
struct LabelPoints {
  Points<Real> points;
  Lattice<Real> lattice;
  LabelLayout layout;
  const int64_t* row_splits;  // Not read for a batch of one.
  LabelList list;
  uint64_t share_of_point = UINT64_MAX / (points.count + 1);

  HASHERY_HOST_DEVICE void operator()(int64_t i) const { list.Set(i, LabelOf(i), i); }

  HASHERY_HOST_DEVICE Label LabelOf(int64_t i) const {
    const Label cell = lattice.dims == 3 ? CellInSpace(i) : CellOf(i);
    return layout.FirstOf(layout.batch == 1 ? 0 : ItemOf(i)) + cell;
  }

  // Items are mostly of about one length, which makes a good guess.
  HASHERY_HOST_DEVICE int64_t ItemOf(int64_t i) const {
    const auto guess = static_cast<int64_t>(ScaleToRange(i * share_of_point, layout.batch));
    if (row_splits[guess] <= i && i < row_splits[guess + 1]) return guess;
    return CountBelow(row_splits, layout.batch, i + 1) - 1;
  }

  HASHERY_HOST_DEVICE Label CellOf(int64_t i) const {
    Label label = 0;
    for (int number = lattice.dims - 1; number >= 0; --number) {
      const auto& axis = lattice.axes[number];
      const int32_t cell = axis.CellOf(points.At(i, number), lattice.convention);
      if (cell < 0) return layout.cells + (points.IsFinite(i, lattice.dims) ? 0 : 1);
      label = label * axis.cells + cell;
    }
    return label;
  }

  // The same for the usual three axes, with all three reads under way at once.
  HASHERY_HOST_DEVICE Label CellInSpace(int64_t i) const {
    const std::array p = {points.At(i, 0), points.At(i, 1), points.At(i, 2)};
    const auto& axes = lattice.axes;
    const int32_t x = axes[0].CellOf(p[0], lattice.convention);
    const int32_t y = x < 0 ? -1 : axes[1].CellOf(p[1], lattice.convention);
    const int32_t z = y < 0 ? -1 : axes[2].CellOf(p[2], lattice.convention);
    if (z >= 0) return (static_cast<Label>(z) * axes[1].cells + y) * axes[0].cells + x;
    return layout.cells +
           (std::isfinite(p[0]) && std::isfinite(p[1]) && std::isfinite(p[2]) ? 0 : 1);
  }
};

// Leaves the points that are out of range out of the sort. Their number follows from the others'.
template <typename Real>
struct LabelPointsInRange {
  struct Labelled {
    Label label;
    bool stays;

    HASHERY_HOST_DEVICE explicit operator uint64_t() const { return stays ? 1 : 0; }
  };

  LabelPoints<Real> all;

  HASHERY_HOST_DEVICE Labelled Count(int64_t i) const {
    const Label label = all.LabelOf(i);
    return {label, all.layout.CellOf(label) != all.layout.cells};
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, const Labelled& own) const {
    if (own.stays) all.list.Set(static_cast<int64_t>(before), own.label, i);
  }
};

// The result of the sort. A position is an index into it.
struct SortedPoints {
  LabelLayout layout;
  LabelList list;
  int64_t count;

  HASHERY_HOST_DEVICE Label LabelAt(int64_t i) const { return list.words[i] >> list.index_bits; }
  HASHERY_HOST_DEVICE uint32_t IndexAt(int64_t i) const {
    if (list.indices != nullptr) return list.indices[i];
    return static_cast<uint32_t>(list.words[i]) & ((1U << list.index_bits) - 1);
  }

  HASHERY_HOST_DEVICE bool InRange(int64_t i) const {
    return i < count && layout.CellOf(LabelAt(i)) < layout.cells;
  }
  // Also true of position `count`, one past the end.
  HASHERY_HOST_DEVICE bool StartsRun(int64_t i) const {
    return i == 0 || i == count || LabelAt(i - 1) != LabelAt(i);
  }
  // Whether position i, which has this label, is among the first `most` of its run. Its read does
  // not wait for a branch, so a scan has those of several positions under way at once.
  HASHERY_HOST_DEVICE bool IsFirstOf(Label label, int64_t i, int64_t most) const {
    const Label earlier = LabelAt(i < most ? 0 : i - most);
    return earlier != label || i < most;
  }
  // How many positions after i (direction 1) or before it (-1) are in its run, up to `most`.
  HASHERY_HOST_DEVICE int64_t Reach(int64_t i, int direction, int64_t most) const {
    const int64_t to_edge = direction > 0 ? count - 1 - i : i;
    // Most runs are short, and counting has no branch to guess wrong.
    constexpr int kNear = 4;
    if (to_edge >= kNear) {
      int64_t near = 0;
      HASHERY_UNROLL
      for (int64_t distance = 1; distance <= kNear; ++distance) {
        near += LabelAt(i + direction * distance) == LabelAt(i) ? 1 : 0;
      }
      if (near < kNear || most <= kNear) return near < most ? near : most;
    }
    return Gallop(most < to_edge ? most : to_edge, [&](int64_t distance) {
      return LabelAt(i + direction * distance) == LabelAt(i);
    });
  }
};

// Where both conventions put their results, in device memory.
struct RaggedOutput {
  int dims;
  std::array<Divisor, kMaxVoxelDims> cells;
  bool x_last;
  bool batch_index;
  int32_t* voxel_coords;
  int64_t* point_indices;
  int64_t* point_row_splits;
  int64_t* batch_splits;
  int64_t* point_voxels;  // May be null. It starts as all -1.

  HASHERY_HOST_DEVICE void StartVoxel(int64_t voxel, int64_t first_point, Label label,
                                      const LabelLayout& layout) const {
    point_row_splits[voxel] = first_point;
    int32_t* coords = voxel_coords + voxel * (dims + (batch_index ? 1 : 0));
    if (batch_index) *coords++ = static_cast<int32_t>(layout.ItemOf(label));
    uint64_t cell = layout.CellOf(label);
    if (dims == 3) {
      const auto x = static_cast<int32_t>(cells[0].Divide(cell));
      coords[1] = static_cast<int32_t>(cells[1].Divide(cell));
      coords[0] = x_last ? static_cast<int32_t>(cell) : x;
      coords[2] = x_last ? x : static_cast<int32_t>(cell);
      return;
    }
    for (int axis = 0; axis < dims - 1; ++axis) {
      coords[x_last ? dims - 1 - axis : axis] = static_cast<int32_t>(cells[axis].Divide(cell));
    }
    coords[x_last ? 0 : dims - 1] = static_cast<int32_t>(cell);
  }
};

// The scans count voxels in the upper half of their sum, and kept points in the lower.
inline constexpr uint64_t kOneVoxel = uint64_t{1} << 32;
HASHERY_HOST_DEVICE uint32_t VoxelsIn(uint64_t sum) { return static_cast<uint32_t>(sum >> 32); }
HASHERY_HOST_DEVICE uint32_t PointsIn(uint64_t sum) { return static_cast<uint32_t>(sum); }

}  // namespace hashery::voxel_steps

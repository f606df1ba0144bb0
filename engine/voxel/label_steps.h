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
  // One item may leave no bit to shift by, so the shifts are in two steps.
  Label cell_mask = (Label{2} << (item_shift - 1)) - 1;

  HASHERY_HOST_DEVICE Label FirstOf(int64_t item) const {
    return static_cast<Label>(item) << 1 << (item_shift - 1);
  }
  HASHERY_HOST_DEVICE int64_t ItemOf(Label label) const {
    return static_cast<int64_t>(label >> 1 >> (item_shift - 1));
  }
  HASHERY_HOST_DEVICE Label CellOf(Label label) const { return label & cell_mask; }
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

// Where each batch item's points start. A few travel in the step, which saves a copy.
struct RowSplits {
  std::array<int64_t, 33> few;
  const int64_t* many;  // Null if they are few.

  HASHERY_HOST_DEVICE int64_t operator[](int64_t item) const {
    return many == nullptr ? few[item] : many[item];
  }
  HASHERY_HOST_DEVICE const int64_t* data() const { return many == nullptr ? few.data() : many; }
};

template <typename Real>
struct LabelPoints {
  Points<Real> points;
  Lattice<Real> lattice;
  LabelLayout layout;
  RowSplits row_splits;
  LabelList list;
  uint64_t share_of_point = UINT64_MAX / (points.count + 1);

  HASHERY_HOST_DEVICE void operator()(int64_t i) const { Store(i, Load(i)); }

  // The usual three axes, whose reads wait for no branch.
  HASHERY_HOST_DEVICE std::array<Real, 3> Load(int64_t i) const {
    const Real* const point = points.data + i * points.columns;
    return {point[0], point[lattice.dims > 1 ? 1 : 0], point[lattice.dims > 2 ? 2 : 0]};
  }
  HASHERY_HOST_DEVICE void Store(int64_t i, const std::array<Real, 3>& p) const {
    list.Set(i, layout.FirstOf(ItemOf(i)) + CellAt(i, p), i);
  }

  HASHERY_HOST_DEVICE Label CellAt(int64_t i, const std::array<Real, 3>& p) const {
    if (lattice.dims != 3) return CellOf(i);
    // With the convention known, the three axes take no branch.
    return lattice.convention == Convention::kMmcv ? CellInSpace(p, Convention::kMmcv)
                                                   : CellInSpace(p, Convention::kOpen3d);
  }

  // Items are mostly of about one length, which makes a good guess.
  HASHERY_HOST_DEVICE int64_t ItemOf(int64_t i) const {
    if (layout.batch == 1) return 0;
    const auto guess = static_cast<int64_t>(ScaleToRange(i * share_of_point, layout.batch));
    if (row_splits[guess] <= i && i < row_splits[guess + 1]) return guess;
    return CountBelow(row_splits.data(), layout.batch, i + 1) - 1;
  }

  HASHERY_HOST_DEVICE Label CellOf(int64_t i) const {
    Label label = 0;
    HASHERY_ROLLED
    for (int number = lattice.dims - 1; number >= 0; --number) {
      const auto& axis = lattice.axes[number];
      const int32_t cell = axis.CellOf(points.At(i, number), lattice.convention);
      if (cell < 0) return layout.cells + (points.IsFinite(i, lattice.dims) ? 0 : 1);
      label = label * axis.cells + cell;
    }
    return label;
  }

  HASHERY_HOST_DEVICE Label CellInSpace(const std::array<Real, 3>& p, Convention convention) const {
    const auto& axes = lattice.axes;
    const int32_t x = axes[0].CellOf(p[0], convention);
    const int32_t y = axes[1].CellOf(p[1], convention);
    const int32_t z = axes[2].CellOf(p[2], convention);
    const auto wide = [](int32_t number) -> Label { return static_cast<uint32_t>(number); };
    if ((x | y | z) >= 0)
      return (wide(z) * wide(axes[1].cells) + wide(y)) * wide(axes[0].cells) + wide(x);
    return layout.cells +
           (std::isfinite(p[0]) && std::isfinite(p[1]) && std::isfinite(p[2]) ? 0 : 1);
  }
};

// Leaves the points that are out of range out of the sort. Their number follows from the others'.
template <typename Real>
struct LabelPointsInRange {
  struct Labelled {
    Label cell;
    bool stays;

    HASHERY_HOST_DEVICE explicit operator uint64_t() const { return stays ? 1 : 0; }
  };

  LabelPoints<Real> all;

  HASHERY_HOST_DEVICE std::array<Real, 3> Load(int64_t i) const { return all.Load(i); }
  HASHERY_HOST_DEVICE Labelled Count(int64_t i, const std::array<Real, 3>& p) const {
    const Label cell = all.CellAt(i, p);
    return {cell, cell != all.layout.cells};
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, const Labelled& own) const {
    if (own.stays)
      all.list.Set(static_cast<int64_t>(before), all.layout.FirstOf(all.ItemOf(i)) + own.cell, i);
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

  HASHERY_HOST_DEVICE void StartVoxel(uint32_t voxel, uint32_t first_point, Label label,
                                      const LabelLayout& layout) const {
    point_row_splits[voxel] = first_point;
    int32_t* coords =
        voxel_coords + uint64_t{voxel} * static_cast<uint32_t>(dims + (batch_index ? 1 : 0));
    if (batch_index) *coords++ = static_cast<int32_t>(layout.ItemOf(label));
    uint64_t cell = layout.CellOf(label);
    if (dims == 3) {
      const auto x = static_cast<int32_t>(cells[0].Divide(cell));
      coords[1] = static_cast<int32_t>(cells[1].Divide(cell));
      coords[0] = x_last ? static_cast<int32_t>(cell) : x;
      coords[2] = x_last ? x : static_cast<int32_t>(cell);
      return;
    }
    HASHERY_ROLLED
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

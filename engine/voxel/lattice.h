#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "engine/core/host_device.h"
#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/limits.h"
#include "engine/core/voxelize_settings.h"
#include "engine/device/atomics.h"
#include "engine/device/device.h"

// For a loop that seldom runs, whose copies would crowd the GPU's instruction cache.
#ifdef __CUDA_ARCH__
#define HASHERY_ROLLED _Pragma("unroll 1")
#else
#define HASHERY_ROLLED
#endif

namespace hashery {

// Points in device memory: `columns` numbers each, the position first.
template <typename Real>
struct Points {
  const Real* data;
  int64_t count;
  int64_t columns;

  HASHERY_HOST_DEVICE Real At(int64_t i, int64_t column) const {
    return data[i * columns + column];
  }

  HASHERY_HOST_DEVICE bool IsFinite(int64_t i, int dims) const {
    bool finite = true;
    HASHERY_ROLLED
    for (int axis = 0; axis < dims; ++axis) finite &= std::isfinite(At(i, axis));
    return finite;
  }
};

// The cells of a voxelize call, and the rule that puts a point in one. The arithmetic is the
// convention's own, in the points' precision: any other moves points across cell borders.
template <typename Real>
struct Lattice {
  struct Axis {
    Real min;
    Real max;
    Real size;
    Real inverse_size;
    int32_t cells;

    // How far x is from the start, in cells.
    HASHERY_HOST_DEVICE Real Scale(Real x, Convention convention) const {
      return convention == Convention::kMmcv ? (x - min) / size : (x - min) * inverse_size;
    }

    // -1 out of range. Under open3d a point on the upper bound, or within rounding of it, goes in
    // the last cell.
    HASHERY_HOST_DEVICE int32_t CellOf(Real x, Convention convention) const {
      const Real scaled = Scale(x, convention);
      const bool fits = scaled >= 0 && scaled < Real{0x1p31};
      const int32_t cell = fits ? static_cast<int32_t>(scaled) : cells;
      if (convention == Convention::kMmcv) return cell < cells ? cell : -1;
      const bool is_above_min = x >= min, is_below_max = x <= max;
      const int32_t within = std::min(cell, cells - 1);
      return is_above_min && is_below_max ? within : -1;
    }
  };

  std::array<Axis, kMaxVoxelDims> axes;
  Convention convention;
  int dims;
  uint64_t cells;  // On all axes together.
};

// Lays out the cells over the settings' range, or over the points if there is none. Fails if the
// cells of all `batch` items cannot be numbered in 63 bits, or if float32 cannot tell apart those
// that have points.
template <typename Real>
absl::StatusOr<Lattice<Real>> MakeLattice(Device& device, const Points<Real>& points,
                                          const VoxelizeSettings& settings, int64_t batch);

namespace voxel_steps {

// Bounds as OrderedBits, with the upper one negated, so that an atomic minimum finds both.
struct EncodedBounds {
  std::array<uint64_t, kMaxVoxelDims> lowest;
  std::array<uint64_t, kMaxVoxelDims> negated_highest;
};

// Needs `bounds` filled with ones. Each element is a run of points, so that few reach an atomic.
template <typename Real>
struct FindBounds {
  static constexpr int64_t kRunLength = 32;

  Points<Real> points;
  int dims;
  EncodedBounds* bounds;

  HASHERY_HOST_DEVICE static void Lower(uint64_t& bound, double x) {
    const uint64_t code = OrderedBits(x);
    if (code < AtomicLoad(&bound)) AtomicMin(&bound, code);
  }

  HASHERY_HOST_DEVICE void operator()(int64_t run) const {
    for (int axis = 0; axis < dims; ++axis) {
      Real lowest = INFINITY;
      Real highest = -INFINITY;
      for (int64_t i = run * kRunLength; i < (run + 1) * kRunLength && i < points.count; ++i) {
        if (!points.IsFinite(i, dims)) continue;
        const Real x = points.At(i, axis);
        lowest = x < lowest ? x : lowest;
        highest = x > highest ? x : highest;
      }
      Lower(bounds->lowest[axis], lowest);
      Lower(bounds->negated_highest[axis], -highest);
    }
  }
};

// Raises a flag for each axis on which a point in range is too far out for float32.
struct FlagCoarsePoints {
  struct Flags {
    uint32_t far_from_zero;
    uint32_t far_from_min;
  };

  Points<float> points;
  Lattice<float> lattice;
  std::array<double, kMaxVoxelDims> limits;
  Flags* flags;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    for (int axis = 0; axis < lattice.dims; ++axis) {
      if (lattice.axes[axis].CellOf(points.At(i, axis), lattice.convention) < 0) return;
    }
    for (int axis = 0; axis < lattice.dims; ++axis) {
      const double x = points.At(i, axis);
      if (std::abs(x) >= limits[axis]) AtomicStore(&flags[axis].far_from_zero, 1U);
      if (x - lattice.axes[axis].min >= limits[axis]) AtomicStore(&flags[axis].far_from_min, 1U);
    }
  }
};

}  // namespace voxel_steps
}  // namespace hashery

#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "engine/core/arithmetic.h"
#include "engine/core/host_device.h"
#include "engine/core/limits.h"
#include "engine/core/voxelize_settings.h"
#include "engine/device/atomics.h"
#include "engine/device/device.h"

namespace hashery {

// Points in device memory: `columns` numbers each, the position first.
template <typename Real>
struct Points {
  const Real* data;
  int64_t count;
  int64_t columns;

  HASHERY_HOST_DEVICE Real At(int64_t i, int axis) const { return data[i * columns + axis]; }

  HASHERY_HOST_DEVICE bool IsFinite(int64_t i, int dims) const {
    bool finite = true;
    for (int axis = 0; axis < dims; ++axis) finite &= std::isfinite(At(i, axis));
    return finite;
  }
};

// The cells of a voxelize call, and the rule that puts a point in one. The arithmetic is Open3D's,
// in the points' own precision: another order of operations moves points across cell borders.
template <typename Real>
struct Lattice {
  struct Axis {
    Real min;
    Real max;
    Real inverse_size;
    int32_t cells;

    HASHERY_HOST_DEVICE bool Contains(Real x) const { return x >= min && x <= max; }
    // A point on the upper bound, or within rounding of it, goes in the last cell.
    HASHERY_HOST_DEVICE uint32_t CellOf(Real x) const {
      const auto cell = static_cast<uint32_t>((x - min) * inverse_size);
      return cell < static_cast<uint32_t>(cells) ? cell : cells - 1;
    }
  };

  std::array<Axis, kMaxVoxelDims> axes;
  int dims;
  uint64_t cells;  // On all axes together.
};

// Lays out the cells over the settings' range, or over the points if there is none. Fails if the
// cells of all `batch` items cannot be numbered in 63 bits.
template <typename Real>
absl::StatusOr<Lattice<Real>> MakeLattice(Device& device, const Points<Real>& points,
                                          const VoxelizeSettings& settings, int64_t batch);

namespace voxel_steps {

// Bounds as integers that sort like the numbers do, with the upper one negated, so that an atomic
// minimum finds both.
struct EncodedBounds {
  static constexpr uint64_t kSignBit = uint64_t{1} << 63;

  std::array<uint64_t, kMaxVoxelDims> lowest;
  std::array<uint64_t, kMaxVoxelDims> negated_highest;

  HASHERY_HOST_DEVICE static uint64_t Encode(double x) {
    const auto bits = BitCast<uint64_t>(x);
    return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
  }
  static double Decode(uint64_t code) {
    return BitCast<double>((code & kSignBit) != 0 ? code & ~kSignBit : ~code);
  }
};

// Needs `bounds` filled with ones. Each element is a run of points, so that few reach an atomic.
template <typename Real>
struct FindBounds {
  static constexpr int64_t kRunLength = 32;

  Points<Real> points;
  int dims;
  EncodedBounds* bounds;

  HASHERY_HOST_DEVICE static void Lower(uint64_t& bound, double x) {
    const uint64_t code = EncodedBounds::Encode(x);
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

}  // namespace voxel_steps
}  // namespace hashery

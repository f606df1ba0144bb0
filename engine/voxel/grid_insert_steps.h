#pragma once

#include <cstdint>
#include <limits>

#include "engine/device/atomics.h"
#include "engine/device/cache.h"
#include "engine/device/tile.h"
#include "engine/device/warp.h"
#include "engine/voxel/grid_views.h"

namespace hashery::grid_steps {

// A point that goes into the grid, beside its cell.
struct alignas(16) Placement {
  std::array<uint32_t, 3> offsets;
  uint32_t point;
};

// What is rare among the points that are kept.
struct Oddities {
  int64_t point_without_cell = -1;  // Any one of them.
  CoarseAxes coarse_axes{};
  uint32_t has_non_finite_value = 0;
};

// Counts the points that are not finite in the upper half of the sum, and those kept in the lower.
struct LocatePoints {
  AnyPoints points;
  Geometry geometry;
  bool has_pose;
  Pose pose;
  double min_range;
  double max_range;
  Position float32_limits;
  int feature_count;
  Cell* cells;
  Placement* placements;
  Oddities* oddities;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    const Position p = points.PositionOf(i);
    if (!IsFinite(p)) return uint64_t{1} << 32;
    if (min_range == 0 && std::isinf(max_range)) return 1;
    const double range = Distance(p, {});
    return range >= min_range && range <= max_range ? 1 : 0;
  }

  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own != 1) return;
    const Position p = points.PositionOf(i);
    Position moved = p;
    for (int axis = 0; has_pose && axis < 3; ++axis) {
      const double* row = &pose[4 * axis];
      moved[axis] = row[0] * p[0] + row[1] * p[1] + row[2] * p[2] + row[3];
    }
    Cell cell{};
    Placement placement{.point = static_cast<uint32_t>(i)};
    if (!geometry.Locate(moved, cell, placement.offsets)) {
      AtomicStore(&oddities->point_without_cell, i);
    }
    if (!points.is_float64) FlagCoarseAxes(p, float32_limits, oddities->coarse_axes);
    if (points.NonFiniteValues(i, feature_count) > 0) {
      AtomicStore(&oddities->has_non_finite_value, 1U);
    }
    cells[before & 0xffffffff] = cell;
    placements[before & 0xffffffff] = placement;
  }
};

// Only the sum is wanted.
struct CountNonFiniteValues {
  AnyPoints points;
  int feature_count;
  const Placement* placements;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    return points.NonFiniteValues(placements[i].point, feature_count);
  }
  HASHERY_HOST_DEVICE void Emit(int64_t /*i*/, uint64_t /*before*/, uint64_t /*own*/) const {}
};

// Everything that does not depend on the order of the points.
struct AccumulatePoints {
  GridView grid;
  AnyPoints points;
  const Placement* placements;
  const int64_t* rows;
  uint64_t time;

  void Prefetch(int64_t i) const { PrefetchToCache(grid.voxels + rows[i]); }

  HASHERY_HOST_DEVICE static void Raise(uint64_t& word, uint64_t value) {
    if (AtomicLoad(&word) < value) AtomicMax(&word, value);
  }

  HASHERY_HOST_DEVICE void operator()(int64_t i, bool active) const {
    const Placement placement = active ? placements[i] : Placement{};
    const int64_t row = active ? rows[i] : kNoRow;
    const auto& offsets = placement.offsets;
    std::array<uint64_t, 4> sums = {offsets[0], offsets[1], offsets[2], 1};
    if (SumWithNeighbours(static_cast<uint32_t>(row), sums) && active) Add(grid.voxels[row], sums);
    for (int feature = 0; active && feature < grid.feature_count; ++feature) {
      const FeatureRule rule = grid.rules[feature];
      if (rule != FeatureRule::kMin && rule != FeatureRule::kMax) continue;
      const double value = points.At(placement.point, 3 + feature);
      if (!std::isfinite(value)) continue;
      Raise(grid.features[row * grid.feature_count + feature], EncodeExtreme(value, rule));
    }
  }

  HASHERY_HOST_DEVICE void Add(Voxel& voxel, const std::array<uint64_t, 4>& sums) const {
    std::array<uint64_t, 3> before;
    HASHERY_UNROLL
    for (int axis = 0; axis < 3; ++axis)
      before[axis] = AtomicAdd(&voxel.offset_sums[axis], sums[axis]);
    AtomicAdd(&voxel.count, sums[3]);
    Raise(voxel.time, time);
    HASHERY_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      if (before[axis] + sums[axis] >= before[axis]) continue;
      AtomicAdd(&voxel.carries, uint64_t{1} << (axis * Voxel::kCarryBits));
    }
  }
};

// Means and latest values, over the points sorted stably by row, with a thread for each feature.
// It runs before AccumulatePoints raises the voxels' times.
struct FoldOrderedFeatures {
  // As a latest value's time: the voxel has had no value. It is below every time.
  static constexpr uint64_t kNever = 1;

  GridView grid;
  AnyPoints points;
  const Placement* placements;
  const uint32_t* sorted_rows;
  const uint32_t* positions;
  int64_t count;
  uint64_t time;

  HASHERY_HOST_DEVICE void operator()(int64_t first, const Tile& tile) const {
    const uint32_t row = sorted_rows[first];
    if (first > 0 && sorted_rows[first - 1] == row) return;
    const int64_t last = first + Gallop(count - 1 - first, [&](int64_t distance) {
                           return sorted_rows[first + distance] == row;
                         });
    for (int feature = tile.lane; feature < grid.feature_count; feature += tile.size) {
      if (grid.rules[feature] == FeatureRule::kLatest) KeepLatest(row, feature, first, last);
      if (grid.rules[feature] == FeatureRule::kMean) AddToSum(row, feature, first, last);
    }
  }

  HASHERY_HOST_DEVICE double ValueAt(int64_t at, int feature) const {
    return points.At(placements[positions[at]].point, 3 + feature);
  }

  HASHERY_HOST_DEVICE void AddToSum(int64_t row, int feature, int64_t first, int64_t last) const {
    uint64_t& stored = grid.features[row * grid.feature_count + feature];
    const auto before = BitCast<double>(stored);
    double sum =
        AddInOrder(before, first, last + 1, [&](int64_t at) { return ValueAt(at, feature); });
    // Testing each value would slow every sum, and a finite sum has had only finite values.
    if (!std::isfinite(sum)) {
      uint64_t left_out = 0;
      sum = AddInOrder(before, first, last + 1, [&](int64_t at) {
        const double value = ValueAt(at, feature);
        left_out += std::isfinite(value) ? 0 : 1;
        return std::isfinite(value) ? value : 0.0;
      });
      grid.ExtraOf(row, feature) += left_out;
    }
    stored = BitCast<uint64_t>(WithOneNan(sum));
  }

  HASHERY_HOST_DEVICE void KeepLatest(int64_t row, int feature, int64_t first, int64_t last) const {
    uint64_t& stored = grid.features[row * grid.feature_count + feature];
    uint64_t& time_of_value = grid.ExtraOf(row, feature);
    // Zero stands for the voxel's own time, which is zero too if the voxel is new.
    if (time_of_value == 0) time_of_value = grid.voxels[row].time;
    if (time_of_value == 0) {
      stored = BitCast<uint64_t>(std::numeric_limits<double>::quiet_NaN());
      time_of_value = kNever;
    }
    if (time < time_of_value) return;
    for (int64_t at = last; at >= first; --at) {
      const double value = ValueAt(at, feature);
      if (!std::isfinite(value)) continue;
      stored = BitCast<uint64_t>(value);
      time_of_value = time;
      return;
    }
  }
};

}  // namespace hashery::grid_steps

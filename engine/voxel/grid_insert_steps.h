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

// The options of one insert request.
struct Request {
  int64_t end;  // Where its points end in the batch.
  bool has_pose;
  Pose pose;
  double min_range;
  double max_range;
  Position float32_limits;
  uint64_t time;  // As OrderedBits.
};

// The steps below are templates over these two, so that a request that runs alone pays nothing for
// the search that tells merged requests apart.
struct OneRequest {
  static constexpr bool kAreMerged = false;

  Request request;

  HASHERY_HOST_DEVICE const Request& Of(int64_t /*point*/) const { return request; }
};

struct MergedRequests {
  static constexpr bool kAreMerged = true;

  const Request* requests;
  int64_t count;

  HASHERY_HOST_DEVICE uint32_t NumberOf(int64_t point) const {
    return static_cast<uint32_t>(
        Gallop(count - 1, [&](int64_t number) { return requests[number - 1].end <= point; }));
  }
  HASHERY_HOST_DEVICE const Request& Of(int64_t point) const { return requests[NumberOf(point)]; }
};

// Rare findings among the points that are kept.
struct Oddities {
  int64_t point_without_cell = -1;  // Any one of them.
  CoarseAxes coarse_axes{};
  uint32_t has_non_finite_value = 0;
};

// Counts the points that are not finite in the upper half of the sum, and those kept in the lower.
template <typename Requests>
struct LocatePoints {
  AnyPoints points;
  Geometry geometry;
  Requests requests;
  int feature_count;
  Cell* cells;
  Placement* placements;
  Oddities* oddities;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    const Position p = points.PositionOf(i);
    if (!IsFinite(p)) return uint64_t{1} << 32;
    const Request& request = requests.Of(i);
    if (request.min_range == 0 && std::isinf(request.max_range)) return 1;
    const double range = Distance(p, {});
    return range >= request.min_range && range <= request.max_range ? 1 : 0;
  }

  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own != 1) return;
    const Position p = points.PositionOf(i);
    const Request& request = requests.Of(i);
    Position moved = p;
    for (int axis = 0; request.has_pose && axis < 3; ++axis) {
      const double* row = &request.pose[4 * axis];
      moved[axis] = row[0] * p[0] + row[1] * p[1] + row[2] * p[2] + row[3];
    }
    Cell cell{};
    Placement placement{.point = static_cast<uint32_t>(i)};
    if (!geometry.Locate(moved, cell, placement.offsets)) {
      AtomicStore(&oddities->point_without_cell, i);
    }
    if (!points.is_float64) FlagCoarseAxes(p, request.float32_limits, oddities->coarse_axes);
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

// Counts what became of the points of each merged request. The tallies start as zeros.
struct TallyRequests {
  struct Tally {
    std::array<uint32_t, 1> of_all;   // Points that are not finite.
    std::array<uint32_t, 3> of_kept;  // Points, new voxels, and values that are not finite.
  };

  AnyPoints points;
  int feature_count;
  MergedRequests requests;
  int64_t kept;
  const Placement* placements;
  const bool* inserted;
  Tally* tallies;

  // Counts point i of the batch, and point i of those kept.
  HASHERY_HOST_DEVICE void operator()(int64_t i, bool active) const {
    Add<1>(active, i, &Tally::of_all, {active && !IsFinite(points.PositionOf(i))});
    const bool is_kept = i < kept;
    const int64_t point = is_kept ? placements[i].point : 0;
    Add<3>(is_kept, point, &Tally::of_kept,
           {1, is_kept && inserted[i], points.NonFiniteValues(point, feature_count)});
  }

  template <size_t kCount>
  HASHERY_HOST_DEVICE void Add(bool counts, int64_t point,
                               std::array<uint32_t, kCount> Tally::* totals,
                               std::array<uint32_t, kCount> sums) const {
    const uint32_t request = counts ? requests.NumberOf(point) : ~0U;
    if (!SumWithNeighbours(request, sums) || !counts) return;
    for (size_t k = 0; k < kCount; ++k) {
      if (sums[k] > 0) AtomicAdd(&(tallies[request].*totals)[k], sums[k]);
    }
  }
};

// Adds each point to its voxel's count, centroid, time, minima and maxima, none of which depends on
// the order of the points.
template <typename Requests>
struct AccumulatePoints {
  GridView grid;
  AnyPoints points;
  const Placement* placements;
  const int64_t* rows;
  Requests requests;

  void Prefetch(int64_t i) const { PrefetchToCache(grid.voxels + rows[i]); }

  HASHERY_HOST_DEVICE static void Raise(uint64_t& word, uint64_t value) {
    if (AtomicLoad(&word) < value) AtomicMax(&word, value);
  }

  HASHERY_HOST_DEVICE void operator()(int64_t i, bool active) const {
    const Placement placement = active ? placements[i] : Placement{};
    const int64_t row = active ? rows[i] : kNoRow;
    const auto& offsets = placement.offsets;
    std::array<uint64_t, 4> sums = {offsets[0], offsets[1], offsets[2], 1};
    const bool leads = SumWithNeighbours(static_cast<uint32_t>(row), sums);
    if (active && leads) Add(grid.voxels[row], sums);
    // A neighbour that belongs to another request may have a later time than the leader.
    if (active && (leads || Requests::kAreMerged)) {
      Raise(grid.voxels[row].time, requests.Of(placement.point).time);
    }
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
    HASHERY_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      if (before[axis] + sums[axis] >= before[axis]) continue;
      AtomicAdd(&voxel.carries, uint64_t{1} << (axis * Voxel::kCarryBits));
    }
  }
};

// Means and latest values, over the points sorted stably by row, with a thread for each feature.
// It runs before AccumulatePoints raises the voxels' times.
template <typename Requests>
struct FoldOrderedFeatures {
  // As a latest value's time: the voxel has had no value. It is below every time.
  static constexpr uint64_t kNever = 1;

  GridView grid;
  AnyPoints points;
  const Placement* placements;
  const uint32_t* sorted_rows;
  const uint32_t* positions;
  int64_t count;
  Requests requests;

  HASHERY_HOST_DEVICE void operator()(int64_t first, const Tile& tile) const {
    const uint32_t row = sorted_rows[first];
    if (first > 0 && sorted_rows[first - 1] == row) return;
    const int64_t last = first + Gallop(count - 1 - first, [&](int64_t distance) {
                           return sorted_rows[first + distance] == row;
                         });
    for (int feature = tile.thread; feature < grid.feature_count; feature += tile.size) {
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
    // The highest time wins, and of equal times the last point.
    uint64_t lowest_to_win = time_of_value;
    for (int64_t at = last; at >= first; --at) {
      const uint64_t time = requests.Of(placements[positions[at]].point).time;
      if (time < lowest_to_win && !Requests::kAreMerged) return;
      const double value = ValueAt(at, feature);
      if (time < lowest_to_win || !std::isfinite(value)) continue;
      stored = BitCast<uint64_t>(value);
      time_of_value = time;
      lowest_to_win = time + 1;
    }
  }
};

}  // namespace hashery::grid_steps

#pragma once

#include <cstdint>
#include <limits>

#include "engine/core/internal/point_checks.h"
#include "engine/device/atomics.h"
#include "engine/device/cache.h"
#include "engine/device/cooperation.h"
#include "engine/device/warp.h"
#include "engine/voxel/grid_views.h"

namespace hashery::grid_steps {

// A point that goes into the grid, beside its cell.
struct alignas(16) Placement {
  Offsets offsets;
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
  int64_t point_without_cell = -1;   // Any one of them.
  int64_t value_without_class = -1;  // Any one, as its point * kMaxFeatures + its feature.
  CoarseAxes coarse_axes{};
  uint32_t has_non_finite_value = 0;
};

// Counts the points that are not finite in the upper half of the sum, and those kept in the lower.
template <typename Requests>
struct LocatePoints {
  AnyPoints points;
  Geometry geometry;
  Requests requests;
  StateLayout layout;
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
    const Position moved = request.has_pose ? Move(request.pose, p) : p;
    Cell cell{};
    Placement placement{.point = static_cast<uint32_t>(i)};
    if (!geometry.Locate(moved, cell, placement.offsets)) {
      AtomicStore(&oddities->point_without_cell, i);
    }
    if (!points.is_float64) FlagCoarseAxes(p, request.float32_limits, oddities->coarse_axes);
    for (int feature = 0; feature < layout.feature_count; ++feature) {
      const double value = points.At(i, 3 + feature);
      const int classes = layout.features[feature].classes;
      if (!std::isfinite(value)) {
        AtomicStore(&oddities->has_non_finite_value, 1U);
      } else if (classes > 0 && !IsClass(value, classes)) {
        AtomicStore(&oddities->value_without_class, i * kMaxFeatures + feature);
      }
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

// Adds each point to all of its voxel's state that does not depend on the order of the points.
template <typename Requests>
struct AccumulatePoints {
  GridView grid;
  AnyPoints points;
  const Placement* placements;
  const int64_t* rows;
  Requests requests;

  void Prefetch(int64_t i) const { PrefetchToCache(&grid.VoxelOf(rows[i])); }

  HASHERY_HOST_DEVICE void operator()(int64_t i, bool active) const {
    const Placement placement = active ? placements[i] : Placement{};
    const int64_t row = active ? rows[i] : kNoRow;
    const Offsets& offsets = placement.offsets;
    std::array<uint64_t, 4> sums = {offsets[0], offsets[1], offsets[2], 1};
    const bool leads = SumWithNeighbours(static_cast<uint32_t>(row), sums) && active;
    if (leads) {
      AtomicAdd(&grid.VoxelOf(row).count, sums[3]);
      grid.VoxelOf(row).offsets.Add({{sums[0], sums[1], sums[2]}, 0});
    }
    if (grid.first.moments != nullptr) AddMoments(row, offsets, leads);
    if (!active) return;
    // A neighbour that belongs to another request may have a later time than the leader.
    if (leads || Requests::kAreMerged) {
      Raise(grid.VoxelOf(row).time, requests.Of(placement.point).time);
    }
    for (int feature = 0; feature < grid.layout.feature_count; ++feature) {
      AddValue(grid.StateOf(row), feature, points.At(placement.point, 3 + feature));
    }
  }

  HASHERY_HOST_DEVICE void AddMoments(int64_t row, const Offsets& offsets, bool leads) const {
    std::array<uint64_t, 6> sums;
    HASHERY_UNROLL
    for (int k = 0; k < 6; ++k) {
      const uint64_t product = uint64_t{offsets[Spread::RowOf(k)]} * offsets[Spread::ColumnOf(k)];
      sums[k] = (product + (uint64_t{1} << 31)) >> 32;
    }
    SumWithNeighbours(static_cast<uint32_t>(row), sums);
    if (!leads) return;
    grid.first.moments[row][0].Add({{sums[0], sums[1], sums[2]}, 0});
    grid.first.moments[row][1].Add({{sums[3], sums[4], sums[5]}, 0});
  }

  HASHERY_HOST_DEVICE void AddValue(const VoxelState& state, int feature, double value) const {
    const auto [rule, classes, place] = grid.layout.features[feature];
    if (!std::isfinite(value)) {
      if (rule == FeatureRule::kMean) AtomicAdd(&state.extras[place], uint64_t{1});
    } else if (rule == FeatureRule::kVote) {
      AddVotes(state.tallies[place + static_cast<int>(value)], 1);
    } else if (!IsOrdered(rule)) {
      Raise(state.features[feature], EncodeExtreme(value, rule));
    }
  }
};

// Means and latest values, over the points sorted stably by row. Each feature in turn has an
// element for each point, in whole warps. It runs before AccumulatePoints raises the voxels' times.
template <typename Requests>
struct FoldOrderedFeatures {
  GridView grid;
  AnyPoints points;
  const Placement* placements;
  const uint32_t* sorted_rows;
  const uint32_t* positions;
  int64_t count;
  Requests requests;

  HASHERY_HOST_DEVICE int64_t elements_of_feature() const {
    return CeilDiv(count, Tile::kLargest) * Tile::kLargest;
  }

  HASHERY_HOST_DEVICE void operator()(int64_t i, bool active) const {
    const auto feature = static_cast<int>(i / elements_of_feature());
    if (!active || !IsOrdered(grid.layout.features[feature].rule)) return;
    // The first of a row's points does the work for all of them.
    const int64_t first = i % elements_of_feature();
    const uint32_t row = first < count ? sorted_rows[first] : 0;
    const bool leads = first < count && (first == 0 || sorted_rows[first - 1] != row);
    const auto is_in_row = [&](int64_t distance) { return sorted_rows[first + distance] == row; };
    const int64_t end = leads ? first + 1 + Gallop(count - 1 - first, is_in_row) : first;

    const VoxelState state = grid.StateOf(row);
    if (grid.layout.features[feature].rule == FeatureRule::kLatest) {
      if (leads) KeepLatest(state, feature, first, end - 1);
      return;
    }
    const double before = leads ? BitCast<double>(state.features[feature]) : 0;
    const double sum = points.is_float64 ? Sum<double>(before, feature, first, end)
                                         : Sum<float>(before, feature, first, end);
    if (leads) state.features[feature] = BitCast<uint64_t>(WithOneNan(sum));
  }

  // Knowing the dtype leaves no branch between the reads, so that they overlap.
  template <typename Real>
  HASHERY_HOST_DEVICE double Sum(double before, int feature, int64_t first, int64_t end) const {
    const Real* column = static_cast<const Real*>(points.data) + 3 + feature;
    return AddInOrderWithWarp(before, first, end, [&](int64_t at) -> double {
      const Real value = column[placements[positions[at]].point * points.columns];
      return std::isfinite(value) ? value : 0;
    });
  }

  HASHERY_HOST_DEVICE void KeepLatest(const VoxelState& state, int feature, int64_t first,
                                      int64_t last) const {
    uint64_t& stored = state.features[feature];
    uint64_t& time_of_value = state.extras[grid.layout.features[feature].place];
    // Zero stands for the voxel's own time, which is zero too if the voxel is new.
    if (time_of_value == 0) time_of_value = state.voxel->time;
    if (time_of_value == 0) {
      stored = BitCast<uint64_t>(std::numeric_limits<double>::quiet_NaN());
      time_of_value = kNever;
    }
    // The highest time wins, and of equal times the last point.
    uint64_t lowest_to_win = time_of_value;
    for (int64_t at = last; at >= first; --at) {
      const uint32_t point = placements[positions[at]].point;
      const uint64_t time = requests.Of(point).time;
      if (time < lowest_to_win && !Requests::kAreMerged) return;
      const double value = points.At(point, 3 + feature);
      if (time < lowest_to_win || !std::isfinite(value)) continue;
      stored = BitCast<uint64_t>(value);
      time_of_value = time;
      lowest_to_win = time + 1;
    }
  }
};

}  // namespace hashery::grid_steps

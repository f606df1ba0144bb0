#pragma once

#include <cstdint>

#include "engine/device/cache.h"
#include "engine/device/warp.h"
#include "engine/voxel/label_steps.h"

// Under mmcv, voxels come in order of first appearance. The sort leaves each voxel's first point at
// the start of its run, so that point is told the voxel's size, and a scan over the points in their
// original order numbers the voxels. max_voxels cuts off the last ones of each item, which only
// shifts the numbers of later items.
namespace hashery::voxel_steps {

// What the steps tell the host of a batch item.
struct ItemReport {
  enum Kind : uint8_t { kInRange, kOutOfRange, kNotFinite, kKinds };

  // The sorted position at which each kind of point starts. One more report ends the last item.
  std::array<uint32_t, kKinds> starts;
  uint32_t all_voxels;
  uint32_t points_in_cut_voxels;
  uint64_t kept;
};

// Sums as the scans make them.
struct ItemPlace {
  uint64_t before_with_cut;
  uint64_t before;
  uint64_t cut;  // The voxels that are cut and all their points, as far as they have been counted.
  uint32_t cut_voxels;
};

// Over the sorted positions and one more.
struct MeasureRuns {
  SortedPoints sorted;
  int64_t max_points;
  uint32_t* kept_if_first;  // For each point. It must be 0 already for those that were not sorted.
  ItemReport* reports;

  void Prefetch(int64_t i) const {
    if (i < sorted.count) PrefetchToCache(kept_if_first + sorted.IndexAt(i));
  }

  // Numbers the kinds of all items in turn.
  HASHERY_HOST_DEVICE int KindAt(int64_t i) const {
    const LabelLayout& layout = sorted.layout;
    if (i < 0) return -1;
    if (i == sorted.count) return static_cast<int>(layout.batch * ItemReport::kKinds);
    const Label cell = layout.CellOf(sorted.LabelAt(i));
    return static_cast<int>(layout.ItemOf(sorted.LabelAt(i)) * ItemReport::kKinds +
                            (cell < layout.cells ? 0 : 1 + cell - layout.cells));
  }

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const int first_kind = KindAt(i - 1) + 1, last_kind = KindAt(i);
    if (i < sorted.count) {
      // Only a voxel's first point looks ahead, which this says without a branch.
      const int64_t starts = sorted.InRange(i) && sorted.StartsRun(i) ? 1 : 0;
      kept_if_first[sorted.IndexAt(i)] = starts + sorted.Reach(i, 1, starts * (max_points - 1));
    }
    for (int kind = first_kind; kind <= last_kind; ++kind) {
      reports[kind / ItemReport::kKinds].starts[kind % ItemReport::kKinds] = i;
    }
  }
};

// Over the points and one more, before max_voxels applies.
struct NumberByAppearance {
  int64_t points;
  const uint32_t* kept_if_first;
  uint64_t* before_point;
  uint32_t* points_before_voxel;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    const uint32_t kept = i < points ? kept_if_first[i] : 0;
    return kept == 0 ? 0 : kOneVoxel + kept;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    before_point[i] = before;
    if (own != 0) points_before_voxel[VoxelsIn(before)] = PointsIn(before);
  }
};

// Over the batch items.
struct PlaceItems {
  RowSplits row_splits;
  int64_t batch;
  int64_t max_voxels;
  const uint64_t* before_point;
  const uint32_t* points_before_voxel;
  ItemPlace* places;
  ItemReport* reports;
  RaggedOutput output;

  HASHERY_HOST_DEVICE uint64_t BeforeItem(int64_t item) const {
    return before_point[row_splits[item]];
  }

  HASHERY_HOST_DEVICE uint64_t Count(int64_t item) const {
    const uint64_t start = BeforeItem(item);
    const uint64_t all = BeforeItem(item + 1) - start;
    if (VoxelsIn(all) <= max_voxels) return all;
    return max_voxels * kOneVoxel + points_before_voxel[VoxelsIn(start) + max_voxels] -
           PointsIn(start);
  }

  HASHERY_HOST_DEVICE void Emit(int64_t item, uint64_t before, uint64_t own) const {
    const uint64_t before_with_cut = BeforeItem(item);
    const uint32_t all_voxels = VoxelsIn(BeforeItem(item + 1) - before_with_cut);
    places[item] = {before_with_cut, before, 0, all_voxels - VoxelsIn(own)};
    reports[item].all_voxels = all_voxels;
    reports[item].points_in_cut_voxels = 0;
    reports[item].kept = own;
    output.batch_splits[item] = VoxelsIn(before);
    if (item + 1 < batch) return;
    output.batch_splits[batch] = VoxelsIn(before + own);
    output.point_row_splits[VoxelsIn(before + own)] = PointsIn(before + own);
  }
};

struct WriteInOrderOfAppearance {
  SortedPoints sorted;
  int64_t max_points;
  int64_t max_voxels;
  const uint64_t* before_point;
  ItemPlace* places;
  ItemReport* reports;
  RaggedOutput output;

  void Prefetch(int64_t i) const { PrefetchToCache(before_point + sorted.IndexAt(i)); }

  HASHERY_HOST_DEVICE void operator()(int64_t i, bool active) const {
    const int64_t item = active ? sorted.layout.ItemOf(sorted.LabelAt(i)) : -1;
    std::array cut = {active && sorted.InRange(i) ? Write(i, places[item]) : 0};
    if (!SumWithNeighbours(static_cast<uint32_t>(item), cut) || cut[0] == 0) return;
    // The reports may be in host memory, so whoever adds the last voxel stores the sum there.
    const uint64_t sum = AtomicAdd(&places[item].cut, cut[0]) + cut[0];
    if (VoxelsIn(sum) == places[item].cut_voxels)
      reports[item].points_in_cut_voxels = PointsIn(sum);
  }

  // For the last point of a voxel that is cut, it gives that voxel as a sum, and otherwise 0.
  HASHERY_HOST_DEVICE uint64_t Write(int64_t i, const ItemPlace& place) const {
    const int64_t rank = sorted.Reach(i, -1, i);
    const uint64_t in_item = before_point[sorted.IndexAt(i - rank)] - place.before_with_cut;
    if (VoxelsIn(in_item) >= max_voxels) return sorted.StartsRun(i + 1) ? kOneVoxel + rank + 1 : 0;
    const uint32_t voxel = VoxelsIn(place.before + in_item);
    const uint32_t first_point = PointsIn(place.before + in_item);
    const uint32_t index = sorted.IndexAt(i);
    if (rank == 0) output.StartVoxel(voxel, first_point, sorted.LabelAt(i), sorted.layout);
    if (rank < max_points) output.point_indices[first_point + rank] = index;
    if (output.point_voxels != nullptr) output.point_voxels[index] = voxel;
    return 0;
  }
};

}  // namespace hashery::voxel_steps

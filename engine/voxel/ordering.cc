#include "engine/voxel/ordering.h"

#include "engine/device/executor.h"
#include "engine/device/readback.h"
#include "engine/voxel/mmcv_steps.h"
#include "engine/voxel/open3d_steps.h"

namespace hashery {
namespace {

using voxel_steps::ItemReport;
using voxel_steps::Mark;

struct ItemFindings {
  int64_t points;
  int64_t in_range_points;
  int64_t non_finite_points;
  int64_t points_in_cut_voxels;
  int64_t kept_points;
  int64_t all_voxels;
  int64_t kept_voxels;

  VoxelCounts ToCounts() const {
    return {kept_voxels,
            kept_points,
            {.non_finite_points = non_finite_points,
             .out_of_range_points = points - in_range_points - non_finite_points,
             .max_voxels_points = points_in_cut_voxels,
             .max_points_per_voxel_points = in_range_points - points_in_cut_voxels - kept_points,
             .voxels = all_voxels - kept_voxels}};
  }
};

// `marks` starts at the item's first stretch.
ItemFindings ReadMarks(const Mark* marks, int64_t points) {
  const Mark& start = marks[voxel_steps::kInKeptVoxels];
  const Mark& cut = marks[voxel_steps::kInCutVoxels];
  const Mark& outside = marks[voxel_steps::kOutOfRange];
  return {.points = points,
          .in_range_points = outside.position - start.position,
          .non_finite_points =
              marks[voxel_steps::kStretches].position - marks[voxel_steps::kNotFinite].position,
          .points_in_cut_voxels = outside.position - cut.position,
          .kept_points = cut.kept_points - start.kept_points,
          .all_voxels = outside.all_voxels - start.all_voxels,
          .kept_voxels = cut.kept_voxels - start.kept_voxels};
}

// `reports` starts at the item's.
ItemFindings ReadReports(const ItemReport* reports, int64_t points) {
  const ItemReport& own = reports[0];
  return {.points = points,
          .in_range_points = own.starts[ItemReport::kOutOfRange] - own.starts[ItemReport::kInRange],
          .non_finite_points =
              reports[1].starts[ItemReport::kInRange] - own.starts[ItemReport::kNotFinite],
          .points_in_cut_voxels = own.points_in_cut_voxels,
          .kept_points = voxel_steps::PointsIn(own.kept),
          .all_voxels = own.all_voxels,
          .kept_voxels = voxel_steps::VoxelsIn(own.kept)};
}

// `read` takes an item and its number of points.
template <typename Read>
std::vector<VoxelCounts> CountItems(std::span<const int64_t> row_splits, const Read& read) {
  std::vector<VoxelCounts> items(row_splits.size() - 1);
  for (size_t item = 0; item < items.size(); ++item) {
    items[item] = read(item, row_splits[item + 1] - row_splits[item]).ToCounts();
  }
  return items;
}

}  // namespace

absl::StatusOr<std::vector<VoxelCounts>> OrderByCell(Device& device, const OrderingInput& input) {
  const int64_t count = input.sorted.count;
  const int64_t batch = input.sorted.layout.batch;
  const bool needs_ranks = batch > 1 && input.max_voxels < count;
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint32_t> ranks,
                           device.Allocate<uint32_t>(needs_ranks ? count + batch : 0));
  HASHERY_ASSIGN_OR_RETURN(const Readback<Mark> readback,
                           Readback<Mark>::Create(device, batch * voxel_steps::kStretches + 1));
  uint32_t* voxels_before_item = needs_ranks ? ranks.data() + count : nullptr;
  if (needs_ranks) {
    Scan(device, count, voxel_steps::RankVoxels{input.sorted, ranks.data(), voxels_before_item});
  }
  Scan(device, count + 1,
       voxel_steps::WriteInSortedOrder{input.sorted, input.max_points, input.max_voxels,
                                       ranks.data(), voxels_before_item, input.output,
                                       readback.for_steps()});
  HASHERY_ASSIGN_OR_RETURN(const std::span<const Mark> marks, readback.Wait());
  return CountItems(input.row_splits, [&](size_t item, int64_t points) {
    return ReadMarks(&marks[item * voxel_steps::kStretches], points);
  });
}

absl::StatusOr<std::vector<VoxelCounts>> OrderByAppearance(Device& device,
                                                           const OrderingInput& input) {
  const int64_t points = input.row_splits.back();
  const int64_t batch = input.sorted.layout.batch;
  const int64_t count = input.sorted.count;
  // One buffer, since each allocation costs as much as a short step.
  HASHERY_ASSIGN_OR_RETURN(const Buffer<std::byte> memory,
                           device.Allocate(batch * int64_t{sizeof(voxel_steps::ItemPlace)} +
                                           (points + 1) * int64_t{sizeof(uint64_t)} +
                                           (points + count) * int64_t{sizeof(uint32_t)}));
  auto* const places = reinterpret_cast<voxel_steps::ItemPlace*>(memory.data());
  auto* const before_point = reinterpret_cast<uint64_t*>(places + batch);
  auto* const kept_if_first = reinterpret_cast<uint32_t*>(before_point + points + 1);
  uint32_t* const points_before_voxel = kept_if_first + points;
  HASHERY_ASSIGN_OR_RETURN(const auto readback, Readback<ItemReport>::Create(device, batch + 1));
  ItemReport* const reports = readback.for_steps();

  if (count < points) device.Fill(kept_if_first, 0, points * int64_t{sizeof(uint32_t)});
  ForEach(device, count + 1,
          voxel_steps::MeasureRuns{input.sorted, input.max_points, kept_if_first, reports});
  Scan(device, points + 1,
       voxel_steps::NumberByAppearance{points, kept_if_first, before_point, points_before_voxel});
  Scan(device, batch,
       voxel_steps::PlaceItems{input.row_splits_for_steps, batch, input.max_voxels, before_point,
                               points_before_voxel, places, reports, input.output});
  ForEachInWarps(
      device, count,
      voxel_steps::WriteInOrderOfAppearance{input.sorted, input.max_points, input.max_voxels,
                                            before_point, places, reports, input.output});
  HASHERY_ASSIGN_OR_RETURN(const std::span<const ItemReport> read, readback.Wait());
  return CountItems(input.row_splits, [&](size_t item, int64_t item_points) {
    return ReadReports(&read[item], item_points);
  });
}

}  // namespace hashery

#include "engine/voxel/grid.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/device/executor.h"
#include "engine/device/readback.h"
#include "engine/voxel/points.h"

namespace hashery {
namespace {

using grid_steps::Cell;
using grid_steps::RegionTest;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

RegionTest TestFor(const std::optional<Region>& region) {
  if (!region) return {};
  if (const auto* box = std::get_if<Box>(&*region)) return {RegionTest::Kind::kBox, *box};
  return {.kind = RegionTest::Kind::kSphere, .sphere = std::get<Sphere>(*region)};
}

absl::Status InGridWords(const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrReplaceAll(status.message(), {{"the table", "the grid"},
                                                                {" keys", " voxels"},
                                                                {"max_rows", "max_voxels"}})};
}

}  // namespace

absl::Status ValidateGridPoints(const TensorType& points,
                                const std::vector<FeatureSpec>& features) {
  const auto add_name = [](std::string* text, const FeatureSpec& each) { *text += each.name; };
  const int64_t columns = 3 + std::ssize(features);
  HASHERY_RETURN_IF_ERROR(ValidatePoints(points, columns,
                                         absl::StrCat("for x, y, z", features.empty() ? "" : ", ",
                                                      absl::StrJoin(features, ", ", add_name))));
  return ValidateNotTransposed(points, 3, columns, "leave out the columns that the grid ignores");
}

AnyPoints PointsAt(const TensorType& type, const void* data) {
  return {data, type.dtype == DType::kFloat64, type.shape[0], type.shape[1]};
}

grid_steps::GridView Grid::View() const {
  const RowStore& rows = table_.rows();
  grid_steps::GridView view{geometry(), rows.stored_keys(),
                            reinterpret_cast<grid_steps::Voxel*>(rows.column(0))};
  if (!spec_.features.empty()) view.features = reinterpret_cast<uint64_t*>(rows.column(1));
  for (const FeatureSpec& feature : spec_.features) view.rules[view.feature_count++] = feature.rule;
  return view;
}

absl::StatusOr<LocatedPoints> Grid::Locate(const AnyPoints& points,
                                           const InsertPointsOptions& options) const {
  LocatedPoints located{points};
  HASHERY_ASSIGN_OR_RETURN(located.cells, device_.Allocate<Cell>(points.count));
  HASHERY_ASSIGN_OR_RETURN(located.placements,
                           device_.Allocate<grid_steps::Placement>(points.count));
  HASHERY_ASSIGN_OR_RETURN(const auto readback, Readback<int64_t>::Create(device_, 1));
  // One word is short enough to be in host memory.
  int64_t& point_without_cell = *readback.for_steps() = -1;
  HASHERY_ASSIGN_OR_RETURN(
      const int64_t sum,
      ScanAndCount(device_, points.count,
                   grid_steps::LocatePoints{
                       points, geometry(), options.pose.has_value(), options.pose.value_or(Pose()),
                       options.min_range, options.max_range.value_or(kInfinity),
                       located.cells.data(), located.placements.data(), &point_without_cell}));
  if (point_without_cell >= 0) {
    return InvalidArgument("points: point ", point_without_cell,
                           " is past the limit of 2^31 cells from the grid's ", "origin, which is ",
                           0x1p31 * std::ranges::min(spec_.voxel_size), " at this voxel size; ",
                           "create the grid with an origin near the points, or with larger voxels");
  }
  InsertedPoints& counts = located.counts;
  counts = {.points_kept = sum & 0xffffffff, .non_finite_points = sum >> 32};
  counts.out_of_range_points = points.count - counts.points_kept - counts.non_finite_points;
  return located;
}

absl::Status Grid::Add(LocatedPoints& located, double time) {
  const int64_t count = located.counts.points_kept;
  HASHERY_ASSIGN_OR_RETURN(located.rows, device_.Allocate<int64_t>(count));
  HASHERY_ASSIGN_OR_RETURN(located.inserted, device_.Allocate<bool>(count));
  std::optional<Sorter<uint32_t>> by_row;
  if (std::ranges::any_of(spec_.features, [](const FeatureSpec& feature) {
        return feature.rule == FeatureRule::kMean || feature.rule == FeatureRule::kLatest;
      })) {
    HASHERY_ASSIGN_OR_RETURN(by_row, Sorter<uint32_t>::Create(device_, count));
  }
  const int64_t size_before = table_.size();
  HASHERY_RETURN_IF_ERROR(InGridWords(table_
                                          .Insert({.keys = located.cells.data(),
                                                   .count = count,
                                                   .rows = located.rows.data(),
                                                   .inserted = located.inserted.data()})
                                          .status()));
  located.counts.new_voxels = table_.size() - size_before;

  const grid_steps::GridView view = View();
  ForEachInWarps(device_, count,
                 grid_steps::AccumulatePoints{view, located.points, located.placements.data(),
                                              located.rows.data(), OrderedBits(time)});
  if (!by_row) return absl::OkStatus();
  SortByRow(device_, located.rows.data(), count, table_.rows().end(), *by_row);
  ForEachTile(device_, count, view.feature_count,
              grid_steps::FoldOrderedFeatures{view, located.points, located.placements.data(),
                                              by_row->keys(), by_row->values(), count});
  return absl::OkStatus();
}

absl::Status Grid::FindCells(const void* cells, int64_t count, const VoxelOutput& output) {
  return table_.Find({cells, count, output.rows});
}

absl::Status Grid::FindPoints(const AnyPoints& points, const VoxelOutput& output) {
  HASHERY_ASSIGN_OR_RETURN(const Buffer<bool> has_cell, device_.Allocate<bool>(points.count));
  ForEach(device_, points.count,
          grid_steps::CellsOfPoints{points, geometry(), output.coords, has_cell.data()});
  HASHERY_RETURN_IF_ERROR(FindCells(output.coords, points.count, output));
  ForEach(device_, points.count, grid_steps::ForgetPointsWithoutCell{has_cell.data(), output.rows});
  return absl::OkStatus();
}

void Grid::Read(int64_t count, const VoxelOutput& output) const {
  ForEach(device_, count, grid_steps::ReadVoxels{View(), output});
}

grid_steps::ListVoxels Grid::Listing(const VoxelFilter& filter) const {
  return {View(), TestFor(filter.inside), TestFor(filter.outside),
          filter.older_than.value_or(kInfinity), static_cast<uint64_t>(filter.min_count)};
}

absl::StatusOr<int64_t> Grid::List(const VoxelFilter& filter, int64_t first, int64_t end,
                                   int64_t most, const VoxelOutput& output) const {
  grid_steps::ListVoxels listing = Listing(filter);
  listing.first = first;
  listing.most = most;
  listing.rows = output.rows;
  const int64_t rows = std::max<int64_t>(std::min(end, table_.rows().end()) - first, 0);
  HASHERY_ASSIGN_OR_RETURN(const int64_t count, ScanAndCount(device_, rows, listing));
  return std::min(count, most);
}

absl::StatusOr<int64_t> Grid::Erase(const VoxelFilter& filter, Table::PrepareErase prepare) {
  grid_steps::ListVoxels listing = Listing(filter);
  const int64_t end = table_.rows().end();
  HASHERY_ASSIGN_OR_RETURN(const int64_t count, ScanAndCount(device_, end, listing));
  HASHERY_RETURN_IF_ERROR(prepare(count));
  HASHERY_RETURN_IF_ERROR(table_.EraseRows(count, [&](uint32_t* list) {
    listing.most = count;
    listing.narrow_rows = list;
    Scan(device_, end, listing);
  }));
  return count;
}

}  // namespace hashery

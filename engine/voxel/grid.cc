#include "engine/voxel/grid.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/core/internal/point_checks.h"
#include "engine/core/internal/wall_clock.h"
#include "engine/device/executor.h"

namespace hashery {
namespace {

using grid_steps::Cell;
using grid_steps::RegionTest;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

absl::Status InGridWords(const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrReplaceAll(status.message(), {{"the table", "the grid"},
                                                                {" keys", " voxels"},
                                                                {"max_rows", "max_voxels"}})};
}

// Calls `queue_steps` with the batch's OneRequest or MergedRequests.
template <typename QueueSteps>
auto WithRequests(const LocatedPoints& located, const QueueSteps& queue_steps) {
  const Buffer<grid_steps::Request>& merged = located.merged_requests;
  return merged.size() > 0 ? queue_steps(grid_steps::MergedRequests{merged.data(), merged.size()})
                           : queue_steps(grid_steps::OneRequest{located.requests.front()});
}

}  // namespace

InsertedPoints LocatedPoints::CountsOf(size_t request) const {
  if (requests.size() == 1) return counts;
  const auto [not_finite] = tallies_on_host.data()[request].of_all;
  const auto [kept, new_voxels, not_finite_values] = tallies_on_host.data()[request].of_kept;
  const int64_t all = requests[request].end - (request == 0 ? 0 : requests[request - 1].end);
  return {kept, new_voxels, not_finite, all - kept - not_finite, not_finite_values};
}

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
  const grid_steps::StateLayout layout(spec_);
  // The table has a column for each part of a state that is not empty.
  int column = 0;
  const auto next = [&](int words) { return words > 0 ? rows.column(column++) : nullptr; };
  return {geometry(),
          rows.stored_keys(),
          layout,
          {reinterpret_cast<grid_steps::Voxel*>(next(grid_steps::StateLayout::kVoxelWords)),
           reinterpret_cast<uint64_t*>(next(layout.feature_count)),
           reinterpret_cast<uint64_t*>(next(layout.extra_count)),
           reinterpret_cast<grid_steps::Moments*>(next(layout.moment_words)),
           reinterpret_cast<uint32_t*>(next(layout.tally_words))}};
}

absl::Status Grid::OutOfReach(absl::string_view what, int64_t number) const {
  return InvalidArgument(what, "s: ", what, " ", number,
                         " is past the limit of 2^31 cells from the grid's origin, which is ",
                         0x1p31 * std::ranges::min(spec_.voxel_size), " at this voxel size; ",
                         "create the grid with an origin near the points, or with larger voxels");
}

grid_steps::Request Grid::RequestOf(const InsertPointsOptions& options, int64_t end) const {
  return {end,
          options.pose.has_value(),
          options.pose.value_or(Pose()),
          options.min_range,
          options.max_range.value_or(kInfinity),
          Float32Limits(spec_.voxel_size, options.pose),
          OrderedBits(options.time.value_or(SecondsSince1970()))};
}

absl::StatusOr<LocatedPoints> Grid::LocateFor(const grid_steps::StateLayout& layout,
                                              const AnyPoints& points,
                                              std::vector<grid_steps::Request> requests) const {
  using Tally = grid_steps::TallyRequests::Tally;
  LocatedPoints located{points, std::move(requests)};
  if (const int64_t merged = std::ssize(located.requests); merged > 1) {
    HASHERY_ASSIGN_OR_RETURN(located.tallies, device_.Allocate<Tally>(merged));
    HASHERY_ASSIGN_OR_RETURN(located.tallies_on_host,
                             device_.Allocate<Tally>(merged, MemoryKind::kPinned));
    HASHERY_ASSIGN_OR_RETURN(located.merged_requests,
                             device_.Allocate<grid_steps::Request>(merged));
    device_.Copy(located.merged_requests.data(), located.requests.data(),
                 located.merged_requests.bytes());
  }
  HASHERY_ASSIGN_OR_RETURN(located.cells, device_.Allocate<Cell>(points.count));
  HASHERY_ASSIGN_OR_RETURN(located.placements,
                           device_.Allocate<grid_steps::Placement>(points.count));
  HASHERY_ASSIGN_OR_RETURN(const auto readback, Readback<grid_steps::Oddities>::Create(device_, 1));
  // A Readback this short is in host memory.
  grid_steps::Oddities& oddities = *readback.for_steps() = {};
  const auto locate = [&]<typename Requests>(const Requests& each) {
    return ScanAndCount(
        device_, points.count,
        grid_steps::LocatePoints<Requests>{points, geometry(), each, layout, located.cells.data(),
                                           located.placements.data(), &oddities});
  };
  HASHERY_ASSIGN_OR_RETURN(const int64_t sum, WithRequests(located, locate));
  if (oddities.point_without_cell >= 0) return OutOfReach("point", oddities.point_without_cell);
  if (const int64_t value = oddities.value_without_class; value >= 0) {
    return WithContext(NotAClass(spec_.features[value % kMaxFeatures]),
                       absl::StrCat("points: point ", value / kMaxFeatures));
  }
  for (int axis = 0; axis < 3; ++axis) {
    if (oddities.coarse_axes[axis] == 0) continue;
    // Merged requests that fail run again one by one, so only a lone request's message is shown.
    return Float32IsTooCoarse(axis, located.requests.front().float32_limits[axis],
                              "leave strays out with max_range");
  }
  InsertedPoints& counts = located.counts;
  counts = {.points_kept = sum & 0xffffffff, .non_finite_points = sum >> 32};
  counts.out_of_range_points = points.count - counts.points_kept - counts.non_finite_points;
  if (oddities.has_non_finite_value != 0 && located.requests.size() == 1) {
    HASHERY_ASSIGN_OR_RETURN(
        counts.non_finite_values,
        ScanAndCount(device_, counts.points_kept,
                     grid_steps::CountNonFiniteValues{points, layout.feature_count,
                                                      located.placements.data()}));
  }
  return located;
}

absl::StatusOr<int64_t> Grid::InsertCells(const Buffer<Cell>& cells, int64_t count,
                                          Buffer<int64_t>& rows, Buffer<bool>& inserted) {
  HASHERY_ASSIGN_OR_RETURN(rows, device_.Allocate<int64_t>(count));
  HASHERY_ASSIGN_OR_RETURN(inserted, device_.Allocate<bool>(count));
  const int64_t size_before = table_.size();
  const InsertBatch batch{
      .keys = cells.data(), .count = count, .rows = rows.data(), .inserted = inserted.data()};
  HASHERY_RETURN_IF_ERROR(InGridWords(table_.Insert(batch).status()));
  return table_.size() - size_before;
}

absl::Status Grid::Add(LocatedPoints& located) {
  const int64_t count = located.counts.points_kept;
  std::optional<Sorter<uint32_t>> by_row;
  if (std::ranges::any_of(spec_.features, IsOrdered, &FeatureSpec::rule)) {
    HASHERY_ASSIGN_OR_RETURN(by_row, Sorter<uint32_t>::Create(device_, count));
  }
  HASHERY_ASSIGN_OR_RETURN(located.counts.new_voxels,
                           InsertCells(located.cells, count, located.rows, located.inserted));

  const grid_steps::GridView view = View();
  const grid_steps::Placement* placements = located.placements.data();
  WithRequests(located, [&]<typename Requests>(const Requests& requests) {
    if (by_row) {
      SortByRow(device_, located.rows.data(), count, table_.rows().end(), *by_row);
      const grid_steps::FoldOrderedFeatures<Requests> fold{
          view, located.points, placements, by_row->keys(), by_row->values(), count, requests};
      ForEachInWarps(device_, view.layout.feature_count * fold.elements_of_feature(), fold);
    }
    ForEachInWarps(device_, count,
                   grid_steps::AccumulatePoints<Requests>{view, located.points, placements,
                                                          located.rows.data(), requests});
    if constexpr (Requests::kAreMerged) {
      device_.Fill(located.tallies.data(), 0, located.tallies.bytes());
      ForEachInWarps(
          device_, located.points.count,
          grid_steps::TallyRequests{located.points, view.layout.feature_count, requests, count,
                                    placements, located.inserted.data(), located.tallies.data()});
      device_.Copy(located.tallies_on_host.data(), located.tallies.data(), located.tallies.bytes());
    }
  });
  return absl::OkStatus();
}

absl::StatusOr<LocatedVoxels> Grid::LocateVoxels(const GridSpec& source, const void* cells,
                                                 const uint64_t* states, int64_t count,
                                                 const std::optional<Pose>& pose) const {
  LocatedVoxels located{{static_cast<const Cell*>(cells),
                         states,
                         pose.has_value(),
                         pose.value_or(Pose()),
                         {source.origin, source.voxel_size}},
                        {.voxels = count}};
  HASHERY_ASSIGN_OR_RETURN(located.cells, device_.Allocate<Cell>(count));
  HASHERY_ASSIGN_OR_RETURN(const auto readback,
                           Readback<grid_steps::RefusedVoxels>::Create(device_, 1));
  // A Readback this short is in host memory.
  grid_steps::RefusedVoxels& refused = *readback.for_steps() = {};
  ForEach(device_, count,
          grid_steps::LocateVoxels{grid_steps::StateLayout(spec_), geometry(), located.incoming,
                                   located.cells.data(), &refused});
  HASHERY_RETURN_IF_ERROR(device_.Wait());
  if (refused.malformed >= 0) {
    return InvalidArgument("states: that of voxel ", refused.malformed, " could not come from ",
                           "points; pass states on as a scan or an export gave them");
  }
  if (refused.without_cell >= 0) return OutOfReach("voxel", refused.without_cell);
  return located;
}

absl::Status Grid::Add(LocatedVoxels& located) {
  const int64_t count = located.counts.voxels;
  HASHERY_ASSIGN_OR_RETURN(auto by_row, Sorter<uint32_t>::Create(device_, count));
  HASHERY_ASSIGN_OR_RETURN(located.counts.new_voxels,
                           InsertCells(located.cells, count, located.rows, located.inserted));
  SortByRow(device_, located.rows.data(), count, table_.rows().end(), by_row);
  ForEach(device_, count,
          grid_steps::AddVoxels{View(), located.incoming, by_row.keys(), by_row.values(), count});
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
  const grid_steps::GridView view = View();
  ForEach(device_, count, grid_steps::ReadVoxels{view, output});
  if (output.normals != nullptr) ForEach(device_, count, grid_steps::ReadShapes{view, output});
  if (output.states != nullptr) {
    ForEachTile(device_, count, view.layout.words(), grid_steps::PackStates{view, output});
  }
}

grid_steps::ListVoxels Grid::Listing(const VoxelFilter& filter) const {
  return {View(), RegionTest::Of(filter.inside), RegionTest::Of(filter.outside),
          filter.older_than.value_or(kInfinity), static_cast<uint64_t>(filter.min_count)};
}

absl::StatusOr<int64_t> Grid::Count(const VoxelFilter& filter) const {
  return ScanAndCount(device_, table_.rows().end(), Listing(filter));
}

absl::StatusOr<Readback<CoarseAxes>> Grid::FlagCoarseQueries(const AnyPoints& points) const {
  HASHERY_ASSIGN_OR_RETURN(auto flags, Readback<CoarseAxes>::Create(device_, 1));
  // A Readback this short is in host memory.
  *flags.for_steps() = {};
  ForEach(
      device_, points.is_float64 ? 0 : points.count,
      grid_steps::FlagCoarseQueries{points, Float32Limits(spec_.voxel_size), flags.for_steps()});
  return flags;
}

// Where the grid has nothing, such a point is a stray, and its rounding changes no answer.
absl::Status Grid::CheckCoarseQueries(const Readback<CoarseAxes>& flags) const {
  for (int axis = 0; axis < 3; ++axis) {
    if ((*flags.for_steps())[axis] == 0) continue;
    const double limit = Float32Limit(spec_.voxel_size[axis]);
    Box fine{{-kInfinity, -kInfinity, -kInfinity}, {kInfinity, kInfinity, kInfinity}};
    fine.min[axis] = -limit;
    fine.max[axis] = limit;
    HASHERY_ASSIGN_OR_RETURN(const int64_t far_voxels, Count({.outside = fine}));
    if (far_voxels > 0) return Float32IsTooCoarse(axis, limit, "leave strays out");
  }
  return absl::OkStatus();
}

absl::Status Grid::CheckTimeScale(const VoxelFilter& filter) const {
  if (!filter.uses_clock || !filter.older_than) return absl::OkStatus();
  const double now = SecondsSince1970();
  HASHERY_ASSIGN_OR_RETURN(const int64_t too_low, Count({.older_than = now / 2}));
  HASHERY_ASSIGN_OR_RETURN(const int64_t not_too_high, Count({.older_than = now * 2}));
  const int64_t others = too_low + table_.size() - not_too_high;
  if (others == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "older_than: an age needs times in seconds since 1970, but ", others, " of the grid's ",
      table_.size(), " voxels have a time far ", too_low > 0 ? "below" : "above",
      " the clock's; give a time on the grid's own scale, as a number with no unit"));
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

absl::Status Grid::Erase(const VoxelFilter& filter, int64_t count) {
  return table_.EraseRows(count, [&](uint32_t* list) {
    grid_steps::ListVoxels listing = Listing(filter);
    listing.most = count;
    listing.narrow_rows = list;
    Scan(device_, table_.rows().end(), listing);
  });
}

}  // namespace hashery

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/device/executor.h"
#include "engine/occupancy/occupancy_map.h"

namespace hashery {
namespace {

using CellRange = std::array<int64_t, 2>;

constexpr double kFarthestCell = 0x1p31;

// The first and the last cell whose center is within the bounds, by the test that steps make.
CellRange CellsWithin(const occupancy_steps::Lattice& lattice, const Interval& bounds) {
  const auto near = [&](double x) {
    return static_cast<int64_t>(std::clamp(x / lattice.size(), -kFarthestCell, kFarthestCell));
  };
  CellRange cells = {near(bounds[0]) - 2, near(bounds[1]) + 2};
  for (int tries = 0; tries < 4; ++tries) {
    if (lattice.Center(cells[0]) < bounds[0]) ++cells[0];
    if (lattice.Center(cells[1]) > bounds[1]) --cells[1];
  }
  return cells;
}

}  // namespace

absl::StatusOr<CostmapFrame> OccupancyMap::FrameCostmap(const CostmapBounds& bounds) const {
  constexpr double kFar = std::numeric_limits<double>::infinity();
  const std::array<Interval, 3> given = {bounds.x.value_or(Interval{-kFar, kFar}),
                                         bounds.y.value_or(Interval{-kFar, kFar}), bounds.z};
  CostmapFrame frame;
  std::array<CellRange, 3> cells{};
  for (int axis = 0; axis < 3; ++axis) {
    frame.box.min[axis] = given[axis][0];
    frame.box.max[axis] = given[axis][1];
    for (const double bound : given[axis]) {
      // The heights only choose cells, but x and y also place the result.
      if (axis == 2 || std::isinf(bound) || std::abs(bound) <= kFarthestCell * lattice_.size())
        continue;
      return InvalidArgument(std::string(1, "xy"[axis]), ": got ", bound, ", expected at most ",
                             kFarthestCell * lattice_.size(), " from 0, where the map ends");
    }
    cells[axis] = CellsWithin(lattice_, given[axis]);
    if (cells[axis][0] <= cells[axis][1]) continue;
    return InvalidArgument(std::string(1, "xyz"[axis]), ": no cell has its center from ",
                           given[axis][0], " to ", given[axis][1], "; give bounds at least ",
                           spec_.voxel_size, " apart");
  }

  // A side that has no bound ends at the outermost known cell.
  using occupancy_steps::Footprint;
  HASHERY_ASSIGN_OR_RETURN(const Buffer<Footprint> on_device, device_.Allocate<Footprint>(1));
  device_.Fill(on_device.data(), 0, on_device.bytes());
  ForEach(device_, table_.rows().end() * kBlockEdge,
          occupancy_steps::MeasureFootprint{Select({.inside = frame.box}), on_device.data()},
          occupancy_steps::kPlaneCells);
  HASHERY_ASSIGN_OR_RETURN(const Footprint known, device_.Read(on_device.data()));
  for (int axis = 0; axis < 2; ++axis) {
    constexpr int64_t kZero = int64_t{1} << 31;
    if (std::isinf(given[axis][0])) cells[axis][0] = kZero - 1 - known.below[axis];
    if (std::isinf(given[axis][1])) cells[axis][1] = known.above[axis] - kZero;
    const bool is_open = std::isinf(given[axis][0]) || std::isinf(given[axis][1]);
    if (is_open && known.above[axis] == 0) return frame;
  }
  frame.corner = {cells[0][0], cells[1][0]};
  frame.width = cells[0][1] - cells[0][0] + 1;
  frame.height = cells[1][1] - cells[1][0] + 1;
  if (frame.width <= kMaxElements / frame.height) return frame;
  return ResourceExhausted("the costmap would have ", frame.width, " by ", frame.height,
                           " cells, past the limit of ", kMaxElements,
                           "; ask for a part of it with x and y");
}

void OccupancyMap::PaintCostmap(const CostmapFrame& frame, int8_t* costs) const {
  if (frame.width == 0) return;
  device_.Fill(costs, static_cast<uint8_t>(kUnknownCost), frame.width * frame.height);
  // An occupied cell counts for more than the free ones above and below it, so it comes last.
  for (const CellState state : {CellState::kFree, CellState::kOccupied}) {
    const int8_t cost = state == CellState::kFree ? kFreeCost : kOccupiedCost;
    ForEach(device_, table_.rows().end() * kBlockEdge,
            occupancy_steps::PaintColumns{Select({.inside = frame.box, .state = state}),
                                          frame.corner, frame.width, cost, costs},
            occupancy_steps::kPlaneCells);
  }
}

}  // namespace hashery

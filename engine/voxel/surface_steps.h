#pragma once

// The first half of each iteration of a registration: every sampled voxel of the scan gets the
// piece of surface that is nearest to it in the grid.

#include <cstdint>

#include "engine/voxel/marked_search.h"

namespace hashery::grid_steps {

// A voxel, and the shape of the 27 cells around it.
struct Surface {
  Position centroid;
  Position normal;
  Spread shape;  // The covariance, scaled to a trace of 1.
  bool has_shape;
  bool is_plane;
  // A plane beyond doubt. A lidar's ring that bends from a floor up a wall lies in a plane too,
  // which faces along the corridor and travels with the sensor.
  bool is_firm;
};

// Each voxel nearby counts as one point at its centroid, so that the side nearer to the sensor does
// not outweigh the other. A grid with covariance adds each voxel's own. Only the tile's first
// thread gets the result.
HASHERY_HOST_DEVICE Surface SurfaceAround(const CellSearch& cells, int64_t row, const Tile& tile) {
  constexpr int kFewestVoxels = 4;
  // In longest edges, squared. One ring of a lidar is narrower, and tells no plane.
  constexpr double kLeastWidth = 0.03;
  constexpr double kMostThicknessForWidth = 0.3;
  constexpr int kFewestFirmVoxels = 7;
  constexpr double kLeastFirmWidth = 0.2;
  constexpr double kMostFirmThicknessForWidth = 0.1;
  // Sums of integers do not depend on how the threads share the cells.
  constexpr double kUnits = 0x1p40;

  const GridView& grid = cells.grid();
  const Position sizes = Times(grid.geometry.voxel_size, 1 / grid.geometry.longest_edge());
  std::array<int64_t, 10> sums{};  // A Spread of products, three offsets, and the count.
  for (int number = tile.thread; number < 27; number += tile.size) {
    const std::array<int, 3> at = {number % 3 - 1, number / 3 % 3 - 1, number / 9 - 1};
    const int64_t other = cells.RowAt(grid.CellOf(row), at[0], at[1], at[2]);
    if (other == kNoRow) continue;
    const VoxelState state = grid.StateOf(other);
    Position p;
    HASHERY_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      p[axis] = (at[axis] + state.voxel->MeanOffset(axis)) * sizes[axis];
      sums[6 + axis] += static_cast<int64_t>(p[axis] * kUnits);
    }
    Spread products = Spread::Along(p);
    if (state.moments != nullptr) products = products + state.Covariance().StretchedBy(sizes);
    HASHERY_UNROLL
    for (int k = 0; k < 6; ++k) {
      // A merge of much larger voxels can leave any covariance.
      const double entry = products.entries[k];
      sums[k] += std::abs(entry) < 1e4 ? static_cast<int64_t>(entry * kUnits) : 0;
    }
    ++sums[9];
  }
  SumOverTile(tile, sums);
  if (tile.thread != 0 || sums[9] < kFewestVoxels) return {};

  const double share = 1 / (kUnits * static_cast<double>(sums[9]));
  const auto mean = [&](int k) { return static_cast<double>(sums[k]) * share; };
  const Spread covariance = Spread{{mean(0), mean(1), mean(2), mean(3), mean(4), mean(5)}} +
                            Spread::Along({mean(6), mean(7), mean(8)}) * -1;
  const PlaneFit plane = FitPlane(covariance);
  if (!(covariance.trace() > kLeastWidth)) return {};
  return {grid.CentroidOf(row),
          plane.normal,
          covariance * (1 / covariance.trace()),
          true,
          plane.width > kLeastWidth && plane.thickness < kMostThicknessForWidth * plane.width,
          sums[9] >= kFewestFirmVoxels && plane.width > kLeastFirmWidth &&
              plane.thickness < kMostFirmThicknessForWidth * plane.width};
}

// Some of a list, spread evenly over it.
struct Sample {
  int64_t count;
  int64_t out_of;

  HASHERY_HOST_DEVICE int64_t operator[](int64_t i) const { return i * out_of / count; }
};

// Gives each of the scan's voxels its key, as a table would.
struct WriteScanCells {
  const Cell* cells_of_points;
  const int64_t* rows;
  const bool* inserted;
  Cell* cells;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    if (inserted[i]) cells[rows[i]] = cells_of_points[i];
  }
};

// One sampled voxel of the scan, where the guess puts it, and its partner in the grid.
struct SurfacePair {
  Surface own;
  Neighbour nearest;
  int64_t partner_row;  // The last that was nearest, whose surface is kept for the next iteration.
  Surface partner;
};

struct DescribeScan {
  CellSearch scan;
  Sample rows;
  SurfacePair* pairs;

  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    const Surface own = SurfaceAround(scan, rows[i], tile);
    if (tile.thread == 0) pairs[i] = {own, {0, kNoRow}, kNoRow};
  }
};

// Where a registration has got to. It stays on the device.
struct Alignment {
  Pose motion;     // From where the guess puts the scan.
  Position pivot;  // The sums' turns are about this point, which follows the matched voxels.
  std::array<double, 6> last_step;
  double step_share;  // Halved whenever a step turns back, so that two matchings cannot alternate.
  int32_t settled_stages;
  int32_t iterations;
  bool is_lost;  // Too few voxels have a partner.
};

// What the iterations of one stage share. Those queued after it has settled do nothing.
struct AlignmentStage {
  int32_t number;
  double radius;
  double edge;  // The longest, which is the sums' unit of length.
  bool is_gaussian;
  Sample sample;
  SurfacePair* pairs;
  Alignment* alignment;

  HASHERY_HOST_DEVICE bool is_over() const {
    return alignment->settled_stages > number || alignment->is_lost;
  }
};

// Asks for the marks around where the guess puts each voxel. Few move out of those.
struct WantMarksOfPairs {
  CellSearch cells;
  CellMarks marks;
  const SurfacePair* pairs;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const double distance = CellMarks::kFarthest * cells.grid().geometry.shortest_edge();
    if (pairs[i].own.has_shape) MarkedSearch(cells, marks).Want(pairs[i].own.centroid, distance);
  }
};

// With marks, it needs the largest tile, and a radius that they reach.
template <bool kHasMarks>
struct FindPartners {
  CellSearch cells;
  CellMarks marks;
  AlignmentStage stage;

  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    if (stage.is_over()) return;
    SurfacePair& pair = stage.pairs[stage.sample[i]];
    if (!(stage.is_gaussian ? pair.own.has_shape : pair.own.is_plane)) return;
    const int64_t known = pair.partner_row;
    const Position p = Move(stage.alignment->motion, pair.own.centroid);
    // The last partner bounds the search, and usually stays.
    Neighbour first{stage.radius, kNoRow};
    if (known != kNoRow) {
      const Neighbour last{Distance(p, cells.grid().CentroidOf(known)), known};
      if (last.Beats(first)) first = last;
    }
    if (tile.thread == 0) pair.nearest = first;
    WaitForTile(tile);
    if (const MarkedSearch marked(cells, marks); kHasMarks && marked.Covers(p, stage.radius)) {
      marked.Extend(p, CellSearch::kNothing, stage.radius, {&pair.nearest, 1}, tile);
    } else {
      cells.Extend(p, CellSearch::kNothing, stage.radius, {&pair.nearest, 1}, tile);
    }

    const int64_t row = pair.nearest.row;
    if (row == kNoRow || row == known) return;
    const Surface partner = SurfaceAround(cells, row, tile);
    if (tile.thread != 0) return;
    pair.partner_row = row;
    pair.partner = partner;
  }
};

}  // namespace hashery::grid_steps

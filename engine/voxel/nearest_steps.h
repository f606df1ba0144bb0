#pragma once

#include <cstdint>
#include <limits>

#include "engine/voxel/grid_views.h"

// The nearest voxel is found in rounds. Each looks at a box of cells around every point that is
// still open, twice as wide as the last, and settles the points whose best voxel is nearer than any
// outside the box can be. Once a box has more cells than the grid has rows, the rows are read
// instead.
namespace hashery::grid_steps {

struct Neighbour {
  double distance;
  int64_t row;

  HASHERY_HOST_DEVICE static Neighbour None() {
    return {std::numeric_limits<double>::infinity(), kNoRow};
  }
  // As unsigned, no row comes after every row.
  HASHERY_HOST_DEVICE bool Beats(const Neighbour& other) const {
    return distance < other.distance ||
           (distance == other.distance &&
            static_cast<uint64_t>(row) < static_cast<uint64_t>(other.row));
  }
};

// Some of the candidates of some of the open points.
struct CandidateBlock {
  static constexpr int64_t kSliceLength = 64;

  AnyPoints points;
  const uint32_t* open;  // From the block's first point on.
  int64_t first;         // The first candidate of each point.
  int64_t length;        // The candidates of each point.

  HASHERY_HOST_DEVICE int64_t slices() const { return CeilDiv(length, kSliceLength); }
};

struct OpenFinitePoints {
  AnyPoints points;
  Neighbour* best;
  uint32_t* open;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    return IsFinite(points.PositionOf(i)) ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    best[i] = Neighbour::None();
    if (own != 0) open[before] = static_cast<uint32_t>(i);
  }
};

// A cell outside the range of int32 wraps. That is harmless: it can only find a voxel that is far.
struct ListCellsAround {
  CandidateBlock block;
  Geometry geometry;
  std::array<uint32_t, 3> reach;
  Cell* cells;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const auto length = static_cast<uint32_t>(block.length);
    const Position p = block.points.PositionOf(block.open[static_cast<uint32_t>(i) / length]);
    auto number = static_cast<uint32_t>(block.first) + static_cast<uint32_t>(i) % length;
    for (int axis = 0; axis < 3; ++axis) {
      const double scaled = geometry.Scale(p, axis);
      const auto center = std::abs(scaled) < 0x1p40 ? static_cast<int64_t>(std::floor(scaled)) : 0;
      const uint32_t width = 2 * reach[axis] + 1;
      cells[i][axis] = static_cast<int32_t>(center - reach[axis] + number % width);
      number /= width;
    }
  }
};

struct FindBestOfSlices {
  CandidateBlock block;
  GridView grid;
  const int64_t* found_rows;  // Null if the candidates are the rows themselves.
  Neighbour* best_of_slice;

  HASHERY_HOST_DEVICE void operator()(int64_t slice) const {
    const int64_t point = slice / block.slices();
    const Position p = block.points.PositionOf(block.open[point]);
    Neighbour best = Neighbour::None();
    for (int64_t at = slice % block.slices(); at < block.length; at += block.slices()) {
      const int64_t row = found_rows ? found_rows[point * block.length + at] : block.first + at;
      if (!grid.stored.IsLive(row)) continue;
      const Neighbour candidate{Distance(p, grid.CentroidOf(row)), row};
      if (candidate.Beats(best)) best = candidate;
    }
    best_of_slice[slice] = best;
  }
};

struct MergeSlices {
  CandidateBlock block;
  const Neighbour* best_of_slice;
  Neighbour* best;

  HASHERY_HOST_DEVICE void operator()(int64_t point) const {
    Neighbour merged = best[block.open[point]];
    for (int64_t slice = point * block.slices(); slice < (point + 1) * block.slices(); ++slice) {
      if (best_of_slice[slice].Beats(merged)) merged = best_of_slice[slice];
    }
    best[block.open[point]] = merged;
  }
};

struct KeepPointsOpen {
  const uint32_t* open;
  const Neighbour* best;
  double covered;
  uint32_t* still_open;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    return best[open[i]].distance > covered ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own != 0) still_open[before] = open[i];
  }
};

struct ReportNeighbours {
  const Neighbour* best;
  double radius;
  int64_t* rows;
  double* distances;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const bool found = best[i].row != kNoRow && best[i].distance <= radius;
    rows[i] = found ? best[i].row : kNoRow;
    distances[i] = found ? best[i].distance : std::numeric_limits<double>::quiet_NaN();
  }
};

}  // namespace hashery::grid_steps

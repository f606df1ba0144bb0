#pragma once

#include <cstdint>

#include "engine/occupancy/map_views.h"

namespace hashery::occupancy_steps {

using grid_steps::CoarseAxes;

// A float32 position is too coarse to use where its values are further apart than a cell. Unless
// the map has a block there, it is only a stray, whose rounding changes no answer.
struct CoarseCheck {
  Position limits;
  CoarseAxes* axes;

  HASHERY_HOST_DEVICE void ReachedBlockFrom(const Position& p) const {
    grid_steps::FlagCoarseAxes(p, limits, *axes);
  }
};

// Looks up the cells that are given, or without any, those of the points.
struct FindCells {
  MapView map;
  IndexProbe index;
  const Cell* cells;
  AnyPoints points;
  CoarseCheck coarse;
  Cell* coords;
  float* log_odds;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const Position point = cells == nullptr ? points.PositionOf(i) : Position{};
    Cell cell = cells == nullptr ? Cell{} : cells[i];
    const bool has_cell = cells != nullptr || map.lattice.Locate(map.lattice.Round(point), cell);
    const int64_t row = has_cell ? index.RowOf(BlockOf(cell)) : kNoRow;
    if (row != kNoRow) coarse.ReachedBlockFrom(point);
    coords[i] = has_cell ? cell : Cell{};
    log_odds[i] = row == kNoRow ? kUnknown : map.CellsAt(row)[PlaceInBlock(cell)];
  }
};

// Arrays in device memory. proto/hashery/v1/occupancy.proto describes each field.
struct RayHitsOutput {
  bool* found;
  Cell* coords;
  double* distances;
};

struct RaysToCast {
  AnyPoints directions;
  AnyPoints origins;  // Without data if all rays start at `origin`.
  Position origin;
  double max_range;
};

struct CastRays {
  MapView map;
  IndexProbe index;
  RaysToCast rays;
  CoarseCheck coarse;
  RayHitsOutput output;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    Cell cell{};
    const double distance = Cast(i, cell);
    output.found[i] = distance >= 0;
    output.coords[i] = cell;
    output.distances[i] = distance >= 0 ? distance : std::numeric_limits<double>::quiet_NaN();
  }

  // Negative if the ray meets nothing.
  HASHERY_HOST_DEVICE double Cast(int64_t i, Cell& met) const {
    const Position given = rays.origins.data == nullptr ? rays.origin : rays.origins.PositionOf(i);
    const Position origin = map.lattice.Round(given);
    const Position along = rays.directions.PositionOf(i);
    const double length = grid_steps::Distance(along, {});
    Cell block{};
    if (!(length > 0) || !std::isfinite(length) || !map.lattice.Locate(origin, block)) return -1;
    Walk walk(map.lattice, origin, block,
              {static_cast<float>(along[0] / length), static_cast<float>(along[1] / length),
               static_cast<float>(along[2] / length)});
    const float* cells = CellsOf(block = BlockOf(block), given);
    for (double entry = 0; entry <= rays.max_range; walk.Advance()) {
      if (!AreEqual(BlockOf(walk.cell()), block)) {
        cells = CellsOf(block = BlockOf(walk.cell()), given);
      }
      if (cells != nullptr && IsOccupied(cells[PlaceInBlock(walk.cell())])) {
        met = walk.cell();
        return entry > 0 ? entry : 0;
      }
      entry = walk.exit();
    }
    return -1;
  }

  HASHERY_HOST_DEVICE const float* CellsOf(const Cell& block, const Position& origin) const {
    const int64_t row = index.RowOf(block);
    if (row == kNoRow) return nullptr;
    coarse.ReachedBlockFrom(origin);
    return map.CellsAt(row);
  }
};

}  // namespace hashery::occupancy_steps

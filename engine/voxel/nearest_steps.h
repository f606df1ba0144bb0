#pragma once

// Each point has a list of the nearest voxels so far, and a search offers it candidates. The list
// ends up the same in whatever order they come. Near a point the candidates come from the index,
// cell by cell. far_steps.h finds those that are further away.

#include <cstdint>
#include <limits>

#include "engine/device/cooperation.h"
#include "engine/index/probe.h"
#include "engine/voxel/grid_views.h"

namespace hashery::grid_steps {

struct Neighbour {
  double distance;
  int64_t row;

  // As unsigned, no row comes after every row.
  HASHERY_HOST_DEVICE bool Beats(const Neighbour& other) const {
    return distance < other.distance ||
           (distance == other.distance &&
            static_cast<uint64_t>(row) < static_cast<uint64_t>(other.row));
  }
};

// The nearest first. An entry that has no voxel yet has the radius of the search, and kNoRow.
struct NeighbourList {
  Neighbour* entries;
  int length;

  HASHERY_HOST_DEVICE Neighbour last() const { return entries[length - 1]; }

  HASHERY_HOST_DEVICE void Clear(double radius, const Tile& tile) const {
    for (int k = tile.thread; k < length; k += tile.size) entries[k] = {radius, kNoRow};
    WaitForTile(tile);
  }

  // A voxel may be offered twice.
  HASHERY_HOST_DEVICE void Offer(const Neighbour& candidate) const {
    int place = length;
    while (place > 0 && candidate.Beats(entries[place - 1])) --place;
    if (place == length || (place > 0 && entries[place - 1].row == candidate.row)) return;
    for (int k = length - 1; k > place; --k) entries[k] = entries[k - 1];
    entries[place] = candidate;
  }
};

struct NeighbourLists {
  Neighbour* entries;
  int length;

  HASHERY_HOST_DEVICE NeighbourList operator[](int64_t point) const {
    return {entries + point * length, length};
  }
};

// A cell whose coordinates wrap.
using WrappedCell = std::array<uint32_t, 3>;

// Looks through ever wider boxes of cells around a point, until no other cell can hold a voxel that
// belongs in the point's list. The threads of a tile share out the cells.
class CellSearch {
 public:
  // As the distance searched so far.
  static constexpr double kNothing = -1;
  // Each box reaches this many times as far as the last.
  static constexpr double kGrowth = 3;

  CellSearch(const GridView& grid, const IndexProbe& probe)
      : grid_(grid), probe_(probe), edge_(grid.geometry.shortest_edge()) {
    for (int axis = 0; axis < 3; ++axis) {
      cells_in_edge_[axis] = static_cast<float>(edge_ / grid.geometry.voxel_size[axis]);
      edges_in_cell_[axis] = 1 / cells_in_edge_[axis];
    }
  }

  HASHERY_HOST_DEVICE const GridView& grid() const { return grid_; }
  // A cell outside the range of int32 wraps. That can only find a voxel that is far away.
  HASHERY_HOST_DEVICE int64_t RowAt(const Cell& cell, int x, int y, int z) const {
    const auto shifted = [&](int axis, int by) {
      return static_cast<int32_t>(int64_t{cell[axis]} + by);
    };
    return probe_.RowOf({shifted(0, x), shifted(1, y), shifted(2, z)});
  }

  // Goes on from the distance `searched` to `farthest`, which is at most kMaxRegisterReach cells.
  HASHERY_HOST_DEVICE void Extend(const Position& p, double searched, double farthest,
                                  const NeighbourList& list, const Tile& tile) const {
    Place place{p};
    if (!Locate(place)) return;
    for (CellBox inner{}, outer{}; Widen(place, searched, farthest, list, inner, outer);) {
      SearchBetween(place, inner, outer, list, tile);
    }
  }

 private:
  friend class MarkedSearch;

  // In cells. It is far more than rounding can move a point or a centroid across a border.
  static constexpr float kBorderSlack = 1e-3F;

  // Counted from the point's cell.
  using Shift = std::array<int, 3>;
  struct CellBox {
    Shift first;
    std::array<int, 3> width;
  };

  struct Place {
    Position position;
    Cell cell;
    std::array<float, 3> in_cell;

    HASHERY_HOST_DEVICE WrappedCell Shifted(const Shift& by) const {
      const auto sum = [&](int axis) {
        return static_cast<uint32_t>(int64_t{cell[axis]} + by[axis]);
      };
      return {sum(0), sum(1), sum(2)};
    }
  };

  // False if the position is far from every cell.
  HASHERY_HOST_DEVICE bool Locate(Place& place) const {
    HASHERY_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const double scaled = grid_.geometry.Scale(place.position, axis);
      if (!(std::abs(scaled) < 0x1p32)) return false;
      place.cell[axis] = static_cast<int32_t>(static_cast<int64_t>(std::floor(scaled)));
      place.in_cell[axis] = static_cast<float>(scaled - std::floor(scaled));
    }
    return true;
  }

  // Gives the box searched so far and the next one, or false if no other is needed.
  HASHERY_HOST_DEVICE bool Widen(const Place& place, double& searched, double farthest,
                                 const NeighbourList& list, CellBox& inner, CellBox& outer) const {
    const double enough = list.last().distance < farthest ? list.last().distance : farthest;
    if (searched >= enough) return false;
    const double next = searched < 0 ? edge_ / 2 : kGrowth * searched;
    inner = searched < 0 ? CellBox{} : BoxAround(place, searched);
    searched = next < enough ? next : enough;
    outer = BoxAround(place, searched);
    return true;
  }

  HASHERY_HOST_DEVICE CellBox BoxAround(const Place& place, double distance) const {
    const auto edges = static_cast<float>(distance / edge_);
    CellBox box;
    for (int axis = 0; axis < 3; ++axis) {
      const float reach = edges * cells_in_edge_[axis] + kBorderSlack;
      box.first[axis] = static_cast<int>(std::floor(place.in_cell[axis] - reach));
      box.width[axis] =
          static_cast<int>(std::floor(place.in_cell[axis] + reach)) + 1 - box.first[axis];
    }
    return box;
  }

  // In shortest edges, squared.
  HASHERY_HOST_DEVICE float Squared(double distance) const {
    const double edges = distance / edge_;
    return edges < 1e15 ? static_cast<float>(edges * edges) : INFINITY;
  }

  // From the point to the nearest place in a cell, as Squared gives it.
  HASHERY_HOST_DEVICE float GapTo(const Place& place, const Shift& at) const {
    float sum = 0;
    HASHERY_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const float to_middle = std::abs(static_cast<float>(at[axis]) + 0.5F - place.in_cell[axis]);
      const float gap = (to_middle - (0.5F + kBorderSlack)) * edges_in_cell_[axis];
      sum += gap > 0 ? gap * gap : 0;
    }
    return sum;
  }

  HASHERY_HOST_DEVICE Neighbour NeighbourAt(const Place& place, const Shift& at) const {
    const int64_t row = RowAt(place.cell, at[0], at[1], at[2]);
    return {row == kNoRow ? 0 : Distance(place.position, grid_.CentroidOf(row)), row};
  }

  HASHERY_HOST_DEVICE void SearchBetween(const Place& place, const CellBox& inner,
                                         const CellBox& outer, const NeighbourList& list,
                                         const Tile& tile) const {
    const int layer = outer.width[0] * outer.width[1], cells = layer * outer.width[2];
    // For numbers this small, these divide exactly, and several times faster than integers do.
    const float per_layer = 1 / static_cast<float>(layer);
    const float per_line = 1 / static_cast<float>(outer.width[0]);
    Neighbour last = list.last();
    float farthest = Squared(last.distance);
    for (int first = 0; first < cells; first += tile.size) {
      const int number = first + tile.thread;
      const auto z = static_cast<int>((static_cast<float>(number) + 0.5F) * per_layer);
      const int in_layer = number - z * layer;
      const auto y = static_cast<int>((static_cast<float>(in_layer) + 0.5F) * per_line);
      const Shift at = {outer.first[0] + in_layer - y * outer.width[0], outer.first[1] + y,
                        outer.first[2] + z};
      bool was_searched = true;
      HASHERY_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        was_searched &= static_cast<uint32_t>(at[axis] - inner.first[axis]) <
                        static_cast<uint32_t>(inner.width[axis]);
      }
      const bool is_wanted = number < cells && !was_searched && GapTo(place, at) <= farthest;
      const Neighbour candidate = is_wanted ? NeighbourAt(place, at) : Neighbour{0, kNoRow};
      const bool is_found = candidate.row != kNoRow;
      if (TakeTurns(tile, is_found && candidate.Beats(last), [&] { list.Offer(candidate); })) {
        last = list.last();
        farthest = Squared(last.distance);
      }
    }
  }

  GridView grid_;
  IndexProbe probe_;
  double edge_;  // The shortest.
  std::array<float, 3> cells_in_edge_{};
  std::array<float, 3> edges_in_cell_{};
};

// The points of a search, and those of them that are still open: their lists may lack a voxel.
struct OpenPoints {
  AnyPoints points;
  NeighbourLists lists;
  const uint32_t* open;  // Null if all are.

  HASHERY_HOST_DEVICE int64_t operator[](int64_t i) const { return open == nullptr ? i : open[i]; }
};

struct SearchCells {
  CellSearch search;
  OpenPoints open;
  int64_t first;
  double radius;
  double searched;
  double farthest;

  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    SearchWith(search, i, tile);
  }

  template <typename Search>
  HASHERY_HOST_DEVICE void SearchWith(const Search& any, int64_t i, const Tile& tile) const {
    const int64_t point = open[first + i];
    if (searched == CellSearch::kNothing) open.lists[point].Clear(radius, tile);
    any.Extend(open.points.PositionOf(point), searched, farthest, open.lists[point], tile);
  }
};

struct KeepPointsOpen {
  OpenPoints open;
  double searched;
  uint32_t* still_open;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    const int64_t point = open[i];
    return open.lists[point].last().distance > searched && IsFinite(open.points.PositionOf(point));
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own != 0) still_open[before] = static_cast<uint32_t>(open[i]);
  }
};

struct ReportNeighbours {
  const Neighbour* entries;
  int64_t* rows;
  double* distances;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const auto [distance, row] = entries[i];
    rows[i] = row;
    distances[i] = row != kNoRow ? distance : std::numeric_limits<double>::quiet_NaN();
  }
};

}  // namespace hashery::grid_steps

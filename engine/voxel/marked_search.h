#pragma once

// Most cells around a point are empty, and each costs a search of the index. One pass over the
// grid's keys instead sets a bit for each voxel near the points, and a word then rules out 64
// cells.

#include <algorithm>
#include <cstdint>

#include "engine/index/bucket_scan.h"
#include "engine/voxel/nearest_steps.h"

namespace hashery::grid_steps {

// Two hash tables without keys, which start as zeros. A collision only costs a search in vain.
struct CellMarks {
  // A word has a square of 8 by 8 cells in one layer, with x fastest.
  static constexpr int kSide = 8;
  // Only the voxels of the regions that have been asked for are marked.
  static constexpr int kRegionSide = 32;
  // In cells. A box that reaches this far has a corner in each of its regions.
  static constexpr int kFarthest = kRegionSide / 2 - 1;

  uint64_t* squares;
  uint32_t* regions;
  uint32_t last;  // Of both tables' places, whose number is a power of 2.

  HASHERY_HOST_DEVICE uint32_t PlaceOf(uint32_t x, uint32_t y, uint32_t z) const {
    const uint32_t mixed = x * 0x9e3779b1 + y * 0x85ebca77;
    return (((mixed ^ mixed >> 15) * 0x27d4eb2f >> 8) + z) & last;
  }
  HASHERY_HOST_DEVICE uint32_t& RegionOf(const WrappedCell& cell) const {
    return regions[PlaceOf(cell[0] / kRegionSide, cell[1] / kRegionSide, cell[2] / kRegionSide)];
  }
  HASHERY_HOST_DEVICE uint64_t& SquareOf(uint32_t x, uint32_t y, uint32_t z) const {
    return squares[PlaceOf(x / kSide, y / kSide, z)];
  }

  // The first `columns` cells, from 0 to 8, of each line of a square.
  HASHERY_HOST_DEVICE static uint64_t Columns(int columns) {
    const uint32_t half = ((1U << columns) - 1) * 0x01010101;
    return uint64_t{half} << 32 | half;
  }
  HASHERY_HOST_DEVICE static uint64_t Lines(int lines) {
    return lines == kSide ? ~uint64_t{0} : (uint64_t{1} << lines * kSide) - 1;
  }

  // The marks of the square that starts at any cell.
  HASHERY_HOST_DEVICE uint64_t From(const WrappedCell& corner) const {
    const auto [x, y, z] = corner;
    const int column = static_cast<int>(x % kSide), line = static_cast<int>(y % kSide);
    const uint64_t of_first = Columns(kSide - column);
    const auto joined = [&, x = x, z = z](uint32_t at) {
      return (SquareOf(x, at, z) >> column & of_first) |
             (SquareOf(x + kSide, at, z) << (kSide - column) & ~of_first);
    };
    return joined(y) >> line * kSide | joined(y + kSide) << (63 - line * kSide) << 1;
  }
};

// Over the rows, a few at a time so that their reads overlap. An erased row may mark a cell too.
struct MarkVoxels {
  static constexpr int kRowsEach = 4;

  GridView grid;
  CellMarks marks;

  HASHERY_HOST_DEVICE int64_t elements() const { return CeilDiv(grid.stored.end, kRowsEach); }

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    constexpr int kSide = CellMarks::kSide;
    std::array<WrappedCell, kRowsEach> cells;
    std::array<bool, kRowsEach> are_wanted;
    HASHERY_UNROLL
    for (int k = 0; k < kRowsEach; ++k) {
      cells[k] =
          BitCast<WrappedCell>(grid.CellOf(std::min(i + k * elements(), grid.stored.end - 1)));
      are_wanted[k] = marks.RegionOf(cells[k]) != 0;
    }
    HASHERY_UNROLL
    for (int k = 0; k < kRowsEach; ++k) {
      const auto [x, y, z] = cells[k];
      if (are_wanted[k])
        AtomicOr(&marks.SquareOf(x, y, z), uint64_t{1} << (x % kSide + y % kSide * kSide));
    }
  }
};

// CellSearch::Extend over the marked cells only.
class MarkedSearch {
 public:
  HASHERY_HOST_DEVICE MarkedSearch(const CellSearch& cells, const CellMarks& marks)
      : cells_(cells), marks_(marks) {}

  // Asks for the marks within this distance, which is at most CellMarks::kFarthest cells.
  HASHERY_HOST_DEVICE void Want(const Position& p, double distance) const {
    ForEachRegion(p, distance, [](uint32_t& region) {
      if (AtomicLoad(&region) == 0) AtomicStore(&region, 1U);
    });
  }
  HASHERY_HOST_DEVICE bool Covers(const Position& p, double distance) const {
    bool covers = true;
    ForEachRegion(p, distance, [&](uint32_t region) { covers &= region != 0; });
    return covers;
  }

  // The tile is a whole warp or one thread, and every thread of the warp that has not ended must
  // make the call. Each loop goes on until all of them are done, or they would drift apart.
  HASHERY_HOST_DEVICE void Extend(const Position& p, double searched, double farthest,
                                  const NeighbourList& list, const Tile& tile) const {
    Place place{p};
    bool active = cells_.Locate(place);
    for (;;) {
      CellBox inner{}, outer{};
      active = active && cells_.Widen(place, searched, farthest, list, inner, outer);
      if (!AnyInWarp(active)) return;
      SearchBetween(place, inner, outer, list, tile);
    }
  }

 private:
  using Place = CellSearch::Place;
  using Shift = CellSearch::Shift;
  using CellBox = CellSearch::CellBox;
  static constexpr int kSide = CellMarks::kSide;

  template <typename Visit>
  HASHERY_HOST_DEVICE void ForEachRegion(const Position& p, double distance,
                                         const Visit& visit) const {
    Place place{p};
    if (!cells_.Locate(place)) return;
    const CellBox box = cells_.BoxAround(place, distance);
    HASHERY_UNROLL
    for (int corner = 0; corner < 8; ++corner) {
      const auto end = [&](int axis) {
        return box.first[axis] + (corner >> axis & 1) * (box.width[axis] - 1);
      };
      visit(marks_.RegionOf(place.Shifted({end(0), end(1), end(2)})));
    }
  }

  // A box's cells in the square that starts at `corner`.
  HASHERY_HOST_DEVICE static uint64_t InSquare(const CellBox& box, const Shift& corner) {
    if (corner[2] < box.first[2] || corner[2] >= box.first[2] + box.width[2]) return 0;
    const auto first = [&](int axis) {
      return std::clamp(box.first[axis] - corner[axis], 0, int{kSide});
    };
    const auto end = [&](int axis) {
      return std::clamp(box.first[axis] + box.width[axis] - corner[axis], 0, int{kSide});
    };
    return (CellMarks::Columns(end(0)) ^ CellMarks::Columns(first(0))) &
           (CellMarks::Lines(end(1)) ^ CellMarks::Lines(first(1)));
  }

  // The threads of the tile share out the squares of the outer box.
  HASHERY_HOST_DEVICE void SearchBetween(const Place& place, const CellBox& inner,
                                         const CellBox& outer, const NeighbourList& list,
                                         const Tile& tile) const {
    const int in_line = (outer.width[0] + kSide - 1) / kSide;
    const int in_layer = in_line * ((outer.width[1] + kSide - 1) / kSide);
    const int squares = in_layer * outer.width[2];
    Neighbour last = squares > 0 ? list.last() : Neighbour{};
    float farthest = cells_.Squared(last.distance);
    int next_square = tile.thread;
    Shift corner{};
    uint64_t left = 0;
    for (;;) {
      Shift at{};
      bool has_cell = false;
      while (AnyInWarp(!has_cell && (left != 0 || next_square < squares))) {
        if (!has_cell && left == 0 && next_square < squares) {
          const int z = SmallQuotient(next_square, in_layer),
                    in_own_layer = next_square - z * in_layer;
          const int y = SmallQuotient(in_own_layer, in_line);
          corner = {outer.first[0] + (in_own_layer - y * in_line) * kSide,
                    outer.first[1] + y * kSide, outer.first[2] + z};
          next_square += tile.size;
          left = marks_.From(place.Shifted(corner));
          if (left != 0) left &= InSquare(outer, corner) & ~InSquare(inner, corner);
        }
        while (AnyInWarp(!has_cell && left != 0)) {
          if (has_cell || left == 0) continue;
          const int bit = LowestBit64(left);
          left &= left - 1;
          at = {corner[0] + bit % kSide, corner[1] + bit / kSide, corner[2]};
          has_cell = cells_.GapTo(place, at) <= farthest;
        }
      }
      if (!AnyInWarp(has_cell)) return;
      const Neighbour candidate = has_cell ? cells_.NeighbourAt(place, at) : Neighbour{0, kNoRow};
      const bool is_nearer = candidate.row != kNoRow && candidate.Beats(last);
      if (tile.size == 1 && is_nearer) list.Offer(candidate);
      if (tile.size == 1 ? is_nearer : TakeTurns(tile, is_nearer, [&] { list.Offer(candidate); })) {
        last = list.last();
        farthest = cells_.Squared(last.distance);
      }
    }
  }

  // For numbers this small, it divides exactly, and several times faster than integers do.
  HASHERY_HOST_DEVICE static int SmallQuotient(int number, int divisor) {
    return static_cast<int>((static_cast<float>(number) + 0.5F) *
                            (1 / static_cast<float>(divisor)));
  }
  HASHERY_HOST_DEVICE static int LowestBit64(uint64_t bits) {
    const auto low = static_cast<uint32_t>(bits);
    return LowestBit(low != 0 ? low : static_cast<uint32_t>(bits >> 32)) + (low != 0 ? 0 : 32);
  }

  const CellSearch& cells_;
  const CellMarks& marks_;
};

struct WantMarks {
  CellSearch cells;
  CellMarks marks;
  OpenPoints open;
  double distance;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    MarkedSearch(cells, marks).Want(open.points.PositionOf(open[i]), distance);
  }
};

// SearchCells, for tiles of one thread or a whole warp.
struct SearchMarkedCells {
  SearchCells round;
  CellMarks marks;

  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    round.SearchWith(MarkedSearch(round.search, marks), i, tile);
  }
};

}  // namespace hashery::grid_steps

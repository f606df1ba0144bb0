#pragma once

// Steps that go through a map's planes for the cells that pass a filter. Plane p is at height
// p % 8 in row p / 8, and a cell's position in the whole map is 64 * p and its bit in the plane.

#include <cstdint>

#include "engine/device/atomics.h"
#include "engine/occupancy/map_views.h"
#include "engine/voxel/grid_query_steps.h"

namespace hashery::occupancy_steps {

using grid_steps::RegionTest;

// Calls visit(bit) for each cell of a plane's set, in rising order.
template <typename Visit>
HASHERY_HOST_DEVICE void ForEachCell(uint64_t set, const Visit& visit) {
  for (int half = 0; half < kPlaneCells; half += 32) {
    for (auto left = static_cast<uint32_t>(set >> half); left != 0; left &= left - 1) {
      visit(half + LowestBit(left));
    }
  }
}

struct Selection {
  MapView map;
  RegionTest inside;
  RegionTest outside;
  CellState state;

  HASHERY_HOST_DEVICE Cell CellOf(int64_t plane, int bit) const {
    return CellAt(map.BlockAt(plane / kBlockEdge),
                  static_cast<int>(plane % kBlockEdge) * kPlaneCells + bit);
  }

  // The plane's cells that pass.
  HASHERY_HOST_DEVICE uint64_t In(int64_t plane) const {
    if (map.stored.IsErased(plane / kBlockEdge)) return 0;
    const bool has_inside = inside.kind != RegionTest::Kind::kNone;
    const bool has_outside = outside.kind != RegionTest::Kind::kNone;
    if (has_inside && !Reaches(inside, plane)) return 0;
    uint64_t set = InState(plane, state);
    const bool tests_outside = has_outside && Reaches(outside, plane);
    if (!has_inside && !tests_outside) return set;
    ForEachCell(set, [&](int bit) {
      const Position center = map.lattice.Center(CellOf(plane, bit));
      if ((has_inside && !inside.Holds(center)) || (tests_outside && outside.Holds(center))) {
        set ^= uint64_t{1} << bit;
      }
    });
    return set;
  }

  HASHERY_HOST_DEVICE uint64_t InState(int64_t plane, CellState wanted) const {
    const float* const cells = map.log_odds + plane * kPlaneCells;
    uint64_t occupied = 0;
    uint64_t free = 0;
    for (int bit = 0; bit < kPlaneCells; ++bit) {
      occupied |= static_cast<uint64_t>(IsOccupied(cells[bit])) << bit;
      free |= static_cast<uint64_t>(IsFree(cells[bit])) << bit;
    }
    return (wanted == CellState::kFree ? 0 : occupied) |
           (wanted == CellState::kOccupied ? 0 : free);
  }

  // Whether the region holds the plane's point that is nearest to it, and so may hold a cell.
  HASHERY_HOST_DEVICE bool Reaches(const RegionTest& region, int64_t plane) const {
    const Position low = map.lattice.Center(CellOf(plane, 0));
    const Position high = map.lattice.Center(CellOf(plane, kPlaneCells - 1));
    Position nearest =
        region.kind == RegionTest::Kind::kBox ? region.box.min : region.sphere.center;
    HASHERY_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      nearest[axis] = std::fmin(std::fmax(nearest[axis], low[axis]), high[axis]);
    }
    return region.Holds(nearest);
  }
};

// Lists the positions of the first `most` cells from `first` up to `end`.
struct ListCells {
  Selection selection;
  int64_t first;
  int64_t end;
  uint64_t most;
  int64_t* positions;

  HASHERY_HOST_DEVICE uint64_t SetOf(int64_t i) const {
    const int64_t plane = first / kPlaneCells + i;
    uint64_t set = selection.In(plane);
    if (i == 0) set &= ~uint64_t{0} << (first % kPlaneCells);
    if (plane == end / kPlaneCells) set &= ~(~uint64_t{0} << (end % kPlaneCells));
    return set;
  }
  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const { return CountCells(SetOf(i)); }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own == 0 || before >= most) return;
    ForEachCell(SetOf(i), [&](int bit) {
      if (before < most) positions[before++] = (first / kPlaneCells + i) * kPlaneCells + bit;
    });
  }
};

struct ReadCells {
  MapView map;
  const int64_t* positions;
  Cell* coords;
  float* log_odds;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t position = positions[i];
    coords[i] =
        CellAt(map.BlockAt(position / kBlockCells), static_cast<int>(position % kBlockCells));
    log_odds[i] = map.log_odds[position];
  }
};

// What erasing the selected cells does to a block.
enum class Loss : uint8_t { kNothing, kSomeCells, kAllCells };

struct FindLosses {
  Selection selection;
  Loss* losses;
  uint64_t* cell_count;  // It starts as 0.

  HASHERY_HOST_DEVICE void operator()(int64_t row) const {
    uint64_t lost = 0;
    for (int z = 0; z < kBlockEdge; ++z) lost += CountCells(selection.In(row * kBlockEdge + z));
    losses[row] = Loss::kNothing;
    if (lost == 0) return;
    uint64_t known = 0;
    for (int z = 0; z < kBlockEdge; ++z) {
      known += CountCells(selection.InState(row * kBlockEdge + z, CellState::kKnown));
    }
    losses[row] = lost == known ? Loss::kAllCells : Loss::kSomeCells;
    AtomicAdd(cell_count, lost);
  }
};

// Counts the blocks that lose all their cells in the upper half of the sum, and those that lose
// some in the lower. Either list may be null.
struct ListLosses {
  const Loss* losses;
  uint32_t* emptied = nullptr;
  int64_t* thinned = nullptr;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t row) const {
    if (losses[row] == Loss::kAllCells) return uint64_t{1} << 32;
    return losses[row] == Loss::kSomeCells ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t row, uint64_t before, uint64_t own) const {
    if (own > 1 && emptied != nullptr) emptied[before >> 32] = static_cast<uint32_t>(row);
    if (own == 1 && thinned != nullptr) thinned[before & 0xffffffff] = row;
  }
};

// An element is a plane of one of the rows.
struct ForgetCells {
  Selection selection;
  const int64_t* rows;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t plane = rows[i / kBlockEdge] * kBlockEdge + i % kBlockEdge;
    float* const cells = selection.map.log_odds + plane * kPlaneCells;
    ForEachCell(selection.In(plane), [&](int bit) { cells[bit] = kUnknown; });
  }
};

// The lowest and the highest x and y of the selected cells, as numbers that only rise from 0.
struct Footprint {
  std::array<uint32_t, 2> below;  // 2^31 - 1 - lowest.
  std::array<uint32_t, 2> above;  // 2^31 + highest.
};

struct MeasureFootprint {
  Selection selection;
  Footprint* footprint;

  HASHERY_HOST_DEVICE void operator()(int64_t plane) const {
    Footprint own{};
    ForEachCell(selection.In(plane), [&](int bit) {
      const Cell cell = selection.CellOf(plane, bit);
      HASHERY_UNROLL
      for (int axis = 0; axis < 2; ++axis) {
        const uint32_t rising = static_cast<uint32_t>(cell[axis]) ^ 0x80000000U;
        own.above[axis] = rising > own.above[axis] ? rising : own.above[axis];
        own.below[axis] = ~rising > own.below[axis] ? ~rising : own.below[axis];
      }
    });
    const auto raise = [](uint32_t* word, uint32_t value) {
      if (value > AtomicLoad(word)) AtomicMax(word, value);
    };
    HASHERY_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      raise(&footprint->below[axis], own.below[axis]);
      raise(&footprint->above[axis], own.above[axis]);
    }
  }
};

// Gives one cost to the columns that have a selected cell. The costmap covers them all.
struct PaintColumns {
  Selection selection;
  std::array<int64_t, 2> corner;
  int64_t width;
  int8_t cost;
  int8_t* costs;

  HASHERY_HOST_DEVICE void operator()(int64_t plane) const {
    ForEachCell(selection.In(plane), [&](int bit) {
      const Cell cell = selection.CellOf(plane, bit);
      AtomicStore(costs + (cell[1] - corner[1]) * width + (cell[0] - corner[0]), cost);
    });
  }
};

}  // namespace hashery::occupancy_steps

#pragma once

// A scan updates each cell once, however many of its rays reach it. So its rays first mark cells,
// as bits in a scratch hash table of blocks, and one pass then updates the marked cells. Marks are
// a union of sets, and so are the same in any order of threads.

#include <cstdint>

#include "engine/core/hash.h"
#include "engine/device/atomics.h"
#include "engine/device/tile.h"
#include "engine/occupancy/map_views.h"

namespace hashery::occupancy_steps {

// The way from one rounded position to another.
struct Segment {
  HASHERY_HOST_DEVICE Segment(const Position& from, const Position& to)
      : offset{static_cast<float>(to[0] - from[0]), static_cast<float>(to[1] - from[1]),
               static_cast<float>(to[2] - from[2])},
        length(std::sqrt(static_cast<double>(offset[0] * offset[0] + offset[1] * offset[1] +
                                             offset[2] * offset[2]))) {}

  HASHERY_HOST_DEVICE Direction direction() const {
    const auto by = static_cast<float>(length);
    return {offset[0] / by, offset[1] / by, offset[2] / by};
  }

  Direction offset;
  double length;
};

struct Ray {
  enum class Kind : uint8_t { kHit, kCut, kNotFinite, kNear };

  Kind kind;
  Position end{};
  Cell last{};
  // The cells that it crosses before the last, or more than kMaxRayCells.
  int64_t cells = 0;

  HASHERY_HOST_DEVICE bool is_cast() const { return kind <= Kind::kCut; }
};

// A scan's points, as rays in the map's frame.
struct Rays {
  AnyPoints points;
  Lattice lattice;
  Pose pose;
  Position origin;  // Rounded.
  Cell start;
  double min_range;
  double max_range;

  HASHERY_HOST_DEVICE Position Place(const Position& p) const {
    return lattice.Round(grid_steps::Move(pose, p));
  }

  HASHERY_HOST_DEVICE Ray operator[](int64_t i) const {
    const Position point = points.PositionOf(i);
    if (!grid_steps::IsFinite(point)) return {Ray::Kind::kNotFinite};
    Ray ray{Ray::Kind::kHit, Place(point)};
    const Segment whole(origin, ray.end);
    if (!std::isfinite(whole.length)) {
      // Some drivers write the largest float for no return. It is too far to have a direction.
      return {Ray::Kind::kCut, origin, start, std::isinf(max_range) ? kMaxRayCells + 1 : 0};
    }
    if (whole.length < min_range) return {Ray::Kind::kNear};
    if (whole.length > max_range) {
      ray.kind = Ray::Kind::kCut;
      const Direction direction = whole.direction();
      HASHERY_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        const float along = direction[axis] * static_cast<float>(max_range);
        ray.end[axis] = lattice.Round(origin[axis] + along);
      }
    }
    if (!lattice.Locate(ray.end, ray.last)) ray.cells = kMaxRayCells + 1;
    HASHERY_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t apart = int64_t{ray.last[axis]} - start[axis];
      ray.cells += apart < 0 ? -apart : apart;
    }
    return ray;
  }
};

// It starts as zeros.
struct RayTally {
  uint64_t cells;
  // The cells of the longest ray in the upper half, and its point in the lower.
  uint64_t longest;
  uint32_t cut;
  uint32_t not_finite;
  uint32_t near;
};

struct MeasureRays {
  Rays rays;
  RayTally* tally;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    const int64_t cells = rays[i].cells;
    return cells > kMaxRayCells ? kMaxRayCells + 1 : cells;
  }

  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    const Ray::Kind kind = rays[i].kind;
    if (kind == Ray::Kind::kCut) AtomicAdd(&tally->cut, 1U);
    if (kind == Ray::Kind::kNotFinite) AtomicAdd(&tally->not_finite, 1U);
    if (kind == Ray::Kind::kNear) AtomicAdd(&tally->near, 1U);
    const uint64_t longest = own << 32 | static_cast<uint64_t>(i);
    if (longest > AtomicLoad(&tally->longest)) AtomicMax(&tally->longest, longest);
    if (i == rays.points.count - 1) tally->cells = before + own;
  }
};

// A bit for each cell of a block, in a word for each plane.
struct BlockMarks {
  std::array<uint64_t, kBlockEdge> crossed;
  std::array<uint64_t, kBlockEdge> hit;
};

// A hash table from a block to its marks, with linear probing. Its memory starts as zeros. A
// block's label packs its offsets from `corner`, which are all above 0, so no label is 0.
struct MarkTable {
  Cell corner;
  int bits;  // Of each offset.
  uint64_t seed;
  uint32_t slots;  // A power of two.
  uint64_t* labels;
  BlockMarks* marks;
  // The slots in use, in no fixed order, and their number. If that passes half of `slots`, the
  // marks are incomplete.
  uint32_t* used;
  uint32_t* used_count;

  HASHERY_HOST_DEVICE uint64_t LabelOf(const Cell& block) const {
    const auto offset = [&](int axis) { return static_cast<uint64_t>(block[axis] - corner[axis]); };
    return offset(0) | offset(1) << bits | offset(2) << (2 * bits);
  }

  HASHERY_HOST_DEVICE Cell BlockOf(uint64_t label) const {
    const auto at = [&](int axis) {
      return corner[axis] + static_cast<int32_t>(label >> (axis * bits) & ((1U << bits) - 1));
    };
    return {at(0), at(1), at(2)};
  }

  // Adds the block if it is new. Null once the table is too full.
  HASHERY_HOST_DEVICE BlockMarks* MarksOf(const Cell& block) const {
    const uint64_t label = LabelOf(block);
    for (uint64_t probe = Mix(label ^ seed);; ++probe) {
      const uint32_t slot = probe & (slots - 1);
      uint64_t seen = AtomicLoad(labels + slot);
      if (seen == label) return marks + slot;
      if (AtomicLoad(used_count) > slots / 2) return nullptr;
      if (seen != 0) continue;
      seen = AtomicCompareAndSwap(labels + slot, uint64_t{0}, label);
      if (seen == 0) used[AtomicAdd(used_count, 1U)] = slot;
      if (seen == 0 || seen == label) return marks + slot;
    }
  }
};

// Near the sensor, thousands of rays set the same bits, and a read spares most of them the atomic.
HASHERY_HOST_DEVICE void SetBits(uint64_t* word, uint64_t bits) {
  if ((AtomicLoad(word) & bits) != bits) AtomicOr(word, bits);
}

HASHERY_HOST_DEVICE uint64_t BitInPlane(const Cell& cell) {
  return uint64_t{1} << (PlaceInBlock(cell) % kPlaneCells);
}

struct MarkRays {
  Rays rays;
  MarkTable table;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const Ray ray = rays[i];
    if (!ray.is_cast()) return;
    if (ray.kind == Ray::Kind::kHit) {
      BlockMarks* const marks = table.MarksOf(BlockOf(ray.last));
      if (marks == nullptr) return;
      SetBits(&marks->hit[ray.last[2] & 7], BitInPlane(ray.last));
    }
    if (ray.cells > 0) MarkCrossed(ray);
  }

  // A ray gathers its bits for as long as it stays in one plane.
  HASHERY_HOST_DEVICE void MarkCrossed(const Ray& ray) const {
    const Segment segment(rays.origin, ray.end);
    const auto length = static_cast<float>(segment.length);
    Walk walk(rays.lattice, rays.origin, rays.start,
              length > 0 ? segment.direction() : Direction{});
    BlockMarks* marks = table.MarksOf(BlockOf(rays.start));
    for (uint64_t bits = 0; marks != nullptr;) {
      const Cell left = walk.cell();
      bits |= BitInPlane(left);
      walk.Advance();
      // Rounding may lead the walk past its last cell.
      const bool has_ended = AreEqual(walk.cell(), ray.last) || walk.exit() > length;
      const bool is_in_block = AreEqual(BlockOf(walk.cell()), BlockOf(left));
      if (!has_ended && is_in_block && walk.cell()[2] == left[2]) continue;
      SetBits(&marks->crossed[left[2] & 7], bits);
      if (has_ended) return;
      bits = 0;
      if (!is_in_block) marks = table.MarksOf(BlockOf(walk.cell()));
    }
  }
};

// Pairs for sorting, so that new blocks get the same rows in any order of threads.
struct LabelUsedSlots {
  MarkTable table;
  uint64_t* labels;
  uint32_t* slots;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    slots[i] = table.used[i];
    labels[i] = table.labels[table.used[i]];
  }
};

struct ListMarkedBlocks {
  MarkTable table;
  const uint32_t* slots;
  Cell* blocks;
  // Hit cells in the upper half, and missed ones in the lower. It starts as 0.
  uint64_t* cell_counts;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    blocks[i] = table.BlockOf(table.labels[slots[i]]);
    const BlockMarks& marks = table.marks[slots[i]];
    uint64_t counts = 0;
    for (int z = 0; z < kBlockEdge; ++z) {
      counts += CountCells(marks.hit[z]) << 32 | CountCells(marks.crossed[z] & ~marks.hit[z]);
    }
    AtomicAdd(cell_counts, counts);
  }
};

// In log-odds.
struct SensorModel {
  float hit;
  float miss;
  float lowest;
  float highest;
};

struct UpdateMarkedCells {
  MapView map;
  SensorModel model;
  const BlockMarks* marks;
  const uint32_t* slots;
  const int64_t* rows;
  // It starts as kNoRow, which a block keeps if all its marked cells were at their limits already.
  int64_t* changed_rows;

  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    const BlockMarks& own = marks[slots[i]];
    float* const cells = map.CellsAt(rows[i]);
    bool has_changed = false;
    for (int z = 0; z < kBlockEdge; ++z) {
      const uint64_t hit = own.hit[z];
      const uint64_t marked = hit | own.crossed[z];
      for (int bit = tile.thread; marked != 0 && bit < kPlaneCells; bit += tile.size) {
        if ((marked >> bit & 1) == 0) continue;
        float& cell = cells[z * kPlaneCells + bit];
        float sum =
            (std::isnan(cell) ? 0 : cell) + ((hit >> bit & 1) != 0 ? model.hit : model.miss);
        sum = sum < model.lowest ? model.lowest : sum;
        sum = sum > model.highest ? model.highest : sum;
        has_changed |= sum != cell;
        cell = sum;
      }
    }
    if (has_changed) AtomicStore(changed_rows + i, rows[i]);
  }
};

}  // namespace hashery::occupancy_steps

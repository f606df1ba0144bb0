#pragma once

// What steps see of an occupancy map. A row of its table is a block of 8 x 8 x 8 cells, keyed by
// the block's coordinates. It holds each cell's log-odds as a float32, with x varying fastest, and
// NaN for a cell that no ray has reached. A plane is the 64 cells of a block at one height, so a
// set of them fits in one word.
//
// The arithmetic here has the types and the order of OctoMap's, to which it gives equal bits.

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "engine/core/internal/limits.h"
#include "engine/core/occupancy_spec.h"
#include "engine/index/probe.h"
#include "engine/voxel/grid_views.h"

namespace hashery::occupancy_steps {

using grid_steps::AnyPoints;
using grid_steps::Cell;
using Direction = std::array<float, 3>;

inline constexpr int kPlaneCells = kBlockEdge * kBlockEdge;
inline constexpr float kUnknown = std::numeric_limits<float>::quiet_NaN();

// std::array's own comparison does not compile for the GPU.
HASHERY_HOST_DEVICE bool AreEqual(const Cell& a, const Cell& b) {
  return ((a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2])) == 0;
}

HASHERY_HOST_DEVICE Cell BlockOf(const Cell& cell) {
  return {cell[0] >> 3, cell[1] >> 3, cell[2] >> 3};
}

HASHERY_HOST_DEVICE int PlaceInBlock(const Cell& cell) {
  return (cell[0] & 7) | (cell[1] & 7) << 3 | (cell[2] & 7) << 6;
}

HASHERY_HOST_DEVICE Cell CellAt(const Cell& block, int place) {
  return {block[0] * kBlockEdge + (place & 7), block[1] * kBlockEdge + (place >> 3 & 7),
          block[2] * kBlockEdge + (place >> 6)};
}

// The number of cells in a set of a plane's.
HASHERY_HOST_DEVICE uint64_t CountCells(uint64_t set) {
  return CountBits(static_cast<uint32_t>(set)) + CountBits(static_cast<uint32_t>(set >> 32));
}

// Cubes of one size, with a corner at the origin.
class Lattice {
 public:
  explicit Lattice(double size) : size_(size), inverse_(1 / size) {}

  HASHERY_HOST_DEVICE double size() const { return size_; }

  // OctoMap holds positions as float32, and ends 2^15 cells from the origin. Further out, where
  // float32 would be too coarse, a coordinate keeps its float64.
  HASHERY_HOST_DEVICE double Round(double x) const {
    return std::abs(x * inverse_) < 0x1p15 ? static_cast<float>(x) : x;
  }
  HASHERY_HOST_DEVICE Position Round(const Position& p) const {
    return {Round(p[0]), Round(p[1]), Round(p[2])};
  }

  // For a rounded position. False if it is further out than any ray reaches, or is not finite.
  HASHERY_HOST_DEVICE bool Locate(const Position& p, Cell& cell) const {
    HASHERY_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const double scaled = std::floor(p[axis] * inverse_);
      if (!(std::abs(scaled) < kFarthestSensorCells + 2 * kMaxRayCells)) return false;
      cell[axis] = static_cast<int32_t>(scaled);
    }
    return true;
  }

  HASHERY_HOST_DEVICE double Center(int64_t cell) const {
    return (static_cast<double>(cell) + 0.5) * size_;
  }
  HASHERY_HOST_DEVICE Position Center(const Cell& cell) const {
    return {Center(cell[0]), Center(cell[1]), Center(cell[2])};
  }

 private:
  double size_;
  double inverse_;
};

// Amanatides and Woo's walk through the cells that a ray crosses.
class Walk {
 public:
  // `origin` is in the cell `start`, and `direction` has length 1.
  HASHERY_HOST_DEVICE Walk(const Lattice& lattice, const Position& origin, const Cell& start,
                           const Direction& direction)
      : cell_(start) {
    HASHERY_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const double along = direction[axis];
      step_[axis] = (along > 0 ? 1 : 0) - (along < 0 ? 1 : 0);
      const double border =
          lattice.Center(start[axis]) + static_cast<float>(step_[axis] * lattice.size() * 0.5);
      constexpr double kNever = std::numeric_limits<double>::max();
      next_[axis] = step_[axis] == 0 ? kNever : (border - origin[axis]) / along;
      spacing_[axis] = step_[axis] == 0 ? 0 : lattice.size() / std::abs(along);
    }
  }

  HASHERY_HOST_DEVICE const Cell& cell() const { return cell_; }
  // The distance from the origin at which the ray leaves the cell.
  HASHERY_HOST_DEVICE double exit() const {
    const double level = next_[0] < next_[1] ? next_[0] : next_[1];
    return level < next_[2] ? level : next_[2];
  }

  // Where the ray crosses several borders at once, the last axis goes first.
  HASHERY_HOST_DEVICE void Advance() {
    const double at = exit();
    const bool z = next_[2] == at;
    const bool y = !z && next_[1] == at;
    const std::array<bool, 3> moves = {!z && !y, y, z};
    HASHERY_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      cell_[axis] += moves[axis] ? step_[axis] : 0;
      next_[axis] += moves[axis] ? spacing_[axis] : 0;
    }
  }

 private:
  Cell cell_;
  std::array<int32_t, 3> step_{};
  Position next_{};     // The distance to the next border on each axis.
  Position spacing_{};  // The distance between two of its borders.
};

struct MapView {
  Lattice lattice;
  StoredKeys stored;
  float* log_odds;

  HASHERY_HOST_DEVICE const Cell& BlockAt(int64_t row) const {
    return reinterpret_cast<const Cell*>(stored.keys.data())[row];
  }
  HASHERY_HOST_DEVICE float* CellsAt(int64_t row) const { return log_odds + row * kBlockCells; }
};

}  // namespace hashery::occupancy_steps

#pragma once

// Finds the nearest voxels of points that have too many empty cells around them to look at each.
// The voxels that any such point could want are sorted along a Z-curve, and a binary tree of boxes
// is built over them. A point then visits about the logarithm of their number, however far it is.

#include <cstdint>

#include "engine/voxel/nearest_steps.h"

namespace hashery::grid_steps {

// A box in units of cells, as OrderedBits. The lower bounds are negated, so that all only rise.
struct WantedCells {
  std::array<uint64_t, 3> negated_lowest;
  std::array<uint64_t, 3> highest;
};

// Needs `wanted` filled with zeros.
struct BoundWantedCells {
  OpenPoints open;
  Geometry geometry;
  WantedCells* wanted;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const Position p = open.points.PositionOf(open[i]);
    const double distance = open.lists[open[i]].last().distance;
    for (int axis = 0; axis < 3; ++axis) {
      // The margin covers a centroid's place in its cell, and all rounding.
      const double reach = distance / geometry.voxel_size[axis] * (1 + 1e-9) + 2;
      const double middle = std::isinf(reach) ? 0 : geometry.Scale(p, axis);
      Raise(wanted->negated_lowest[axis], OrderedBits(reach - middle));
      Raise(wanted->highest[axis], OrderedBits(reach + middle));
    }
  }
};

// Lists the wanted voxels from row `first` on with their places on the curve, or only counts them.
struct ListWantedVoxels {
  static constexpr int kBitsOfAxis = 21;

  GridView grid;
  const WantedCells* wanted;
  int64_t first;
  uint64_t* places = nullptr;
  uint32_t* rows = nullptr;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    bool is_wanted = !grid.stored.IsErased(first + i);
    for (int axis = 0; axis < 3; ++axis) {
      const double at = grid.CellOf(first + i)[axis];
      is_wanted &= OrderedBits(-at) <= wanted->negated_lowest[axis] &&
                   OrderedBits(at) <= wanted->highest[axis];
    }
    return is_wanted ? 1 : 0;
  }

  // Cells that are millions apart may share a place, which costs time but changes no result.
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own == 0 || rows == nullptr) return;
    uint64_t place = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const uint64_t at = static_cast<uint32_t>(grid.CellOf(first + i)[axis]);
      for (int bit = 0; bit < kBitsOfAxis; ++bit) place |= (at >> bit & 1) << (3 * bit + axis);
    }
    places[before] = place;
    rows[before] = static_cast<uint32_t>(first + i);
  }
};

struct TreeNode {
  Position lowest = {INFINITY, INFINITY, INFINITY};
  Position highest = {-INFINITY, -INFINITY, -INFINITY};
  uint64_t lowest_row = static_cast<uint64_t>(kNoRow);

  HASHERY_HOST_DEVICE void Cover(const TreeNode& other) {
    for (int axis = 0; axis < 3; ++axis) {
      if (other.lowest[axis] < lowest[axis]) lowest[axis] = other.lowest[axis];
      if (other.highest[axis] > highest[axis]) highest[axis] = other.highest[axis];
    }
    if (other.lowest_row < lowest_row) lowest_row = other.lowest_row;
  }

  // No voxel under the node beats this. That holds after rounding too, which keeps every order.
  HASHERY_HOST_DEVICE Neighbour BestFor(const Position& p) const {
    Position nearest;
    for (int axis = 0; axis < 3; ++axis) {
      nearest[axis] = p[axis] < lowest[axis] ? lowest[axis]
                                             : (p[axis] > highest[axis] ? highest[axis] : p[axis]);
    }
    return {Distance(p, nearest), static_cast<int64_t>(lowest_row)};
  }
};

// Node 1 is the root, and node n has the children 2n and 2n + 1.
struct VoxelTree {
  static constexpr int kLeafVoxels = 8;

  GridView grid;
  const uint32_t* rows;  // Along the curve.
  int64_t count;
  TreeNode* nodes;
  int64_t first_leaf;  // A power of two.

  // Calls visit(row, centroid).
  template <typename Visit>
  HASHERY_HOST_DEVICE void ForEachInLeaf(int64_t node, const Visit& visit) const {
    const int64_t first = (node - first_leaf) * kLeafVoxels;
    for (int64_t at = first; at < first + kLeafVoxels && at < count; ++at) {
      visit(rows[at], grid.CentroidOf(rows[at]));
    }
  }
};

// Makes the level that starts at node `first`, after the levels below it.
struct BuildTreeLevel {
  VoxelTree tree;
  int64_t first;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t number = first + i;
    TreeNode node;
    if (first == tree.first_leaf) {
      tree.ForEachInLeaf(number, [&](uint32_t row, const Position& p) { node.Cover({p, p, row}); });
    } else {
      node = tree.nodes[2 * number];
      node.Cover(tree.nodes[2 * number + 1]);
    }
    tree.nodes[number] = node;
  }
};

// How far one point has got in the tree.
struct TreeWalk {
  uint32_t node = 1;  // 0 at the end.
  // A bit for the node and for each of its ancestors, set if that one's sibling is still to come.
  uint32_t siblings = 0;
  uint32_t visits = 0;  // Of nodes and voxels, in the last step.
};

// Takes each walk a bounded way on, the nearer child first.
struct WalkTree {
  static constexpr uint32_t kMostVisits = 1024;

  VoxelTree tree;
  OpenPoints open;
  int64_t first;
  bool is_start;
  TreeWalk* walks;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const Position p = open.points.PositionOf(open[first + i]);
    const NeighbourList list = open.lists[open[first + i]];
    TreeWalk walk = is_start ? TreeWalk{} : walks[i];
    for (walk.visits = 0; walk.node != 0 && walk.visits < kMostVisits; ++walk.visits) {
      const bool is_wanted = tree.nodes[walk.node].BestFor(p).Beats(list.last());
      if (is_wanted && walk.node < tree.first_leaf) {
        walk.node *= 2;
        const TreeNode* children = tree.nodes + walk.node;
        if (children[1].BestFor(p).Beats(children[0].BestFor(p))) ++walk.node;
        walk.siblings = walk.siblings << 1 | 1;
        continue;
      }
      if (is_wanted) {
        tree.ForEachInLeaf(walk.node, [&](uint32_t row, const Position& centroid) {
          list.Offer({Distance(p, centroid), row});
        });
        walk.visits += VoxelTree::kLeafVoxels;
      }
      const int up = walk.siblings == 0 ? 0 : LowestBit(walk.siblings);
      walk.node = walk.siblings == 0 ? 0 : (walk.node >> up) ^ 1;
      walk.siblings = (walk.siblings >> up) ^ 1;
    }
    walks[i] = walk;
  }
};

// Only the sum is wanted: the walks that have not ended in its upper half, and visits in the lower.
struct CountWalks {
  const TreeWalk* walks;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    return uint64_t{walks[i].node != 0} << 32 | walks[i].visits;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t /*i*/, uint64_t /*before*/, uint64_t /*own*/) const {}
};

}  // namespace hashery::grid_steps

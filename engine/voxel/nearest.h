#pragma once

#include <cstdint>
#include <optional>

#include "engine/voxel/far_steps.h"
#include "engine/voxel/grid.h"
#include "engine/voxel/marks.h"

namespace hashery {

// Finds the `k` voxels nearest to each point, a few milliseconds of work at a time, so that the
// device can do other work in between. The grid must not change until it is done.
//
// Rounds of ever wider reach search the cells around the points that are still open
// (nearest_steps.h), or for many points only those that have a voxel (marked_search.h). Once a
// round would cost more than a tree, the rest is left to trees (far_steps.h), each over a range of
// the rows so that memory stays bounded.
class NearestSearch {
 public:
  // The points and the output must outlive the search. It fills in `k` rows and distances for each.
  NearestSearch(const Grid& grid, const AnyPoints& points, double radius, int k,
                const VoxelOutput& output)
      : device_(grid.device_),
        cells_(grid.View(), grid.table_.index().probe()),
        open_{points, {nullptr, k}},
        radius_(radius),
        output_(output) {}

  bool is_done() const { return stage_ == Stage::kDone; }
  // Waits for the device unless the search is then done. Not to be called again after a failure.
  absl::Status Continue();

 private:
  enum class Stage : uint8_t { kStart, kSearchCells, kBuildTree, kWalkTree, kDone };

  absl::Status Start();
  absl::Status SearchCells();
  absl::Status EndRound();
  absl::Status BuildTree();
  absl::Status WalkTree();
  absl::Status Finish();
  // At most, in the box that reaches this far around a point.
  int64_t CellsWithin(double distance) const;

  Device& device_;
  grid_steps::CellSearch cells_;
  grid_steps::OpenPoints open_;
  double radius_;
  VoxelOutput output_;

  Stage stage_ = Stage::kStart;
  Buffer<grid_steps::Neighbour> lists_;
  Buffer<uint32_t> open_points_;
  int64_t open_count_ = 0;
  int64_t next_point_ = 0;  // Among the open ones, in this round or this tree.
  // The distances that the last round covered, and that this one does.
  double searched_ = grid_steps::CellSearch::kNothing;
  double farthest_ = 0;
  Marks marks_;

  int64_t next_row_ = 0;  // Where the next tree starts.
  std::optional<Sorter<uint64_t>> tree_rows_;
  Buffer<grid_steps::TreeNode> tree_nodes_;
  Buffer<grid_steps::TreeWalk> walks_;
  bool are_walks_under_way_ = false;
  int64_t visits_ = 0;
};

}  // namespace hashery

#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "engine/voxel/grid.h"
#include "engine/voxel/nearest_steps.h"

namespace hashery {

// Finds the voxel nearest to each point, a few milliseconds of work at a time, so that the device
// can do other work in between. The grid must not change until it is done. nearest_steps.h
// describes the method.
class NearestSearch {
 public:
  // The points and the output must outlive the search. It fills in the rows and the distances.
  NearestSearch(const Grid& grid, const AnyPoints& points, double radius, const VoxelOutput& output)
      : grid_(grid), view_(grid.View()), points_(points), radius_(radius), output_(output) {}

  bool is_done() const { return is_done_; }
  // Not to be called again after a failure.
  absl::Status Continue();

 private:
  // One look at a box of cells around each open point, or at every row.
  struct Round {
    double distance = 0;  // No voxel within it is missed.
    std::optional<std::array<uint32_t, 3>> reach;
    int64_t candidates = 0;  // For each point.
    // Where the next block starts.
    int64_t next_point = 0;
    int64_t next_candidate = 0;
  };

  absl::Status Start();
  absl::Status StartRound(double distance);
  // Takes the candidates that it looks at off `allowed`, and stops once none is left.
  absl::Status SearchBlocks(int64_t& allowed);
  absl::Status EndRound();
  absl::Status Finish();

  Grid grid_;
  grid_steps::GridView view_;
  AnyPoints points_;
  double radius_;
  VoxelOutput output_;

  Buffer<grid_steps::Neighbour> best_;
  Buffer<uint32_t> open_;
  Buffer<uint32_t> still_open_;
  int64_t open_count_ = 0;
  int64_t candidates_in_all_rounds_ = 0;
  Round round_;
  bool has_started_ = false;
  bool is_done_ = false;
};

}  // namespace hashery

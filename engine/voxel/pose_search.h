#pragma once

#include <cstdint>

#include "engine/core/registration.h"
#include "engine/voxel/align_steps.h"
#include "engine/voxel/grid.h"
#include "engine/voxel/marks.h"

namespace hashery {

// Registers a scan: finds the pose at which its surfaces lie on a grid's. Like a NearestSearch it
// works a little at a time, and the grid must not change until it is done.
//
// The scan is first thinned into voxels of its own, at the guess. Then come stages of iterations
// (surface_steps.h, align_steps.h), each with half the search radius of the last and a larger
// sample of those voxels. The pose stays on the device, and the host only asks now and then whether
// a stage has settled.
class PoseSearch {
 public:
  // The options must be valid, and the points must outlive the search.
  PoseSearch(const Grid& grid, const AnyPoints& points, const RegisterOptions& options);

  bool is_done() const { return is_done_; }
  // Waits for the device. Not to be called again after a failure.
  absl::Status Continue();
  const Registration& result() const { return result_; }

 private:
  absl::Status Start();
  absl::Status DescribeScan(LocatedPoints& located);
  void StartStage(int number, double radius);
  bool is_last_stage() const { return stage_.radius <= stage_.edge; }
  bool is_wide_stage() const { return stage_.radius > 2 * stage_.edge; }
  void QueueIteration();
  // Queues all of the tree but its top, which it returns.
  template <typename Sums>
  grid_steps::SumTerms QueueSums();
  absl::Status Finish(const grid_steps::Alignment& alignment);

  Grid grid_;
  Device& device_;
  grid_steps::CellSearch cells_;
  AnyPoints points_;
  RegisterOptions options_;

  Buffer<grid_steps::SurfacePair> pairs_;
  Marks marks_;
  Buffer<grid_steps::Alignment> alignment_;
  Buffer<double> terms_;  // The tree's levels, one after the other.
  grid_steps::AlignmentStage stage_{};
  int queued_in_stage_ = 0;
  bool is_done_ = false;
  Registration result_;
};

}  // namespace hashery

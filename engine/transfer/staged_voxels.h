#pragma once

#include <memory>

#include "engine/batching/requests.h"
#include "engine/transfer/staging.h"
#include "engine/voxel/grid.h"

namespace hashery {

// Room for voxels on their way from a grid to the host.
class StagedVoxels {
 public:
  // What one voxel takes in a reply, and in how many tensors.
  static int64_t VoxelBytes(const GridSpec& spec, bool distances);
  static int64_t Tensors(const GridSpec& spec);

  // `spec` must outlive the result.
  static absl::StatusOr<StagedVoxels> Create(JobContext& context, const GridSpec& spec,
                                             int64_t capacity, bool distances,
                                             Caller::Fetches fetches = Caller::Fetches::kNothing);

  const VoxelOutput& output() const { return output_; }
  void Download() const { staging_.Download(); }
  // The first `count` voxels, once the download is done.
  VoxelBatchView View(int64_t count) const;

 private:
  StagedVoxels(const GridSpec& spec, Staging staging, int64_t capacity, bool distances);

  const GridSpec* spec_;
  Staging staging_;
  VoxelOutput output_;
  bool has_distances_;
};

}  // namespace hashery

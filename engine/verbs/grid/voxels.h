#pragma once

#include <optional>
#include <vector>

#include "engine/verbs/verb.h"
#include "engine/voxel/grid.h"

namespace hashery::verbs {

// proto/hashery/v1/grid.proto describes each field.
struct VoxelBatchView {
  TensorView rows;
  TensorView coords;
  TensorView counts;
  TensorView centroids;
  TensorView times;
  std::vector<ColumnView> features;
  std::optional<TensorView> distances;
};

inline Grid GridOf(const Batch& batch) {
  return {batch.context.device, *batch.session.live_definition()->grid, batch.table};
}

// These three follow voxels through a batch, whose outputs are VoxelBatchView's fields in order.
EntryTypes VoxelEntries(const GridSpec& spec, bool with_distances = false);
VoxelOutput VoxelsOnDevice(const Batch& batch);
VoxelBatchView VoxelsIn(const Batch& batch, size_t request);

// The batch's first input, as points that have the dtype and the columns of `first_request`.
inline AnyPoints PointsOf(const Batch& batch, const TensorView& first_request) {
  AnyPoints points = PointsAt(first_request.type, batch.input(0));
  points.count = batch.count();
  return points;
}
// Lists of points merge only if they are laid out alike.
inline MergeKey MergeKeyOf(const TensorView& points) {
  return {static_cast<int>(points.type.dtype), points.type.shape[1]};
}

// Checks the points of a query, which need no features.
absl::Status ValidateQueryPoints(const TensorView& points, const GridSpec& spec);

}  // namespace hashery::verbs

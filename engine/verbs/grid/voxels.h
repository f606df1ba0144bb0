#pragma once

#include <chrono>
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
  std::optional<TensorView> normals;
  std::optional<TensorView> covariances;
  std::optional<TensorView> states;
};

// What a verb gives beside what the grid's definition calls for.
struct ExtraFields {
  bool distances = false;
  bool states = false;
};

inline Grid GridOf(const Batch& batch) {
  return {batch.context.device, *batch.session.live_definition()->grid, batch.table};
}

// These three follow voxels through a batch, whose outputs are VoxelBatchView's fields in order.
EntryTypes VoxelEntries(const GridSpec& spec, ExtraFields extra = {});
VoxelOutput VoxelsOnDevice(const Batch& batch, ExtraFields extra = {});
VoxelBatchView VoxelsIn(const Batch& batch, size_t request, ExtraFields extra = {});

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

// Gives a NearestSearch or a PoseSearch one turn, and has the batch run again if it needs another.
template <typename Search>
absl::Status ContinueForATurn(Search& search, Batch& batch) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
  do {
    HASHERY_RETURN_IF_ERROR(search.Continue());
  } while (!search.is_done() && std::chrono::steady_clock::now() < end);
  batch.is_unfinished = !search.is_done();
  return absl::OkStatus();
}

// Checks the points of a query, which need no features.
absl::Status ValidateQueryPoints(const TensorView& points, const GridSpec& spec);

}  // namespace hashery::verbs

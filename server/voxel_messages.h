#pragma once

// As table_messages.h, for GridService and VoxelService.

#include <utility>

#include "engine/verbs/grid/erase_voxels.h"
#include "engine/verbs/grid/find_nearest.h"
#include "engine/verbs/grid/find_voxels.h"
#include "engine/verbs/grid/insert_points.h"
#include "engine/verbs/grid/merge_voxels.h"
#include "engine/verbs/grid/register_points.h"
#include "engine/verbs/grid/scan_voxels.h"
#include "server/table_messages.h"

namespace hashery {

inline absl::StatusOr<verbs::InsertPoints> ReadVerb(const v1::InsertPointsRequest& message,
                                                    ReadTensor read) {
  verbs::InsertPoints insert;
  HASHERY_ASSIGN_OR_RETURN(insert.points, WithContext(read(message.points()), "points"));
  HASHERY_ASSIGN_OR_RETURN(insert.options, FromProto(message));
  return insert;
}

inline absl::StatusOr<verbs::FindVoxels> ReadVerb(const v1::FindVoxelsRequest& message,
                                                  ReadTensor read) {
  if (!message.has_cells() && !message.has_points()) {
    return InvalidArgument("expected points or cells");
  }
  HASHERY_ASSIGN_OR_RETURN(TensorView list, message.has_cells()
                                                ? WithContext(read(message.cells()), "cells")
                                                : WithContext(read(message.points()), "points"));
  return verbs::FindVoxels{std::move(list), message.has_cells()};
}

inline absl::StatusOr<verbs::FindNearest> ReadVerb(const v1::FindNearestRequest& message,
                                                   ReadTensor read) {
  HASHERY_ASSIGN_OR_RETURN(TensorView points, WithContext(read(message.points()), "points"));
  verbs::FindNearest find{std::move(points), message.radius()};
  if (message.has_k()) find.k = message.k();
  return find;
}

inline absl::StatusOr<verbs::RegisterPoints> ReadVerb(const v1::RegisterPointsRequest& message,
                                                      ReadTensor read) {
  verbs::RegisterPoints verb;
  HASHERY_ASSIGN_OR_RETURN(verb.points, WithContext(read(message.points()), "points"));
  HASHERY_ASSIGN_OR_RETURN(verb.options, FromProto(message));
  return verb;
}

inline absl::StatusOr<verbs::MergeVoxels> ReadVerb(const v1::MergeVoxelsRequest& message,
                                                   ReadTensor read) {
  verbs::MergeVoxels merge;
  HASHERY_ASSIGN_OR_RETURN(merge.cells, WithContext(read(message.cells()), "cells"));
  HASHERY_ASSIGN_OR_RETURN(merge.states, WithContext(read(message.states()), "states"));
  HASHERY_ASSIGN_OR_RETURN(merge.source, WithContext(FromProto(message.source()), "source"));
  HASHERY_ASSIGN_OR_RETURN(merge.pose, PoseFromProto("pose", message.pose()));
  return merge;
}

inline absl::StatusOr<verbs::EraseVoxels> ReadVerb(const v1::EraseVoxelsRequest& message,
                                                   ReadTensor read) {
  verbs::EraseVoxels erase;
  if (message.has_cells()) {
    HASHERY_ASSIGN_OR_RETURN(erase.cells, WithContext(read(message.cells()), "cells"));
  }
  HASHERY_ASSIGN_OR_RETURN(erase.filter, FromProto(message.filter()));
  return erase;
}

inline absl::StatusOr<verbs::ScanVoxels> ReadVerb(const v1::ScanVoxelsRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(const VoxelFilter filter, FromProto(message.filter()));
  return verbs::ScanVoxels{filter, message.with_states()};
}

inline absl::StatusOr<VoxelizeRequest> ReadRequest(const v1::VoxelizeRequest& message,
                                                   ReadTensor read) {
  VoxelizeRequest request;
  HASHERY_ASSIGN_OR_RETURN(request.points, WithContext(read(message.points()), "points"));
  HASHERY_ASSIGN_OR_RETURN(request.settings, FromProto(message.settings()));
  if (message.has_row_splits()) {
    HASHERY_ASSIGN_OR_RETURN(request.row_splits,
                             WithContext(read(message.row_splits()), "row_splits"));
  }
  return request;
}

inline void WriteReply(const verbs::VoxelBatchView& batch, v1::VoxelBatch* reply,
                       ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_rows(), batch.rows});
  tensors.push_back({reply->mutable_coords(), batch.coords});
  tensors.push_back({reply->mutable_counts(), batch.counts});
  tensors.push_back({reply->mutable_centroids(), batch.centroids});
  tensors.push_back({reply->mutable_times(), batch.times});
  WriteColumns(batch.features, reply->mutable_features(), tensors);
  if (batch.distances) tensors.push_back({reply->mutable_distances(), *batch.distances});
  if (batch.normals) tensors.push_back({reply->mutable_normals(), *batch.normals});
  if (batch.covariances) tensors.push_back({reply->mutable_covariances(), *batch.covariances});
  if (batch.states) tensors.push_back({reply->mutable_states(), *batch.states});
}

inline void WriteReply(const verbs::EraseVoxels::Result& result, v1::EraseVoxelsResponse* reply,
                       ReplyTensors& tensors) {
  reply->set_count(result.count);
  if (result.erased) tensors.push_back({reply->mutable_erased(), *result.erased});
}

inline void WriteReply(const VoxelizeResult& result, v1::VoxelizeResponse* reply,
                       ReplyTensors& tensors) {
  using Reply = v1::VoxelizeResponse;
  const auto add = [&](const std::optional<TensorView>& values, v1::Tensor* (Reply::*field)()) {
    if (values) tensors.push_back({(reply->*field)(), *values});
  };
  add(result.voxel_coords, &Reply::mutable_voxel_coords);
  add(result.batch_splits, &Reply::mutable_batch_splits);
  add(result.point_indices, &Reply::mutable_point_indices);
  add(result.point_row_splits, &Reply::mutable_point_row_splits);
  add(result.point_voxels, &Reply::mutable_point_voxels);
  add(result.counts, &Reply::mutable_counts);
  add(result.voxels, &Reply::mutable_voxels);
  add(result.means, &Reply::mutable_means);
  reply->mutable_grid_shape()->Assign(result.grid_shape.begin(), result.grid_shape.end());
  reply->mutable_range_min()->Assign(result.range_min.begin(), result.range_min.end());
  ToProto(result.dropped, reply->mutable_dropped());
  reply->set_device(result.device);
}

}  // namespace hashery

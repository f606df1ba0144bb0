#include <utility>

#include "server/messages.h"

namespace hashery {

absl::StatusOr<InsertPointsRequest> ReadRequest(const v1::InsertPointsRequest& message,
                                                ReadTensor read) {
  InsertPointsRequest request{.name = message.name(), .id = FromProto(message.request_id())};
  HASHERY_ASSIGN_OR_RETURN(request.points, WithContext(read(message.points()), "points"));
  HASHERY_ASSIGN_OR_RETURN(request.options, FromProto(message));
  return request;
}

absl::StatusOr<FindVoxelsRequest> ReadRequest(const v1::FindVoxelsRequest& message,
                                              ReadTensor read) {
  using Where = FindVoxelsRequest::Where;
  if (!message.has_cells() && !message.has_points()) {
    return InvalidArgument("expected points or cells");
  }
  FindVoxelsRequest request{message.has_cells() ? Where::kCells : Where::kAtPoints, message.name()};
  HASHERY_ASSIGN_OR_RETURN(request.list, message.has_cells()
                                             ? WithContext(read(message.cells()), "cells")
                                             : WithContext(read(message.points()), "points"));
  return request;
}

absl::StatusOr<FindVoxelsRequest> ReadRequest(const v1::FindNearestRequest& message,
                                              ReadTensor read) {
  HASHERY_ASSIGN_OR_RETURN(TensorView points, WithContext(read(message.points()), "points"));
  return FindVoxelsRequest{FindVoxelsRequest::Where::kNearPoints, message.name(), std::move(points),
                           message.radius()};
}

absl::StatusOr<EraseVoxelsRequest> ReadRequest(const v1::EraseVoxelsRequest& message,
                                               ReadTensor read) {
  EraseVoxelsRequest request{.name = message.name(), .id = FromProto(message.request_id())};
  if (message.has_cells()) {
    HASHERY_ASSIGN_OR_RETURN(request.cells, WithContext(read(message.cells()), "cells"));
  }
  HASHERY_ASSIGN_OR_RETURN(request.filter, FromProto(message.filter()));
  return request;
}

absl::StatusOr<VoxelizeRequest> ReadRequest(const v1::VoxelizeRequest& message, ReadTensor read) {
  VoxelizeRequest request;
  HASHERY_ASSIGN_OR_RETURN(request.points, WithContext(read(message.points()), "points"));
  HASHERY_ASSIGN_OR_RETURN(request.settings, FromProto(message.settings()));
  if (message.has_row_splits()) {
    HASHERY_ASSIGN_OR_RETURN(request.row_splits,
                             WithContext(read(message.row_splits()), "row_splits"));
  }
  return request;
}

absl::StatusOr<ScanVoxelsRequest> ReadRequest(const v1::ScanVoxelsRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(const VoxelFilter filter, FromProto(message.filter()));
  return ScanVoxelsRequest{message.name(), filter, message.page_rows()};
}

void WriteReply(const VoxelBatchView& batch, v1::VoxelBatch* reply, ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_rows(), batch.rows});
  tensors.push_back({reply->mutable_coords(), batch.coords});
  tensors.push_back({reply->mutable_counts(), batch.counts});
  tensors.push_back({reply->mutable_centroids(), batch.centroids});
  tensors.push_back({reply->mutable_times(), batch.times});
  WriteColumns(batch.features, reply->mutable_features(), tensors);
  if (batch.distances) tensors.push_back({reply->mutable_distances(), *batch.distances});
}

void WriteReply(const EraseVoxelsResult& result, v1::EraseVoxelsResponse* reply,
                ReplyTensors& tensors) {
  reply->set_count(result.count);
  if (result.erased) tensors.push_back({reply->mutable_erased(), *result.erased});
}

void WriteReply(const VoxelizeResult& result, v1::VoxelizeResponse* reply, ReplyTensors& tensors) {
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

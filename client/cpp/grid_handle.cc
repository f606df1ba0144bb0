#include "client/cpp/grid_handle.h"

#include "client/cpp/requests.h"

namespace hashery {
namespace {

using internal::Connection;
using internal::RequestFor;

template <typename Request>
absl::StatusOr<Request> RequestWith(const Connection& connection, absl::string_view name,
                                    v1::Tensor* (Request::*field)(), const TensorView& tensor) {
  HASHERY_RETURN_IF_ERROR(connection.CheckRequestSize(std::ssize(tensor.data)));
  HASHERY_ASSIGN_OR_RETURN(Request request, RequestFor<Request>(name));
  ToProto(tensor, (request.*field)());
  return request;
}

absl::StatusOr<VoxelsReply> TakeVoxels(v1::VoxelBatch& message) {
  VoxelsReply reply;
  HASHERY_ASSIGN_OR_RETURN(reply.rows, TakeTensor(*message.mutable_rows()));
  HASHERY_ASSIGN_OR_RETURN(reply.coords, TakeTensor(*message.mutable_coords()));
  HASHERY_ASSIGN_OR_RETURN(reply.counts, TakeTensor(*message.mutable_counts()));
  HASHERY_ASSIGN_OR_RETURN(reply.centroids, TakeTensor(*message.mutable_centroids()));
  HASHERY_ASSIGN_OR_RETURN(reply.times, TakeTensor(*message.mutable_times()));
  for (v1::ColumnValues& feature : *message.mutable_features()) {
    HASHERY_ASSIGN_OR_RETURN(Tensor values, TakeTensor(*feature.mutable_values()));
    reply.features.push_back({feature.name(), std::move(values)});
  }
  if (message.has_distances()) {
    HASHERY_ASSIGN_OR_RETURN(reply.distances, TakeTensor(*message.mutable_distances()));
  }
  return reply;
}

template <typename Request>
absl::StatusOr<VoxelsReply> LookUp(const Connection& connection, const Request& request) {
  HASHERY_ASSIGN_OR_RETURN(v1::VoxelBatch voxels, connection.Call(request));
  return TakeVoxels(voxels);
}

absl::StatusOr<EraseVoxelsReply> SendErase(const Connection& connection,
                                           v1::EraseVoxelsRequest& request) {
  HASHERY_ASSIGN_OR_RETURN(v1::EraseVoxelsResponse response, connection.Write(request));
  EraseVoxelsReply reply{.count = response.count()};
  if (response.has_erased()) {
    HASHERY_ASSIGN_OR_RETURN(reply.erased, TakeTensor(*response.mutable_erased()));
  }
  return reply;
}

}  // namespace

const Tensor* VoxelsReply::feature(absl::string_view name) const {
  for (const Feature& candidate : features) {
    if (candidate.name == name) return &candidate.values;
  }
  return nullptr;
}

absl::StatusOr<InsertedPoints> GridHandle::Insert(const TensorView& points,
                                                  const InsertPointsOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(
      auto request,
      RequestWith(*connection_, name(), &v1::InsertPointsRequest::mutable_points, points));
  ToProto(options, &request);
  HASHERY_ASSIGN_OR_RETURN(const v1::InsertPointsResponse response, connection_->Write(request));
  return FromProto(response);
}

absl::StatusOr<VoxelsReply> GridHandle::Find(const TensorView& points) const {
  HASHERY_ASSIGN_OR_RETURN(
      const auto request,
      RequestWith(*connection_, name(), &v1::FindVoxelsRequest::mutable_points, points));
  return LookUp(*connection_, request);
}

absl::StatusOr<VoxelsReply> GridHandle::FindCells(const TensorView& cells) const {
  HASHERY_ASSIGN_OR_RETURN(
      const auto request,
      RequestWith(*connection_, name(), &v1::FindVoxelsRequest::mutable_cells, cells));
  return LookUp(*connection_, request);
}

absl::StatusOr<VoxelsReply> GridHandle::Nearest(const TensorView& points, double radius) const {
  HASHERY_ASSIGN_OR_RETURN(
      auto request,
      RequestWith(*connection_, name(), &v1::FindNearestRequest::mutable_points, points));
  request.set_radius(radius);
  return LookUp(*connection_, request);
}

absl::StatusOr<VoxelScanReader> GridHandle::Scan(const VoxelScanOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::ScanVoxelsRequest>(name()));
  ToProto(options.filter, request.mutable_filter());
  request.set_page_rows(options.page_rows);
  return VoxelScanReader(internal::Pages(connection_, std::move(request), TakeVoxels));
}

absl::StatusOr<EraseVoxelsReply> GridHandle::Erase(const VoxelFilter& filter) const {
  HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::EraseVoxelsRequest>(name()));
  ToProto(filter, request.mutable_filter());
  return SendErase(*connection_, request);
}

absl::StatusOr<EraseVoxelsReply> GridHandle::EraseCells(const TensorView& cells) const {
  HASHERY_ASSIGN_OR_RETURN(
      auto request,
      RequestWith(*connection_, name(), &v1::EraseVoxelsRequest::mutable_cells, cells));
  return SendErase(*connection_, request);
}

absl::StatusOr<int64_t> GridHandle::Size() const {
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo info,
                           internal::GetSession(*connection_, name(), SessionKind::kGrid));
  return info.size;
}

}  // namespace hashery

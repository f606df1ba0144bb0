#include "hashery/v1/grid.grpc.pb.h"
#include "proto/convert.h"
#include "server/reply.h"
#include "server/scan_stream.h"
#include "server/services.h"

namespace hashery {

// Not in the unnamed namespace, so that the templates that call them find them.
void ToProto(const VoxelBatchView& batch, v1::VoxelBatch* message) {
  ToProto(batch.rows, message->mutable_rows());
  ToProto(batch.coords, message->mutable_coords());
  ToProto(batch.counts, message->mutable_counts());
  ToProto(batch.centroids, message->mutable_centroids());
  ToProto(batch.times, message->mutable_times());
  for (const ColumnView& feature : batch.features) ToProto(feature, message->add_features());
  if (batch.distances) ToProto(*batch.distances, message->mutable_distances());
}

void ToProto(const EraseVoxelsResult& result, v1::EraseVoxelsResponse* message) {
  message->set_count(result.count);
  if (result.erased) ToProto(*result.erased, message->mutable_erased());
}

namespace {

using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;
using Where = FindVoxelsRequest::Where;

absl::StatusOr<InsertPointsRequest> Read(const v1::InsertPointsRequest& message) {
  InsertPointsRequest request{.name = message.name(), .id = FromProto(message.request_id())};
  HASHERY_ASSIGN_OR_RETURN(request.points, WithContext(FromProto(message.points()), "points"));
  HASHERY_ASSIGN_OR_RETURN(request.options, FromProto(message));
  return request;
}

absl::StatusOr<FindVoxelsRequest> Read(const v1::FindVoxelsRequest& message) {
  if (!message.has_cells() && !message.has_points())
    return InvalidArgument("expected points or cells");
  FindVoxelsRequest request{message.has_cells() ? Where::kCells : Where::kAtPoints, message.name()};
  HASHERY_ASSIGN_OR_RETURN(request.list, message.has_cells()
                                             ? WithContext(FromProto(message.cells()), "cells")
                                             : WithContext(FromProto(message.points()), "points"));
  return request;
}

absl::StatusOr<FindVoxelsRequest> Read(const v1::FindNearestRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(TensorView points, WithContext(FromProto(message.points()), "points"));
  return FindVoxelsRequest{Where::kNearPoints, message.name(), std::move(points), message.radius()};
}

absl::StatusOr<EraseVoxelsRequest> Read(const v1::EraseVoxelsRequest& message) {
  EraseVoxelsRequest request{.name = message.name(), .id = FromProto(message.request_id())};
  if (message.has_cells()) {
    HASHERY_ASSIGN_OR_RETURN(request.cells, WithContext(FromProto(message.cells()), "cells"));
  }
  HASHERY_ASSIGN_OR_RETURN(request.filter, FromProto(message.filter()));
  return request;
}

class GridService final : public v1::GridService::CallbackService {
 public:
  explicit GridService(Runtime& runtime) : runtime_(runtime) {}

  Reactor* InsertPoints(Context* context, const v1::InsertPointsRequest* request,
                        v1::InsertPointsResponse* response) override {
    return Reply(context).Submit<InsertedPoints>(runtime_, Read(*request), response);
  }

  Reactor* FindVoxels(Context* context, const v1::FindVoxelsRequest* request,
                      v1::VoxelBatch* response) override {
    return Reply(context).Submit<VoxelBatchView>(runtime_, Read(*request), response);
  }

  Reactor* FindNearest(Context* context, const v1::FindNearestRequest* request,
                       v1::VoxelBatch* response) override {
    return Reply(context).Submit<VoxelBatchView>(runtime_, Read(*request), response);
  }

  Reactor* EraseVoxels(Context* context, const v1::EraseVoxelsRequest* request,
                       v1::EraseVoxelsResponse* response) override {
    return Reply(context).Submit<EraseVoxelsResult>(runtime_, Read(*request), response);
  }

  grpc::ServerWriteReactor<v1::VoxelBatch>* ScanVoxels(
      Context* /*context*/, const v1::ScanVoxelsRequest* request) override {
    using Stream = ScanStream<VoxelBatchView, v1::VoxelBatch>;
    const absl::StatusOr<VoxelFilter> filter = FromProto(request->filter());
    if (!filter.ok()) return new Stream(filter.status());
    return new Stream(
        runtime_.Scan(ScanVoxelsRequest{request->name(), *filter, request->page_rows()}));
  }

 private:
  Runtime& runtime_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewGridService(Runtime& runtime) {
  return std::make_unique<GridService>(runtime);
}

}  // namespace hashery

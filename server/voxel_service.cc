#include "hashery/v1/voxel.grpc.pb.h"
#include "proto/convert.h"
#include "server/reply.h"
#include "server/services.h"

namespace hashery {
namespace {

absl::StatusOr<VoxelizeRequest> Read(const v1::VoxelizeRequest& message) {
  VoxelizeRequest request;
  HASHERY_ASSIGN_OR_RETURN(request.points, WithContext(FromProto(message.points()), "points"));
  HASHERY_ASSIGN_OR_RETURN(request.settings, FromProto(message.settings()));
  if (message.has_row_splits()) {
    HASHERY_ASSIGN_OR_RETURN(request.row_splits,
                             WithContext(FromProto(message.row_splits()), "row_splits"));
  }
  return request;
}

void Write(const VoxelizeResult& result, v1::VoxelizeResponse* response) {
  ToProto(result.voxel_coords, response->mutable_voxel_coords());
  if (result.point_indices) ToProto(*result.point_indices, response->mutable_point_indices());
  if (result.point_row_splits)
    ToProto(*result.point_row_splits, response->mutable_point_row_splits());
  if (result.point_voxels) ToProto(*result.point_voxels, response->mutable_point_voxels());
  if (result.counts) ToProto(*result.counts, response->mutable_counts());
  if (result.voxels) ToProto(*result.voxels, response->mutable_voxels());
  if (result.means) ToProto(*result.means, response->mutable_means());
  ToProto(result.batch_splits, response->mutable_batch_splits());
  response->mutable_grid_shape()->Assign(result.grid_shape.begin(), result.grid_shape.end());
  response->mutable_range_min()->Assign(result.range_min.begin(), result.range_min.end());
  ToProto(result.dropped, response->mutable_dropped());
}

class VoxelService final : public v1::VoxelService::CallbackService {
 public:
  explicit VoxelService(Runtime& runtime) : runtime_(runtime) {}

  grpc::ServerUnaryReactor* Voxelize(grpc::CallbackServerContext* context,
                                     const v1::VoxelizeRequest* message,
                                     v1::VoxelizeResponse* response) override {
    const Reply reply(context);
    const absl::StatusOr<VoxelizeRequest> request = Read(*message);
    if (!request.ok()) return reply.Finish(request.status());
    response->set_device(runtime_.device_name());
    runtime_.Submit(*request, reply.Then<VoxelizeResult>([response](const VoxelizeResult& result) {
      Write(result, response);
    }));
    return reply.reactor();
  }

 private:
  Runtime& runtime_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewVoxelService(Runtime& runtime) {
  return std::make_unique<VoxelService>(runtime);
}

}  // namespace hashery

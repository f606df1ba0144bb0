#include "client/cli/commands.h"
#include "client/formats/file_format.h"
#include "client/formats/output.h"
#include "client/formats/points.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

// The positions of several files' points. Their features play no part, so they are not sent.
struct Batch {
  Tensor positions;
  std::vector<int64_t> row_splits = {0};
  std::vector<PointFile> files;
};

absl::Status Append(const std::string& path, const Tensor& points, int dims, Batch& batch) {
  const int64_t fields = points.type.shape.back();
  if (fields < dims) {
    return InvalidArgument("got ", fields, " values a point, expected at least ", dims,
                           ", one for each axis of --voxel-size");
  }
  TensorType& type = batch.positions.type;
  if (batch.files.empty()) type = {points.type.dtype, {0, dims}};
  // A point's cell depends on its precision, so widening a file would change its voxels.
  if (points.type.dtype != type.dtype) {
    return InvalidArgument("got ", Name(points.type.dtype), " points, expected ", Name(type.dtype),
                           " like the first file of the batch");
  }
  const int64_t width = ByteWidth(type.dtype);
  for (int64_t i = 0; i < points.length(); ++i) {
    batch.positions.data.append(points.data, i * fields * width, dims * width);
  }
  type.shape.front() += points.length();
  batch.row_splits.push_back(type.shape.front());
  batch.files.push_back({path, points.length(), fields});
  return absl::OkStatus();
}

absl::StatusOr<Batch> ReadBatch(const Context& context) {
  const Invocation& invocation = context.invocation;
  Batch batch;
  for (const std::string& path : invocation.files) {
    HASHERY_ASSIGN_OR_RETURN(const auto cloud, formats::ReadPoints(path, invocation.points));
    for (const std::string& note : cloud.notes) context.remarks << "note: " << note << '\n';
    HASHERY_RETURN_IF_ERROR(WithContext(
        Append(path, cloud.points, invocation.voxelize.dims(), batch), formats::DisplayName(path)));
  }
  return batch;
}

}  // namespace

absl::Status RunVoxelize(const Context& context) {
  const Invocation& invocation = context.invocation;
  HASHERY_ASSIGN_OR_RETURN(const Batch batch, ReadBatch(context));
  HASHERY_ASSIGN_OR_RETURN(
      const VoxelizeReply reply,
      context.client.Voxelize(batch.positions.view(), invocation.voxelize, batch.row_splits));
  if (!invocation.output.empty()) {
    HASHERY_RETURN_IF_ERROR(formats::WriteArrays(
        invocation.output, {{"voxel_coords", reply.voxel_coords.view()},
                            {"point_indices", reply.point_indices.view()},
                            {"point_row_splits", reply.point_row_splits.view()},
                            {"batch_splits", reply.batch_splits.view()},
                            {"grid_shape", TensorView::Of(reply.grid_shape)},
                            {"range_min", TensorView::Of(reply.range_min)}}));
  }
  if (reply.dropped.voxels > 0) {
    context.remarks << "warning: --max-voxels cut off " << reply.dropped.voxels << " of "
                    << reply.dropped.voxels + reply.voxel_coords.length()
                    << " voxels; under open3d it is the top of the scene that goes\n";
  }
  context.printer.Voxelized(batch.files, reply, invocation.output);
  return absl::OkStatus();
}

}  // namespace hashery::cli

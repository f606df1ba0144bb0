#include <algorithm>

#include "client/cpp/calls/data_calls.h"
#include "engine/core/internal/limits.h"
#include "engine/core/internal/point_checks.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

// Of a VoxelBatch's rows, coords, counts, centroids, times, features, distances, normals and
// covariances.
std::vector<int64_t> VoxelWidths(const GridSpec& grid, bool with_distances) {
  std::vector<int64_t> widths = {sizeof(int64_t), 3 * sizeof(int32_t), sizeof(int64_t),
                                 3 * sizeof(double), sizeof(double)};
  widths.resize(widths.size() + grid.features.size() + (with_distances ? 1 : 0), sizeof(double));
  if (grid.covariance) widths.insert(widths.end(), {3 * sizeof(double), 9 * sizeof(double)});
  return widths;
}

absl::Status AddPoints(const TensorInput& points, const GridSpec& grid, Request& request,
                       v1::Tensor* field) {
  HASHERY_ASSIGN_OR_RETURN(TensorView list,
                           FlatPoints(points.view(), 3 + std::ssize(grid.features)));
  return request.Add("points", std::move(list), field);
}

VoxelsReply TakeVoxelBatch(Answer& answer, const v1::VoxelBatch& message) {
  VoxelsReply reply{.rows = answer.Take(message.rows()),
                    .coords = answer.Take(message.coords()),
                    .counts = answer.Take(message.counts()),
                    .centroids = answer.Take(message.centroids()),
                    .times = answer.Take(message.times()),
                    .distances = answer.TakeOptional(message.distances()),
                    .normals = answer.TakeOptional(message.normals()),
                    .covariances = answer.TakeOptional(message.covariances()),
                    .states = answer.TakeOptional(message.states())};
  for (const v1::ColumnValues& feature : message.features()) {
    reply.features.push_back({feature.name(), answer.Take(feature.values())});
  }
  return reply;
}

absl::StatusOr<EraseVoxelsReply> ReadErasedVoxels(Answer& answer) {
  const v1::EraseVoxelsResponse& message = answer.outcome.erase_voxels();
  return EraseVoxelsReply{message.count(), answer.TakeOptional(message.erased())};
}

// Enough for a voxel for each point. Dense voxels can make that far more than a real cloud needs,
// so there is a bound, past which the reply comes in the message.
int64_t VoxelizeReplyBytes(const TensorView& points, const v1::VoxelizeSettings& settings,
                           int64_t batch) {
  constexpr double kUsualBound = 256 << 20;
  if (points.type.shape.size() != 2) return 0;
  const auto count = static_cast<double>(points.length());
  const auto point_bytes = static_cast<double>(std::ssize(points.data)) / std::max(count, 1.0);
  const auto items = static_cast<double>(batch);
  double voxels = count;
  if (settings.has_max_voxels()) {
    voxels = std::min(voxels, static_cast<double>(settings.max_voxels()) * items);
  }
  double bytes = 8 * (items + 1 + kTensorMargin) + 4 * voxels * (settings.voxel_size_size() + 1);
  if (settings.ragged()) bytes += 8 * (count + voxels + 1);
  if (settings.dense() || settings.means()) bytes += 4 * voxels;
  if (settings.means()) bytes += voxels * point_bytes;
  if (settings.point_voxels()) bytes += 8 * count;
  if (settings.dense()) {
    bytes += voxels * static_cast<double>(settings.max_points_per_voxel()) * point_bytes;
  }
  return static_cast<int64_t>(
      std::clamp(bytes, 0.0, std::max(kUsualBound, 8 * count * point_bytes)));
}

absl::StatusOr<VoxelizeReply> ReadVoxelized(Answer& answer) {
  const v1::VoxelizeResponse& message = answer.outcome.voxelize();
  return VoxelizeReply{.voxel_coords = answer.Take(message.voxel_coords()),
                       .point_indices = answer.TakeOptional(message.point_indices()),
                       .point_row_splits = answer.TakeOptional(message.point_row_splits()),
                       .batch_splits = answer.Take(message.batch_splits()),
                       .voxels = answer.TakeOptional(message.voxels()),
                       .counts = answer.TakeOptional(message.counts()),
                       .means = answer.TakeOptional(message.means()),
                       .point_voxels = answer.TakeOptional(message.point_voxels()),
                       .grid_shape = {message.grid_shape().begin(), message.grid_shape().end()},
                       .range_min = {message.range_min().begin(), message.range_min().end()},
                       .dropped = FromProto(message.dropped()),
                       .device = message.device()};
}

}  // namespace

absl::StatusOr<TensorView> FlatPoints(const TensorView& points, int64_t columns) {
  const std::span<const int64_t> axes = points.type.shape;
  if (axes.empty()) return points;
  for (const int64_t length : axes.first(axes.size() - 1)) {
    if (!LooksTransposed(length, axes.back(), 3, columns)) continue;
    return InvalidArgument("points: got ", points.type.ToString(),
                           ", which looks transposed, expected x, y and z on the last axis");
  }
  return JoinAxes(points, axes.size() - 1);
}

CallFor<InsertedPoints> InsertPointsCall(const OpenedSession& grid, const TensorInput& points,
                                         const InsertPointsOptions& placement,
                                         const WriteOptions& options) {
  Request request{.stream = options.stream,
                  .allow_split = options.allow_split,
                  .expectation = grid.expectation()};
  v1::InsertPointsRequest& insert = *request.operation.mutable_insert_points();
  insert.set_name(grid.name());
  ToProto(placement, &insert);
  if (placement.features.empty()) {
    for (const FeatureSpec& feature : grid.grid().features) insert.add_features(feature.name);
  }
  HASHERY_RETURN_IF_ERROR(AddPoints(points, grid.grid(), request, insert.mutable_points()));
  request.ExpectReply({});
  return {std::move(request), [](Answer& answer) -> absl::StatusOr<InsertedPoints> {
            return FromProto(answer.outcome.insert_points());
          }};
}

CallFor<VoxelsReply> FindPointsCall(const OpenedSession& grid, const TensorInput& points,
                                    const ReadOptions& options) {
  Request request{.stream = options.stream, .expectation = grid.expectation()};
  v1::FindVoxelsRequest& find = *request.operation.mutable_find_voxels();
  find.set_name(grid.name());
  HASHERY_RETURN_IF_ERROR(AddPoints(points, grid.grid(), request, find.mutable_points()));
  request.ExpectReply(VoxelWidths(grid.grid(), /*with_distances=*/false));
  return {std::move(request), ReadVoxelBatch};
}

CallFor<VoxelsReply> FindCellsCall(const OpenedSession& grid, const TensorInput& cells,
                                   const ReadOptions& options) {
  Request request{.stream = options.stream, .expectation = grid.expectation()};
  v1::FindVoxelsRequest& find = *request.operation.mutable_find_voxels();
  find.set_name(grid.name());
  HASHERY_RETURN_IF_ERROR(request.Add("cells", cells.view(), find.mutable_cells()));
  request.ExpectReply(VoxelWidths(grid.grid(), /*with_distances=*/false));
  return {std::move(request), ReadVoxelBatch};
}

CallFor<VoxelsReply> NearestCall(const OpenedSession& grid, const TensorInput& points,
                                 double radius, std::optional<int32_t> k,
                                 const ReadOptions& options) {
  Request request{.stream = options.stream, .expectation = grid.expectation()};
  v1::FindNearestRequest& find = *request.operation.mutable_find_nearest();
  find.set_name(grid.name());
  find.set_radius(radius);
  if (k) find.set_k(*k);
  HASHERY_RETURN_IF_ERROR(AddPoints(points, grid.grid(), request, find.mutable_points()));
  std::vector<int64_t> widths = VoxelWidths(grid.grid(), /*with_distances=*/true);
  for (int64_t& width : widths) width *= std::clamp(k.value_or(1), 1, kMaxNearestVoxels);
  request.ExpectReply(std::move(widths));
  return {std::move(request), ReadVoxelBatch};
}

CallFor<Registration> RegisterCall(const OpenedSession& grid, const TensorInput& points,
                                   const RegisterOptions& how, const ReadOptions& options) {
  Request request{.stream = options.stream, .expectation = grid.expectation()};
  v1::RegisterPointsRequest& message = *request.operation.mutable_register_points();
  message.set_name(grid.name());
  ToProto(how, &message);
  HASHERY_RETURN_IF_ERROR(AddPoints(points, grid.grid(), request, message.mutable_points()));
  return {std::move(request),
          [](Answer& answer) { return FromProto(answer.outcome.register_points()); }};
}

CallFor<MergedVoxels> MergeVoxelsCall(const OpenedSession& grid, const GridSpec& source,
                                      const TensorInput& cells, const TensorInput& states,
                                      const std::optional<Pose>& pose,
                                      const WriteOptions& options) {
  HASHERY_RETURN_IF_ERROR(WithContext(source.Validate(), "source"));
  Request request{.stream = options.stream,
                  .allow_split = options.allow_split,
                  .expectation = grid.expectation()};
  v1::MergeVoxelsRequest& merge = *request.operation.mutable_merge_voxels();
  merge.set_name(grid.name());
  ToProto(source, merge.mutable_source());
  if (pose) merge.mutable_pose()->Assign(pose->begin(), pose->end());
  HASHERY_RETURN_IF_ERROR(request.Add("cells", cells.view(), merge.mutable_cells()));
  HASHERY_RETURN_IF_ERROR(request.Add("states", states.view(), merge.mutable_states()));
  request.ExpectReply({});
  return {std::move(request), [](Answer& answer) -> absl::StatusOr<MergedVoxels> {
            return FromProto(answer.outcome.merge_voxels());
          }};
}

CallFor<EraseVoxelsReply> EraseVoxelsCall(const OpenedSession& grid, const VoxelFilter& filter) {
  Request request{.expectation = grid.expectation()};
  request.operation.mutable_erase_voxels()->set_name(grid.name());
  ToProto(filter, request.operation.mutable_erase_voxels()->mutable_filter());
  return {std::move(request), ReadErasedVoxels};
}

CallFor<EraseVoxelsReply> EraseCellsCall(const OpenedSession& grid, const TensorInput& cells,
                                         const WriteOptions& options) {
  Request request{.stream = options.stream,
                  .allow_split = options.allow_split,
                  .expectation = grid.expectation()};
  v1::EraseVoxelsRequest& erase = *request.operation.mutable_erase_voxels();
  erase.set_name(grid.name());
  HASHERY_RETURN_IF_ERROR(request.Add("cells", cells.view(), erase.mutable_cells()));
  request.ExpectReply({sizeof(bool)});
  return {std::move(request), ReadErasedVoxels};
}

CallFor<VoxelizeReply> VoxelizeCall(const TensorInput& points, const VoxelizeSettings& settings,
                                    std::span<const int64_t> row_splits,
                                    const ReadOptions& options) {
  Request request{.stream = options.stream};
  v1::VoxelizeRequest& voxelize = *request.operation.mutable_voxelize();
  // The server judges a list, since row_splits can say that its few wide rows are points.
  TensorView list = points.view();
  if (list.type.shape.size() != 2) {
    HASHERY_ASSIGN_OR_RETURN(list, FlatPoints(list, settings.dims()));
  }
  HASHERY_RETURN_IF_ERROR(request.Add("points", list, voxelize.mutable_points()));
  ToProto(settings, voxelize.mutable_settings());
  if (settings.dims() == 1 && settings.range_min.size() != 1) {
    while (voxelize.settings().voxel_size_size() < 3)
      voxelize.mutable_settings()->add_voxel_size(settings.voxel_size.front());
  }
  if (!row_splits.empty()) {
    const TensorInput copy(std::vector(row_splits.begin(), row_splits.end()));
    HASHERY_RETURN_IF_ERROR(request.AddRowSplits(copy.view(), voxelize.mutable_row_splits()));
  }
  request.reply_bytes = VoxelizeReplyBytes(list, voxelize.settings(),
                                           std::max<int64_t>(std::ssize(row_splits) - 1, 1));
  return {std::move(request), ReadVoxelized};
}

ScanRequest GridScan(const OpenedSession& grid, const VoxelScanOptions& options) {
  ScanRequest request{.expectation = grid.expectation()};
  v1::ScanVoxelsRequest& scan = *request.message.mutable_scan_voxels();
  scan.set_name(grid.name());
  scan.set_page_rows(options.page_rows);
  ToProto(options.filter, scan.mutable_filter());
  scan.set_with_states(options.with_states);
  std::vector<int64_t> widths = VoxelWidths(grid.grid(), /*with_distances=*/false);
  if (options.with_states) widths.push_back(grid.grid().state_words() * int64_t{sizeof(uint64_t)});
  request.page_bytes = PageBytes(widths, options.page_rows);
  return request;
}

absl::StatusOr<VoxelsReply> ReadVoxelBatch(Answer& answer) {
  const v1::Outcome& outcome = answer.outcome;
  const v1::VoxelBatch& message =
      outcome.has_find_nearest() ? outcome.find_nearest() : outcome.find_voxels();
  return TakeVoxelBatch(answer, message);
}

CallFor<VoxelChanges> VoxelChangesCall(const OpenedSession& grid, int64_t page_rows) {
  Request request;
  v1::ReadVoxelChangesRequest& read = *request.operation.mutable_read_voxel_changes();
  read.set_name(grid.name());
  read.mutable_query()->set_page_rows(page_rows);
  request.reply_bytes = PageBytes(VoxelWidths(grid.grid(), /*with_distances=*/false), page_rows);
  return {std::move(request), [](Answer& answer) -> absl::StatusOr<VoxelChanges> {
            const v1::VoxelChanges& message = answer.outcome.read_voxel_changes();
            return VoxelChanges{TakeVoxelBatch(answer, message.written()),
                                answer.Take(message.erased())};
          }};
}

}  // namespace hashery::internal

#pragma once

#include "absl/status/statusor.h"
#include "engine/core/embedding.h"
#include "engine/core/registration.h"
#include "engine/core/session_info.h"
#include "engine/core/table_spec.h"
#include "engine/core/tensor.h"
#include "engine/core/voxelize_settings.h"
#include "hashery/v1/embedding.pb.h"
#include "hashery/v1/session.pb.h"
#include "hashery/v1/table.pb.h"
#include "hashery/v1/tensor.pb.h"
#include "hashery/v1/voxel.pb.h"

// Between the messages of hashery.v1 and the types of engine/core, for the server and the client.
// FromProto refuses only what the core types cannot hold, such as an unknown enum value; their own
// Validate methods check the rest.

namespace hashery {

absl::StatusOr<TensorType> TypeOf(const v1::Tensor& message);
// The view points into `message`, which must hold the elements.
absl::StatusOr<TensorView> FromProto(const v1::Tensor& message);
Shard FromProto(const v1::Shard& message);
void ToProto(const Shard& shard, v1::Shard* message);
absl::StatusOr<ColumnSpec> FromProto(const v1::ColumnSpec& message);
absl::StatusOr<TableSpec> FromProto(const v1::TableSpec& message);
absl::StatusOr<OnConflict> FromProto(v1::OnConflict rule);
absl::StatusOr<OnMissing> FromProto(v1::OnMissing rule);
absl::StatusOr<IndexKind> FromProto(v1::IndexKind index);
absl::StatusOr<DType> FromProto(v1::DType dtype);
absl::StatusOr<PoolMode> FromProto(v1::PoolMode mode);
absl::StatusOr<UpdateRule> FromProto(const v1::UpdateRule& message);
absl::StatusOr<TableStats> FromProto(const v1::TableStats& message);
absl::StatusOr<SessionInfo> FromProto(const v1::Session& message);
absl::StatusOr<VoxelizeSettings> FromProto(const v1::VoxelizeSettings& message);
absl::StatusOr<Durability> FromProto(v1::Durability durability);
absl::StatusOr<GridSpec> FromProto(const v1::GridSpec& message);
absl::StatusOr<VoxelFilter> FromProto(const v1::VoxelFilter& message);
absl::StatusOr<InsertPointsOptions> FromProto(const v1::InsertPointsRequest& message);
absl::StatusOr<OccupancySpec> FromProto(const v1::OccupancySpec& message);
absl::StatusOr<CellFilter> FromProto(const v1::CellFilter& message);
absl::StatusOr<InsertScanOptions> FromProto(const v1::InsertScanRequest& message);
absl::StatusOr<CostmapBounds> FromProto(const v1::ReadCostmapRequest& message);
InsertedScan FromProto(const v1::InsertScanResponse& message);
InsertedPoints FromProto(const v1::InsertPointsResponse& message);
absl::StatusOr<RegisterOptions> FromProto(const v1::RegisterPointsRequest& message);
absl::StatusOr<Registration> FromProto(const v1::RegisterPointsResponse& message);
MergedVoxels FromProto(const v1::MergeVoxelsResponse& message);
// Nothing if there are no numbers. `field` starts any error.
absl::StatusOr<std::optional<Pose>> PoseFromProto(
    absl::string_view field, const google::protobuf::RepeatedField<double>& numbers);
RequestId FromProto(const v1::RequestId& message);
ServerInfo FromProto(const v1::ServerInfo& message);
Dropped FromProto(const v1::Dropped& message);

// Sets the dtype and the shape only.
void ToProto(const TensorType& type, v1::Tensor* message);
void ToProto(const TensorView& tensor, v1::Tensor* message);
void ToProto(const ColumnSpec& column, v1::ColumnSpec* message);
void ToProto(const TableSpec& spec, v1::TableSpec* message);
void ToProto(const UpdateRule& rule, v1::UpdateRule* message);
void ToProto(const SessionInfo& info, v1::Session* message);
void ToProto(const VoxelizeSettings& settings, v1::VoxelizeSettings* message);
void ToProto(const ServerInfo& info, v1::ServerInfo* message);
void ToProto(const Dropped& dropped, v1::Dropped* message);
void ToProto(const TableStats& stats, v1::TableStats* message);
void ToProto(const RequestId& id, v1::RequestId* message);
void ToProto(const GridSpec& spec, v1::GridSpec* message);
void ToProto(const VoxelFilter& filter, v1::VoxelFilter* message);
void ToProto(const InsertPointsOptions& options, v1::InsertPointsRequest* message);
void ToProto(const InsertedPoints& inserted, v1::InsertPointsResponse* message);
void ToProto(const RegisterOptions& options, v1::RegisterPointsRequest* message);
void ToProto(const Registration& found, v1::RegisterPointsResponse* message);
void ToProto(const MergedVoxels& merged, v1::MergeVoxelsResponse* message);
void ToProto(const OccupancySpec& spec, v1::OccupancySpec* message);
void ToProto(const CellFilter& filter, v1::CellFilter* message);
void ToProto(const InsertScanOptions& options, v1::InsertScanRequest* message);
void ToProto(const CostmapBounds& bounds, v1::ReadCostmapRequest* message);
void ToProto(const InsertedScan& inserted, v1::InsertScanResponse* message);
v1::Durability ToProto(Durability durability);
v1::OnConflict ToProto(OnConflict rule);
v1::OnMissing ToProto(OnMissing rule);
v1::IndexKind ToProto(IndexKind index);
v1::PoolMode ToProto(PoolMode mode);

}  // namespace hashery

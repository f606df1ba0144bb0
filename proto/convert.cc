#include "proto/convert.h"

#include <algorithm>
#include <utility>

#include "engine/core/names.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

static_assert(v1::DType_MAX == static_cast<int>(DType::kFloat64));
static_assert(v1::IndexKind_MAX == static_cast<int>(IndexKind::kLinear));
static_assert(v1::OnConflict_MAX == static_cast<int>(OnConflict::kReplace));
static_assert(v1::Convention_MAX == static_cast<int>(Convention::kOpen3d));

// For the enums whose unspecified value means the first real one.
template <typename Enum>
absl::StatusOr<Enum> EnumFromProto(absl::string_view field, int number, int last) {
  if (number < 0 || number > last) {
    return InvalidArgument(field, ": got the unknown value ", number, ", expected 0 to ", last);
  }
  return static_cast<Enum>(std::max(number, 1));
}

// Tensor and TensorType both have these two fields.
template <typename Message>
absl::StatusOr<TensorType> TypeFromProto(const Message& message) {
  const int dtype = message.dtype();
  if (dtype == v1::DTYPE_UNSPECIFIED) return InvalidArgument("dtype is not set");
  if (!v1::DType_IsValid(dtype)) return InvalidArgument("got the unknown dtype ", dtype);
  return TensorType{static_cast<DType>(dtype), {message.shape().begin(), message.shape().end()}};
}

template <typename Message>
void TypeToProto(const TensorType& type, Message* message) {
  message->set_dtype(static_cast<v1::DType>(type.dtype));
  message->mutable_shape()->Assign(type.shape.begin(), type.shape.end());
}

Counters CountersFromProto(const v1::Counters& message) {
  return {message.requests(), message.launches(), message.elements()};
}

void CountersToProto(const Counters& counters, v1::Counters* message) {
  message->set_requests(counters.requests);
  message->set_launches(counters.launches);
  message->set_elements(counters.elements);
}

}  // namespace

absl::StatusOr<TensorView> FromProto(const v1::Tensor& message) {
  HASHERY_ASSIGN_OR_RETURN(TensorType type, TypeFromProto(message));
  return TensorView{std::move(type), std::as_bytes(std::span(message.data()))};
}

absl::StatusOr<Tensor> TakeTensor(v1::Tensor& message) {
  HASHERY_ASSIGN_OR_RETURN(TensorView view, FromProto(message));
  HASHERY_RETURN_IF_ERROR(view.Validate());
  return Tensor{std::move(view.type), std::move(*message.mutable_data())};
}

void ToProto(const TensorView& tensor, v1::Tensor* message) {
  TypeToProto(tensor.type, message);
  message->mutable_data()->assign(reinterpret_cast<const char*>(tensor.data.data()),
                                  tensor.data.size());
}

void ToProto(const ColumnView& column, v1::ColumnValues* message) {
  message->set_name(column.name);
  ToProto(column.values, message->mutable_values());
}

absl::StatusOr<OnConflict> FromProto(v1::OnConflict rule) {
  return EnumFromProto<OnConflict>("on_conflict", rule, v1::OnConflict_MAX);
}

v1::OnConflict ToProto(OnConflict rule) { return static_cast<v1::OnConflict>(rule); }

absl::StatusOr<TableSpec> FromProto(const v1::TableSpec& message) {
  TableSpec spec{.capacity = message.capacity(), .max_rows = message.max_rows()};
  HASHERY_ASSIGN_OR_RETURN(spec.key, WithContext(TypeFromProto(message.key()), "key"));
  for (const v1::ColumnSpec& column : message.columns()) {
    HASHERY_ASSIGN_OR_RETURN(TensorType type,
                             WithContext(TypeFromProto(column.type()), ColumnField(column.name())));
    spec.columns.push_back({column.name(), std::move(type)});
  }
  HASHERY_ASSIGN_OR_RETURN(spec.index,
                           EnumFromProto<IndexKind>("index", message.index(), v1::IndexKind_MAX));
  return spec;
}

void ToProto(const TableSpec& spec, v1::TableSpec* message) {
  TypeToProto(spec.key, message->mutable_key());
  for (const ColumnSpec& column : spec.columns) {
    v1::ColumnSpec* added = message->add_columns();
    added->set_name(column.name);
    TypeToProto(column.type, added->mutable_type());
  }
  message->set_index(static_cast<v1::IndexKind>(spec.index));
  message->set_capacity(spec.capacity);
  message->set_max_rows(spec.max_rows);
}

absl::StatusOr<SessionInfo> FromProto(const v1::Session& message) {
  HASHERY_ASSIGN_OR_RETURN(TableSpec table, FromProto(message.table()));
  return SessionInfo{.name = message.name(),
                     .table = std::move(table),
                     .size = message.size(),
                     .capacity = message.capacity(),
                     .memory_bytes = message.memory_bytes(),
                     .counters = CountersFromProto(message.counters())};
}

void ToProto(const SessionInfo& info, v1::Session* message) {
  message->set_name(info.name);
  ToProto(info.table, message->mutable_table());
  message->set_size(info.size);
  message->set_capacity(info.capacity);
  message->set_memory_bytes(info.memory_bytes);
  CountersToProto(info.counters, message->mutable_counters());
}

ServerInfo FromProto(const v1::ServerInfo& message) {
  return {.version = message.version(),
          .device = message.device(),
          .device_description = message.device_description(),
          .memory_bytes = message.memory_bytes(),
          .memory_limit_bytes = message.memory_limit_bytes(),
          .max_message_bytes = message.max_message_bytes(),
          .sessions = message.sessions(),
          .counters = CountersFromProto(message.counters())};
}

void ToProto(const ServerInfo& info, v1::ServerInfo* message) {
  message->set_version(info.version);
  message->set_device(info.device);
  message->set_device_description(info.device_description);
  message->set_memory_bytes(info.memory_bytes);
  message->set_memory_limit_bytes(info.memory_limit_bytes);
  message->set_max_message_bytes(info.max_message_bytes);
  message->set_sessions(info.sessions);
  CountersToProto(info.counters, message->mutable_counters());
}

absl::StatusOr<VoxelizeSettings> FromProto(const v1::VoxelizeSettings& message) {
  VoxelizeSettings settings{
      .voxel_size = {message.voxel_size().begin(), message.voxel_size().end()},
      .range_min = {message.range_min().begin(), message.range_min().end()},
      .range_max = {message.range_max().begin(), message.range_max().end()}};
  if (message.has_max_points_per_voxel()) {
    settings.max_points_per_voxel = message.max_points_per_voxel();
  }
  if (message.has_max_voxels()) settings.max_voxels = message.max_voxels();
  HASHERY_ASSIGN_OR_RETURN(
      settings.convention,
      EnumFromProto<Convention>("convention", message.convention(), v1::Convention_MAX));
  return settings;
}

void ToProto(const VoxelizeSettings& settings, v1::VoxelizeSettings* message) {
  message->mutable_voxel_size()->Assign(settings.voxel_size.begin(), settings.voxel_size.end());
  message->mutable_range_min()->Assign(settings.range_min.begin(), settings.range_min.end());
  message->mutable_range_max()->Assign(settings.range_max.begin(), settings.range_max.end());
  if (settings.max_points_per_voxel) {
    message->set_max_points_per_voxel(*settings.max_points_per_voxel);
  }
  if (settings.max_voxels) message->set_max_voxels(*settings.max_voxels);
  message->set_convention(static_cast<v1::Convention>(settings.convention));
}

Dropped FromProto(const v1::Dropped& message) {
  return {.non_finite_points = message.non_finite_points(),
          .out_of_range_points = message.out_of_range_points(),
          .max_voxels_points = message.max_voxels_points(),
          .max_points_per_voxel_points = message.max_points_per_voxel_points(),
          .voxels = message.voxels()};
}

void ToProto(const Dropped& dropped, v1::Dropped* message) {
  message->set_non_finite_points(dropped.non_finite_points);
  message->set_out_of_range_points(dropped.out_of_range_points);
  message->set_max_voxels_points(dropped.max_voxels_points);
  message->set_max_points_per_voxel_points(dropped.max_points_per_voxel_points);
  message->set_voxels(dropped.voxels);
}

}  // namespace hashery

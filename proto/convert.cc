#include "proto/convert.h"

#include <algorithm>
#include <utility>

#include "engine/core/internal/names.h"
#include "engine/core/status.h"
#include "proto/enums.h"

namespace hashery {
namespace {

static_assert(v1::DType_MAX == static_cast<int>(DType::kFloat64));
static_assert(v1::IndexKind_MAX == static_cast<int>(IndexKind::kSlab));
static_assert(v1::OnConflict_MAX == static_cast<int>(OnConflict::kMax));
static_assert(v1::OnMissing_MAX == static_cast<int>(OnMissing::kSkip));
static_assert(v1::WhenFull_MAX == static_cast<int>(WhenFull::kEvict));
static_assert(v1::Convention_MAX == static_cast<int>(Convention::kMmcv));
static_assert(v1::Durability_MAX == static_cast<int>(Durability::kNone));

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
  return {message.requests(),  message.launches(),  message.elements(),
          message.log_syncs(), message.snapshots(), message.dropped()};
}

void CountersToProto(const Counters& counters, v1::Counters* message) {
  message->set_requests(counters.requests);
  message->set_launches(counters.launches);
  message->set_elements(counters.elements);
  message->set_log_syncs(counters.log_syncs);
  message->set_snapshots(counters.snapshots);
  message->set_dropped(counters.dropped);
}

Usage UsageFromProto(const v1::Usage& message) {
  return {message.queued_bytes(), message.streams(),      message.sockets(),
          message.buffers(),      message.buffer_bytes(), message.kept_result_bytes(),
          message.connections(),  message.descriptors(),  message.calls()};
}

void UsageToProto(const Usage& usage, v1::Usage* message) {
  message->set_queued_bytes(usage.queued_bytes);
  message->set_streams(usage.streams);
  message->set_sockets(usage.sockets);
  message->set_buffers(usage.buffers);
  message->set_buffer_bytes(usage.buffer_bytes);
  message->set_kept_result_bytes(usage.kept_result_bytes);
  message->set_connections(usage.connections);
  message->set_descriptors(usage.descriptors);
  message->set_calls(usage.calls);
}

}  // namespace

absl::StatusOr<TensorType> TypeOf(const v1::Tensor& message) { return TypeFromProto(message); }

void ToProto(const TensorType& type, v1::Tensor* message) { TypeToProto(type, message); }

absl::StatusOr<TensorView> FromProto(const v1::Tensor& message) {
  if (message.has_staged()) {
    return InvalidArgument("got `staged`, which is only for keys, values and points on the ",
                           "same-host channel; expected `data`");
  }
  HASHERY_ASSIGN_OR_RETURN(TensorType type, TypeFromProto(message));
  return TensorView{std::move(type), std::as_bytes(std::span(message.data()))};
}

void ToProto(const TensorView& tensor, v1::Tensor* message) {
  TypeToProto(tensor.type, message);
  message->mutable_data()->assign(reinterpret_cast<const char*>(tensor.data.data()),
                                  tensor.data.size());
}

absl::StatusOr<OnConflict> FromProto(v1::OnConflict rule) {
  return EnumFromProto<OnConflict>("on_conflict", rule, v1::OnConflict_MAX);
}

v1::OnConflict ToProto(OnConflict rule) { return static_cast<v1::OnConflict>(rule); }

absl::StatusOr<OnMissing> FromProto(v1::OnMissing rule) {
  return EnumFromProto<OnMissing>("on_missing", rule, v1::OnMissing_MAX);
}

v1::OnMissing ToProto(OnMissing rule) { return static_cast<v1::OnMissing>(rule); }

absl::StatusOr<IndexKind> FromProto(v1::IndexKind index) {
  return EnumFromProto<IndexKind>("index", index, v1::IndexKind_MAX);
}

v1::IndexKind ToProto(IndexKind index) { return static_cast<v1::IndexKind>(index); }

absl::StatusOr<Durability> FromProto(v1::Durability durability) {
  return EnumFromProto<Durability>("durability", durability, v1::Durability_MAX);
}

v1::Durability ToProto(Durability durability) { return static_cast<v1::Durability>(durability); }

RequestId FromProto(const v1::RequestId& message) {
  return {message.client(), message.sequence(), message.oldest_pending(), message.in_order()};
}

void ToProto(const RequestId& id, v1::RequestId* message) {
  message->set_client(id.client);
  message->set_sequence(id.sequence);
  message->set_oldest_pending(id.oldest_pending);
  message->set_in_order(id.in_order);
}

Shard FromProto(const v1::Shard& message) {
  if (message.index() == 0 && message.count() == 0 && message.table_id() == 0) return {};
  return {message.index(), message.count(), message.table_id(), message.members()};
}

void ToProto(const Shard& shard, v1::Shard* message) {
  message->set_index(shard.index);
  message->set_count(shard.count);
  message->set_table_id(shard.table_id);
  message->set_members(shard.members);
}

absl::StatusOr<ColumnSpec> FromProto(const v1::ColumnSpec& message) {
  ColumnSpec column{message.name()};
  HASHERY_ASSIGN_OR_RETURN(column.type, TypeFromProto(message.type()));
  const v1::ColumnDefault& value = message.default_value();
  if (value.has_constant()) {
    HASHERY_ASSIGN_OR_RETURN(const TensorView constant,
                             WithContext(FromProto(value.constant()), "default"));
    column.default_value = Tensor::CopyOf(constant);
  } else if (value.has_uniform()) {
    const auto& uniform = value.uniform();
    column.default_value = UniformDefault{uniform.low(), uniform.high(), uniform.seed()};
  } else if (value.has_normal()) {
    const auto& normal = value.normal();
    column.default_value = NormalDefault{normal.mean(), normal.stddev(), normal.seed()};
  }
  return column;
}

void ToProto(const ColumnSpec& column, v1::ColumnSpec* message) {
  message->set_name(column.name);
  TypeToProto(column.type, message->mutable_type());
  if (const auto* constant = std::get_if<Tensor>(&column.default_value)) {
    ToProto(constant->view(), message->mutable_default_value()->mutable_constant());
  } else if (const auto* uniform = std::get_if<UniformDefault>(&column.default_value)) {
    auto* out = message->mutable_default_value()->mutable_uniform();
    out->set_low(uniform->low);
    out->set_high(uniform->high);
    out->set_seed(uniform->seed);
  } else if (const auto* normal = std::get_if<NormalDefault>(&column.default_value)) {
    auto* out = message->mutable_default_value()->mutable_normal();
    out->set_mean(normal->mean);
    out->set_stddev(normal->stddev);
    out->set_seed(normal->seed);
  }
}

absl::StatusOr<TableSpec> FromProto(const v1::TableSpec& message) {
  TableSpec spec{.capacity = message.capacity(),
                 .max_rows = message.max_rows(),
                 .reuse_rows = !message.has_reuse_rows() || message.reuse_rows(),
                 .ttl_seconds = message.ttl_seconds(),
                 .memory_limit_bytes = message.memory_limit_bytes(),
                 .shard = FromProto(message.shard()),
                 .string_keys = message.string_keys()};
  HASHERY_ASSIGN_OR_RETURN(spec.key, WithContext(TypeFromProto(message.key()), "key"));
  for (const v1::ColumnSpec& column : message.columns()) {
    HASHERY_ASSIGN_OR_RETURN(spec.columns.emplace_back(),
                             WithContext(FromProto(column), ColumnField(column.name())));
  }
  HASHERY_ASSIGN_OR_RETURN(spec.index, FromProto(message.index()));
  HASHERY_ASSIGN_OR_RETURN(
      spec.when_full, EnumFromProto<WhenFull>("when_full", message.when_full(), v1::WhenFull_MAX));
  HASHERY_ASSIGN_OR_RETURN(spec.durability, FromProto(message.durability()));
  return spec;
}

void ToProto(const TableSpec& spec, v1::TableSpec* message) {
  TypeToProto(spec.key, message->mutable_key());
  for (const ColumnSpec& column : spec.columns) ToProto(column, message->add_columns());
  message->set_index(ToProto(spec.index));
  message->set_capacity(spec.capacity);
  message->set_max_rows(spec.max_rows);
  message->set_reuse_rows(spec.reuse_rows);
  message->set_when_full(static_cast<v1::WhenFull>(spec.when_full));
  message->set_ttl_seconds(spec.ttl_seconds);
  message->set_memory_limit_bytes(spec.memory_limit_bytes);
  if (spec.shard != Shard()) ToProto(spec.shard, message->mutable_shard());
  message->set_durability(ToProto(spec.durability));
  message->set_string_keys(spec.string_keys);
}

absl::StatusOr<TableStats> FromProto(const v1::TableStats& message) {
  HASHERY_ASSIGN_OR_RETURN(const IndexKind index, FromProto(message.index()));
  return TableStats{
      .index = index,
      .size = message.size(),
      .capacity = message.capacity(),
      .end_row = message.end_row(),
      .load = message.load(),
      .index_bytes = message.index_bytes(),
      .row_bytes = message.row_bytes(),
      .evicted = message.evicted(),
      .expired = message.expired(),
      .probe_lengths = {message.probe_lengths().begin(), message.probe_lengths().end()}};
}

void ToProto(const TableStats& stats, v1::TableStats* message) {
  message->set_index(ToProto(stats.index));
  message->set_size(stats.size);
  message->set_capacity(stats.capacity);
  message->set_end_row(stats.end_row);
  message->set_load(stats.load);
  message->set_index_bytes(stats.index_bytes);
  message->set_row_bytes(stats.row_bytes);
  message->set_evicted(stats.evicted);
  message->set_expired(stats.expired);
  message->mutable_probe_lengths()->Assign(stats.probe_lengths.begin(), stats.probe_lengths.end());
}

absl::StatusOr<SessionInfo> FromProto(const v1::Session& message) {
  SessionInfo info{.name = message.name(),
                   .size = message.size(),
                   .capacity = message.capacity(),
                   .memory_bytes = message.memory_bytes(),
                   .counters = CountersFromProto(message.counters()),
                   .end_row = message.end_row(),
                   .evicted = message.evicted(),
                   .expired = message.expired(),
                   .problem = message.problem(),
                   .disk_bytes = message.disk_bytes(),
                   .id = message.id(),
                   .version = message.version(),
                   .receipt = message.receipt(),
                   .out_of_service = message.out_of_service(),
                   .warning = message.warning()};
  if (message.has_table()) {
    info.kind = SessionKind::kTable;
    HASHERY_ASSIGN_OR_RETURN(info.table, FromProto(message.table()));
  } else if (message.has_grid()) {
    info.kind = SessionKind::kGrid;
    HASHERY_ASSIGN_OR_RETURN(info.grid, FromProto(message.grid()));
  }
  return info;
}

void ToProto(const SessionInfo& info, v1::Session* message) {
  message->set_name(info.name);
  if (info.kind == SessionKind::kTable) ToProto(info.table, message->mutable_table());
  if (info.kind == SessionKind::kGrid) ToProto(info.grid, message->mutable_grid());
  message->set_problem(info.problem);
  message->set_disk_bytes(info.disk_bytes);
  message->set_size(info.size);
  message->set_capacity(info.capacity);
  message->set_memory_bytes(info.memory_bytes);
  message->set_end_row(info.end_row);
  message->set_evicted(info.evicted);
  message->set_expired(info.expired);
  message->set_id(info.id);
  message->set_version(info.version);
  message->set_receipt(info.receipt);
  message->set_out_of_service(info.out_of_service);
  message->set_warning(info.warning);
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
          .counters = CountersFromProto(message.counters()),
          .usage = UsageFromProto(message.usage()),
          .session_memory_limit_bytes = message.session_memory_limit_bytes(),
          .id = message.id(),
          .limits = UsageFromProto(message.limits()),
          .warning = message.warning()};
}

void ToProto(const ServerInfo& info, v1::ServerInfo* message) {
  message->set_version(info.version);
  message->set_device(info.device);
  message->set_device_description(info.device_description);
  message->set_memory_bytes(info.memory_bytes);
  message->set_memory_limit_bytes(info.memory_limit_bytes);
  message->set_max_message_bytes(info.max_message_bytes);
  message->set_sessions(info.sessions);
  message->set_session_memory_limit_bytes(info.session_memory_limit_bytes);
  message->set_id(info.id);
  message->set_warning(info.warning);
  UsageToProto(info.usage, message->mutable_usage());
  UsageToProto(info.limits, message->mutable_limits());
  CountersToProto(info.counters, message->mutable_counters());
}

absl::StatusOr<VoxelizeSettings> FromProto(const v1::VoxelizeSettings& message) {
  VoxelizeSettings settings{
      .voxel_size = {message.voxel_size().begin(), message.voxel_size().end()},
      .range_min = {message.range_min().begin(), message.range_min().end()},
      .range_max = {message.range_max().begin(), message.range_max().end()},
      .ragged = !message.has_ragged() || message.ragged(),
      .dense = message.dense(),
      .means = message.means(),
      .point_voxels = message.point_voxels(),
      .batch_index = message.batch_index()};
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
  message->set_ragged(settings.ragged);
  message->set_dense(settings.dense);
  message->set_means(settings.means);
  message->set_point_voxels(settings.point_voxels);
  message->set_batch_index(settings.batch_index);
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

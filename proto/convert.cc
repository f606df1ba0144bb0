#include "proto/convert.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

static_assert(v1::DType_MAX == static_cast<int>(DType::kFloat64));
static_assert(v1::IndexKind_MAX == static_cast<int>(IndexKind::kSlab));
static_assert(v1::OnConflict_MAX == static_cast<int>(OnConflict::kMax));
static_assert(v1::OnMissing_MAX == static_cast<int>(OnMissing::kAdmit));
static_assert(v1::PoolMode_MAX == static_cast<int>(PoolMode::kMean));
static_assert(v1::UpdateRule::Kind_MAX == std::variant_size_v<UpdateRule>);
static_assert(v1::WhenFull_MAX == static_cast<int>(WhenFull::kEvict));
static_assert(v1::EvictBy_MAX == static_cast<int>(EvictBy::kFrequency));
static_assert(v1::Convention_MAX == static_cast<int>(Convention::kMmcv));
static_assert(v1::Durability_MAX == static_cast<int>(Durability::kReplicated));
static_assert(v1::FeatureRule_MAX == static_cast<int>(FeatureRule::kVote));
static_assert(v1::RegisterMethod_MAX == static_cast<int>(RegisterMethod::kGaussian));
static_assert(v1::CellState_MAX == static_cast<int>(CellState::kFree));

// A plain field has one name in a struct and in its message, and needs no check. Each is listed
// once, below, so that none can be left out of one direction. An entry is a pair of functions, to
// read the field from the message and to write it there, and each compiles to an assignment.
template <typename Struct>
constexpr auto kPlainFields = nullptr;

template <typename Struct, typename Message>
Struct ReadFields(const Message& message) {
  Struct value{};
  std::apply([&](auto... field) { (field.first(message, value), ...); }, kPlainFields<Struct>);
  return value;
}

template <typename Struct, typename Message>
void WriteFields(const Struct& value, Message* message) {
  std::apply([&](auto... field) { (field.second(value, *message), ...); }, kPlainFields<Struct>);
}

#define COPIES(read, write) \
  std::pair([](const auto& from, auto& to) { read; }, [](const auto& from, auto& to) { write; })
// A number, a bool or a text.
#define FIELD(name) COPIES(to.name = from.name(), to.set_##name(from.name))
// A std::optional.
#define OPTIONAL(name) \
  COPIES(if (from.has_##name()) to.name = from.name(), if (from.name) to.set_##name(*from.name))
// The struct keeps its default if the message leaves the field out.
#define DEFAULTED(name) \
  COPIES(if (from.has_##name()) to.name = from.name(), to.set_##name(from.name))
// A std::vector.
#define LIST(name)                                               \
  COPIES(to.name.assign(from.name().begin(), from.name().end()), \
         to.mutable_##name()->Assign(from.name.begin(), from.name.end()))
// A struct that has only plain fields.
#define NESTED(name)                                           \
  COPIES(to.name = ReadFields<decltype(to.name)>(from.name()), \
         WriteFields(from.name, to.mutable_##name()))
#define PLAIN_FIELDS(Struct, ...) \
  template <>                     \
  constexpr auto kPlainFields<Struct> = std::tuple(__VA_ARGS__)

PLAIN_FIELDS(RequestId, FIELD(client), FIELD(sequence), FIELD(oldest_pending), FIELD(in_order));
PLAIN_FIELDS(Shard, FIELD(index), FIELD(count), FIELD(table_id), FIELD(members));

PLAIN_FIELDS(UniformDefault, FIELD(low), FIELD(high), FIELD(seed));
PLAIN_FIELDS(NormalDefault, FIELD(mean), FIELD(stddev), FIELD(seed));
PLAIN_FIELDS(ColumnSpec, FIELD(name), FIELD(is_added), FIELD(is_state), FIELD(steps),
             COPIES(to.placement = from.on_host() ? Placement::kHost : Placement::kDevice,
                    to.set_on_host(from.placement == Placement::kHost)));
PLAIN_FIELDS(TableSpec, FIELD(capacity), FIELD(max_rows), DEFAULTED(reuse_rows), FIELD(ttl_seconds),
             FIELD(memory_limit_bytes), FIELD(string_keys), FIELD(track_changes),
             DEFAULTED(admit_after), FIELD(max_candidates));
PLAIN_FIELDS(TableStats, FIELD(size), FIELD(capacity), FIELD(end_row), FIELD(load),
             FIELD(index_bytes), FIELD(row_bytes), FIELD(evicted), FIELD(expired),
             FIELD(host_bytes), LIST(probe_lengths), FIELD(candidates));

PLAIN_FIELDS(Sgd, FIELD(lr), FIELD(weight_decay));
PLAIN_FIELDS(Adagrad, FIELD(lr), FIELD(eps), FIELD(weight_decay), FIELD(initial_accumulator_value));
PLAIN_FIELDS(RowWiseAdagrad, FIELD(lr), FIELD(eps), FIELD(weight_decay),
             FIELD(initial_accumulator_value));
PLAIN_FIELDS(Adam, FIELD(lr), FIELD(beta1), FIELD(beta2), FIELD(eps), FIELD(weight_decay));

PLAIN_FIELDS(Counters, FIELD(requests), FIELD(launches), FIELD(elements), FIELD(log_syncs),
             FIELD(snapshots), FIELD(dropped));
PLAIN_FIELDS(Usage, FIELD(queued_bytes), FIELD(streams), FIELD(sockets), FIELD(buffers),
             FIELD(buffer_bytes), FIELD(kept_result_bytes), FIELD(connections), FIELD(descriptors),
             FIELD(calls));
PLAIN_FIELDS(SessionInfo, FIELD(name), FIELD(size), FIELD(capacity), FIELD(memory_bytes),
             FIELD(host_memory_bytes), NESTED(counters), FIELD(end_row), FIELD(evicted),
             FIELD(expired), FIELD(problem), FIELD(disk_bytes), FIELD(id), FIELD(version),
             FIELD(receipt), FIELD(out_of_service), FIELD(warning), OPTIONAL(lag_seconds),
             FIELD(is_copy), FIELD(source_version), FIELD(frozen));
PLAIN_FIELDS(FollowerInfo, FIELD(address), FIELD(is_standby), FIELD(lag_seconds));
PLAIN_FIELDS(ReplicationInfo, FIELD(is_follower), FIELD(term), FIELD(group_id), FIELD(primary),
             FIELD(standby), FIELD(is_standby), FIELD(is_connected), FIELD(lag_seconds),
             FIELD(is_ready), FIELD(problem));
PLAIN_FIELDS(ServerInfo, FIELD(version), FIELD(device), FIELD(device_description),
             FIELD(memory_bytes), FIELD(memory_limit_bytes), FIELD(host_memory_bytes),
             FIELD(host_memory_limit_bytes), FIELD(max_message_bytes), FIELD(sessions),
             NESTED(counters), NESTED(usage), FIELD(session_memory_limit_bytes), FIELD(id),
             NESTED(limits), FIELD(warning), NESTED(replication), FIELD(uses_mps));

PLAIN_FIELDS(VoxelizeSettings, LIST(voxel_size), LIST(range_min), LIST(range_max),
             OPTIONAL(max_points_per_voxel), OPTIONAL(max_voxels), DEFAULTED(ragged), FIELD(dense),
             FIELD(means), FIELD(point_voxels), FIELD(batch_index));
PLAIN_FIELDS(Dropped, FIELD(non_finite_points), FIELD(out_of_range_points),
             FIELD(max_voxels_points), FIELD(max_points_per_voxel_points), FIELD(voxels));

PLAIN_FIELDS(GridSpec, FIELD(capacity), FIELD(max_voxels), FIELD(memory_limit_bytes),
             FIELD(track_changes), FIELD(covariance));
PLAIN_FIELDS(VoxelFilter, OPTIONAL(older_than), FIELD(min_count), FIELD(uses_clock));
PLAIN_FIELDS(InsertPointsOptions, OPTIONAL(time), FIELD(min_range), OPTIONAL(max_range),
             LIST(features));
PLAIN_FIELDS(InsertedPoints, FIELD(points_kept), FIELD(new_voxels), FIELD(non_finite_points),
             FIELD(out_of_range_points), FIELD(non_finite_values));
PLAIN_FIELDS(RegisterOptions, OPTIONAL(max_distance), DEFAULTED(min_overlap), FIELD(min_range),
             OPTIONAL(max_range));
PLAIN_FIELDS(Registration, FIELD(converged), FIELD(problem), FIELD(inliers), FIELD(rmse),
             FIELD(overlap), FIELD(iterations));
PLAIN_FIELDS(MergedVoxels, FIELD(voxels), FIELD(new_voxels));

PLAIN_FIELDS(OccupancySpec, FIELD(voxel_size), DEFAULTED(hit), DEFAULTED(miss),
             FIELD(memory_limit_bytes), FIELD(track_changes));
PLAIN_FIELDS(InsertScanOptions, FIELD(min_range), OPTIONAL(max_range));
PLAIN_FIELDS(InsertedScan, FIELD(rays), FIELD(cut_rays), FIELD(non_finite_points),
             FIELD(near_points), FIELD(hit_cells), FIELD(missed_cells));

#undef PLAIN_FIELDS
#undef NESTED
#undef LIST
#undef DEFAULTED
#undef OPTIONAL
#undef FIELD
#undef COPIES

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
  HASHERY_ASSIGN_OR_RETURN(const DType dtype, FromProto(message.dtype()));
  return TensorType{dtype, {message.shape().begin(), message.shape().end()}};
}

template <typename Message>
void TypeToProto(const TensorType& type, Message* message) {
  message->set_dtype(static_cast<v1::DType>(type.dtype));
  message->mutable_shape()->Assign(type.shape.begin(), type.shape.end());
}

using Numbers = google::protobuf::RepeatedField<double>;

template <typename Array>
absl::StatusOr<Array> ArrayFromProto(absl::string_view field, const Numbers& numbers) {
  Array array{};
  if (numbers.size() != std::ssize(array)) {
    return InvalidArgument(field, ": got ", numbers.size(), " numbers, expected ", array.size());
  }
  std::copy(numbers.begin(), numbers.end(), array.begin());
  return array;
}

// For a field that may be left out, which leaves `target` as it is.
template <typename Array, typename Target>
absl::Status ReadIfGiven(absl::string_view field, const Numbers& numbers, Target& target) {
  if (numbers.empty()) return absl::OkStatus();
  HASHERY_ASSIGN_OR_RETURN(target, ArrayFromProto<Array>(field, numbers));
  return absl::OkStatus();
}

void ArrayToProto(std::span<const double> array, Numbers* numbers) {
  numbers->Assign(array.begin(), array.end());
}

absl::StatusOr<Region> RegionFromProto(const v1::Region& message) {
  if (message.has_box()) {
    Box box;
    HASHERY_ASSIGN_OR_RETURN(box.min, ArrayFromProto<Position>("min", message.box().min()));
    HASHERY_ASSIGN_OR_RETURN(box.max, ArrayFromProto<Position>("max", message.box().max()));
    return box;
  }
  if (!message.has_sphere()) return InvalidArgument("expected a box or a sphere");
  HASHERY_ASSIGN_OR_RETURN(const Position center,
                           ArrayFromProto<Position>("center", message.sphere().center()));
  return Sphere{center, message.sphere().radius()};
}

void RegionToProto(const Region& region, v1::Region* message) {
  if (const auto* box = std::get_if<Box>(&region)) {
    ArrayToProto(box->min, message->mutable_box()->mutable_min());
    ArrayToProto(box->max, message->mutable_box()->mutable_max());
  } else if (const auto* sphere = std::get_if<Sphere>(&region)) {
    ArrayToProto(sphere->center, message->mutable_sphere()->mutable_center());
    message->mutable_sphere()->set_radius(sphere->radius);
  }
}

// A VoxelFilter and a CellFilter both have these two fields.
template <typename Message, typename Filter>
absl::Status ReadRegions(const Message& message, Filter& filter) {
  if (message.has_inside()) {
    HASHERY_ASSIGN_OR_RETURN(filter.inside,
                             WithContext(RegionFromProto(message.inside()), "inside"));
  }
  if (message.has_outside()) {
    HASHERY_ASSIGN_OR_RETURN(filter.outside,
                             WithContext(RegionFromProto(message.outside()), "outside"));
  }
  return absl::OkStatus();
}

template <typename Filter, typename Message>
void WriteRegions(const Filter& filter, Message* message) {
  if (filter.inside) RegionToProto(*filter.inside, message->mutable_inside());
  if (filter.outside) RegionToProto(*filter.outside, message->mutable_outside());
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

RequestId FromProto(const v1::RequestId& message) { return ReadFields<RequestId>(message); }

void ToProto(const RequestId& id, v1::RequestId* message) { WriteFields(id, message); }

Shard FromProto(const v1::Shard& message) {
  if (message.index() == 0 && message.count() == 0 && message.table_id() == 0) return {};
  return ReadFields<Shard>(message);
}

void ToProto(const Shard& shard, v1::Shard* message) { WriteFields(shard, message); }

absl::StatusOr<ColumnSpec> FromProto(const v1::ColumnSpec& message) {
  auto column = ReadFields<ColumnSpec>(message);
  HASHERY_ASSIGN_OR_RETURN(column.type, TypeFromProto(message.type()));
  const v1::ColumnDefault& value = message.default_value();
  if (value.has_constant()) {
    HASHERY_ASSIGN_OR_RETURN(const TensorView constant,
                             WithContext(FromProto(value.constant()), "default"));
    column.default_value = Tensor::CopyOf(constant);
  } else if (value.has_uniform()) {
    column.default_value = ReadFields<UniformDefault>(value.uniform());
  } else if (value.has_normal()) {
    column.default_value = ReadFields<NormalDefault>(value.normal());
  }
  return column;
}

void ToProto(const ColumnSpec& column, v1::ColumnSpec* message) {
  WriteFields(column, message);
  TypeToProto(column.type, message->mutable_type());
  if (const auto* constant = std::get_if<Tensor>(&column.default_value)) {
    ToProto(constant->view(), message->mutable_default_value()->mutable_constant());
  } else if (const auto* uniform = std::get_if<UniformDefault>(&column.default_value)) {
    WriteFields(*uniform, message->mutable_default_value()->mutable_uniform());
  } else if (const auto* normal = std::get_if<NormalDefault>(&column.default_value)) {
    WriteFields(*normal, message->mutable_default_value()->mutable_normal());
  }
}

absl::StatusOr<DType> FromProto(v1::DType dtype) {
  if (dtype == v1::DTYPE_UNSPECIFIED) return InvalidArgument("dtype is not set");
  if (v1::DType_IsValid(dtype)) return static_cast<DType>(dtype);
  return InvalidArgument("got the unknown dtype ", static_cast<int>(dtype));
}

absl::StatusOr<PoolMode> FromProto(v1::PoolMode mode) {
  return EnumFromProto<PoolMode>("mode", mode, v1::PoolMode_MAX);
}

v1::PoolMode ToProto(PoolMode mode) { return static_cast<v1::PoolMode>(mode); }

absl::StatusOr<UpdateRule> FromProto(const v1::UpdateRule& message) {
  const int kind = message.kind();
  if (kind == v1::UpdateRule::SGD) return ReadFields<Sgd>(message);
  if (kind == v1::UpdateRule::ADAGRAD) return ReadFields<Adagrad>(message);
  if (kind == v1::UpdateRule::ROW_WISE_ADAGRAD) return ReadFields<RowWiseAdagrad>(message);
  if (kind == v1::UpdateRule::ADAM) return ReadFields<Adam>(message);
  return InvalidArgument("rule: kind: got ", kind, ", expected 1 to ",
                         int{v1::UpdateRule::Kind_MAX});
}

void ToProto(const UpdateRule& rule, v1::UpdateRule* message) {
  message->set_kind(static_cast<v1::UpdateRule::Kind>(rule.index() + 1));
  std::visit([message](const auto& each) { WriteFields(each, message); }, rule);
}

absl::StatusOr<TableSpec> FromProto(const v1::TableSpec& message) {
  auto spec = ReadFields<TableSpec>(message);
  spec.shard = FromProto(message.shard());
  HASHERY_ASSIGN_OR_RETURN(spec.key, WithContext(TypeFromProto(message.key()), "key"));
  for (const v1::ColumnSpec& column : message.columns()) {
    HASHERY_ASSIGN_OR_RETURN(spec.columns.emplace_back(),
                             WithContext(FromProto(column), ColumnField(column.name())));
  }
  HASHERY_ASSIGN_OR_RETURN(spec.index, FromProto(message.index()));
  HASHERY_ASSIGN_OR_RETURN(
      spec.when_full, EnumFromProto<WhenFull>("when_full", message.when_full(), v1::WhenFull_MAX));
  HASHERY_ASSIGN_OR_RETURN(spec.evict_by,
                           EnumFromProto<EvictBy>("evict_by", message.evict_by(), v1::EvictBy_MAX));
  HASHERY_ASSIGN_OR_RETURN(spec.durability, FromProto(message.durability()));
  return spec;
}

void ToProto(const TableSpec& spec, v1::TableSpec* message) {
  WriteFields(spec, message);
  if (spec.shard != Shard()) ToProto(spec.shard, message->mutable_shard());
  TypeToProto(spec.key, message->mutable_key());
  for (const ColumnSpec& column : spec.columns) ToProto(column, message->add_columns());
  message->set_index(ToProto(spec.index));
  message->set_when_full(static_cast<v1::WhenFull>(spec.when_full));
  message->set_evict_by(static_cast<v1::EvictBy>(spec.evict_by));
  message->set_durability(ToProto(spec.durability));
}

absl::StatusOr<TableStats> FromProto(const v1::TableStats& message) {
  auto stats = ReadFields<TableStats>(message);
  HASHERY_ASSIGN_OR_RETURN(stats.index, FromProto(message.index()));
  return stats;
}

void ToProto(const TableStats& stats, v1::TableStats* message) {
  WriteFields(stats, message);
  message->set_index(ToProto(stats.index));
}

absl::StatusOr<SessionInfo> FromProto(const v1::Session& message) {
  auto info = ReadFields<SessionInfo>(message);
  if (message.has_table()) {
    info.kind = SessionKind::kTable;
    HASHERY_ASSIGN_OR_RETURN(info.table, FromProto(message.table()));
  } else if (message.has_grid()) {
    info.kind = SessionKind::kGrid;
    HASHERY_ASSIGN_OR_RETURN(info.grid, FromProto(message.grid()));
  } else if (message.has_occupancy()) {
    info.kind = SessionKind::kOccupancy;
    HASHERY_ASSIGN_OR_RETURN(info.occupancy, FromProto(message.occupancy()));
  }
  return info;
}

void ToProto(const SessionInfo& info, v1::Session* message) {
  WriteFields(info, message);
  if (info.kind == SessionKind::kTable) ToProto(info.table, message->mutable_table());
  if (info.kind == SessionKind::kGrid) ToProto(info.grid, message->mutable_grid());
  if (info.kind == SessionKind::kOccupancy) ToProto(info.occupancy, message->mutable_occupancy());
}

ServerInfo FromProto(const v1::ServerInfo& message) {
  auto info = ReadFields<ServerInfo>(message);
  for (const v1::Follower& follower : message.replication().followers()) {
    info.replication.followers.push_back(ReadFields<FollowerInfo>(follower));
  }
  return info;
}

void ToProto(const ServerInfo& info, v1::ServerInfo* message) {
  WriteFields(info, message);
  for (const FollowerInfo& follower : info.replication.followers) {
    WriteFields(follower, message->mutable_replication()->add_followers());
  }
}

absl::StatusOr<VoxelizeSettings> FromProto(const v1::VoxelizeSettings& message) {
  auto settings = ReadFields<VoxelizeSettings>(message);
  HASHERY_ASSIGN_OR_RETURN(
      settings.convention,
      EnumFromProto<Convention>("convention", message.convention(), v1::Convention_MAX));
  return settings;
}

void ToProto(const VoxelizeSettings& settings, v1::VoxelizeSettings* message) {
  WriteFields(settings, message);
  message->set_convention(static_cast<v1::Convention>(settings.convention));
}

Dropped FromProto(const v1::Dropped& message) { return ReadFields<Dropped>(message); }

void ToProto(const Dropped& dropped, v1::Dropped* message) { WriteFields(dropped, message); }

absl::StatusOr<GridSpec> FromProto(const v1::GridSpec& message) {
  auto spec = ReadFields<GridSpec>(message);
  HASHERY_ASSIGN_OR_RETURN(spec.voxel_size,
                           ArrayFromProto<Position>("voxel_size", message.voxel_size()));
  if (!message.origin().empty()) {
    HASHERY_ASSIGN_OR_RETURN(spec.origin, ArrayFromProto<Position>("origin", message.origin()));
  }
  for (const v1::FeatureSpec& feature : message.features()) {
    HASHERY_ASSIGN_OR_RETURN(
        const FeatureRule rule,
        EnumFromProto<FeatureRule>("feature rule", feature.rule(), v1::FeatureRule_MAX));
    spec.features.push_back({feature.name(), rule, feature.classes()});
  }
  HASHERY_ASSIGN_OR_RETURN(spec.index, FromProto(message.index()));
  HASHERY_ASSIGN_OR_RETURN(spec.durability, FromProto(message.durability()));
  return spec;
}

void ToProto(const GridSpec& spec, v1::GridSpec* message) {
  WriteFields(spec, message);
  ArrayToProto(spec.voxel_size, message->mutable_voxel_size());
  ArrayToProto(spec.origin, message->mutable_origin());
  for (const FeatureSpec& feature : spec.features) {
    v1::FeatureSpec* added = message->add_features();
    added->set_name(feature.name);
    added->set_rule(static_cast<v1::FeatureRule>(feature.rule));
    added->set_classes(feature.classes);
  }
  message->set_index(ToProto(spec.index));
  message->set_durability(ToProto(spec.durability));
}

absl::StatusOr<VoxelFilter> FromProto(const v1::VoxelFilter& message) {
  auto filter = ReadFields<VoxelFilter>(message);
  HASHERY_RETURN_IF_ERROR(ReadRegions(message, filter));
  return filter;
}

void ToProto(const VoxelFilter& filter, v1::VoxelFilter* message) {
  WriteFields(filter, message);
  WriteRegions(filter, message);
}

absl::StatusOr<std::optional<Pose>> PoseFromProto(
    absl::string_view field, const google::protobuf::RepeatedField<double>& numbers) {
  std::optional<Pose> pose;
  if (numbers.empty()) return pose;
  HASHERY_ASSIGN_OR_RETURN(pose, ArrayFromProto<Pose>(field, numbers));
  return pose;
}

absl::StatusOr<InsertPointsOptions> FromProto(const v1::InsertPointsRequest& message) {
  auto options = ReadFields<InsertPointsOptions>(message);
  HASHERY_ASSIGN_OR_RETURN(options.pose, PoseFromProto("pose", message.pose()));
  return options;
}

void ToProto(const InsertPointsOptions& options, v1::InsertPointsRequest* message) {
  WriteFields(options, message);
  if (options.pose) ArrayToProto(*options.pose, message->mutable_pose());
}

InsertedPoints FromProto(const v1::InsertPointsResponse& message) {
  return ReadFields<InsertedPoints>(message);
}

void ToProto(const InsertedPoints& inserted, v1::InsertPointsResponse* message) {
  WriteFields(inserted, message);
}

absl::StatusOr<RegisterOptions> FromProto(const v1::RegisterPointsRequest& message) {
  auto options = ReadFields<RegisterOptions>(message);
  HASHERY_ASSIGN_OR_RETURN(const auto guess, PoseFromProto("guess", message.guess()));
  options.guess = guess.value_or(kIdentityPose);
  HASHERY_ASSIGN_OR_RETURN(options.method, EnumFromProto<RegisterMethod>("method", message.method(),
                                                                         v1::RegisterMethod_MAX));
  return options;
}

void ToProto(const RegisterOptions& options, v1::RegisterPointsRequest* message) {
  WriteFields(options, message);
  ArrayToProto(options.guess, message->mutable_guess());
  message->set_method(static_cast<v1::RegisterMethod>(options.method));
}

absl::StatusOr<Registration> FromProto(const v1::RegisterPointsResponse& message) {
  auto found = ReadFields<Registration>(message);
  HASHERY_ASSIGN_OR_RETURN(found.pose, ArrayFromProto<Pose>("pose", message.pose()));
  HASHERY_ASSIGN_OR_RETURN(found.information, ArrayFromProto<decltype(found.information)>(
                                                  "information", message.information()));
  return found;
}

void ToProto(const Registration& found, v1::RegisterPointsResponse* message) {
  WriteFields(found, message);
  ArrayToProto(found.pose, message->mutable_pose());
  ArrayToProto(found.information, message->mutable_information());
}

MergedVoxels FromProto(const v1::MergeVoxelsResponse& message) {
  return ReadFields<MergedVoxels>(message);
}

void ToProto(const MergedVoxels& merged, v1::MergeVoxelsResponse* message) {
  WriteFields(merged, message);
}

absl::StatusOr<OccupancySpec> FromProto(const v1::OccupancySpec& message) {
  auto spec = ReadFields<OccupancySpec>(message);
  HASHERY_RETURN_IF_ERROR(ReadIfGiven<Interval>("clamp", message.clamp(), spec.clamp));
  HASHERY_ASSIGN_OR_RETURN(spec.index, FromProto(message.index()));
  HASHERY_ASSIGN_OR_RETURN(spec.durability, FromProto(message.durability()));
  return spec;
}

void ToProto(const OccupancySpec& spec, v1::OccupancySpec* message) {
  WriteFields(spec, message);
  ArrayToProto(spec.clamp, message->mutable_clamp());
  message->set_index(ToProto(spec.index));
  message->set_durability(ToProto(spec.durability));
}

absl::StatusOr<CellFilter> FromProto(const v1::CellFilter& message) {
  CellFilter filter;
  HASHERY_RETURN_IF_ERROR(ReadRegions(message, filter));
  HASHERY_ASSIGN_OR_RETURN(filter.state,
                           EnumFromProto<CellState>("state", message.state(), v1::CellState_MAX));
  return filter;
}

void ToProto(const CellFilter& filter, v1::CellFilter* message) {
  WriteRegions(filter, message);
  message->set_state(static_cast<v1::CellState>(filter.state));
}

absl::StatusOr<InsertScanOptions> FromProto(const v1::InsertScanRequest& message) {
  auto options = ReadFields<InsertScanOptions>(message);
  HASHERY_RETURN_IF_ERROR(ReadIfGiven<Pose>("pose", message.pose(), options.pose));
  HASHERY_RETURN_IF_ERROR(ReadIfGiven<Position>("origin", message.origin(), options.origin));
  return options;
}

void ToProto(const InsertScanOptions& options, v1::InsertScanRequest* message) {
  WriteFields(options, message);
  if (options.pose) ArrayToProto(*options.pose, message->mutable_pose());
  ArrayToProto(options.origin, message->mutable_origin());
}

absl::StatusOr<CostmapBounds> FromProto(const v1::ReadCostmapRequest& message) {
  CostmapBounds bounds;
  HASHERY_ASSIGN_OR_RETURN(bounds.z, ArrayFromProto<Interval>("z", message.z()));
  HASHERY_RETURN_IF_ERROR(ReadIfGiven<Interval>("x", message.x(), bounds.x));
  HASHERY_RETURN_IF_ERROR(ReadIfGiven<Interval>("y", message.y(), bounds.y));
  return bounds;
}

void ToProto(const CostmapBounds& bounds, v1::ReadCostmapRequest* message) {
  ArrayToProto(bounds.z, message->mutable_z());
  if (bounds.x) ArrayToProto(*bounds.x, message->mutable_x());
  if (bounds.y) ArrayToProto(*bounds.y, message->mutable_y());
}

InsertedScan FromProto(const v1::InsertScanResponse& message) {
  return ReadFields<InsertedScan>(message);
}

void ToProto(const InsertedScan& inserted, v1::InsertScanResponse* message) {
  WriteFields(inserted, message);
}

}  // namespace hashery

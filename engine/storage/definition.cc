#include "engine/storage/definition.h"

#include <optional>
#include <utility>

#include "engine/core/status.h"

namespace hashery {
namespace {

enum class DefaultKind : uint8_t { kZero, kConstant, kUniform, kNormal };
// These end a definition, in this order, each only if it is set.
enum class Option : uint8_t {
  kMemoryLimit = 1,
  kShard,
  kMembers,
  kStringKeys,
  kTrackChanges,
  kFrozen,
  kAdmission,
  kEvictByFrequency
};

// Every list and text in a definition is shorter than 256.
void AppendLength(std::string& to, size_t length) {
  AppendNumbers(to, static_cast<uint8_t>(length));
}

void AppendText(std::string& to, const std::string& text) {
  AppendLength(to, text.size());
  AppendBytes(to, BytesIn(text));
}

std::string TakeText(Decoder& decoder) {
  std::string text;
  AppendBytes(text, decoder.TakeArray(decoder.Take<uint8_t>(), 1));
  return text;
}

void AppendType(std::string& to, const TensorType& type) {
  AppendNumbers(to, type.dtype);
  AppendLength(to, type.shape.size());
  for (const int64_t length : type.shape) AppendNumbers(to, length);
}

TensorType TakeType(Decoder& decoder) {
  TensorType type{decoder.TakeBetween(DType::kBool, DType::kFloat64)};
  type.shape.resize(decoder.Take<uint8_t>());
  for (int64_t& length : type.shape) length = decoder.Take<int64_t>();
  return type;
}

void AppendDefault(std::string& to, const ColumnDefault& value) {
  if (const auto* constant = std::get_if<Tensor>(&value)) {
    AppendNumbers(to, DefaultKind::kConstant);
    AppendText(to, constant->data);
  } else if (const auto* uniform = std::get_if<UniformDefault>(&value)) {
    AppendNumbers(to, DefaultKind::kUniform, uniform->low, uniform->high, uniform->seed);
  } else if (const auto* normal = std::get_if<NormalDefault>(&value)) {
    AppendNumbers(to, DefaultKind::kNormal, normal->mean, normal->stddev, normal->seed);
  } else {
    AppendNumbers(to, DefaultKind::kZero);
  }
}

template <typename Random>
Random TakeRandom(Decoder& decoder) {
  return {decoder.Take<double>(), decoder.Take<double>(), decoder.Take<uint64_t>()};
}

ColumnDefault TakeDefault(Decoder& decoder, DType dtype) {
  const DefaultKind kind = decoder.TakeBetween(DefaultKind::kZero, DefaultKind::kNormal);
  if (kind == DefaultKind::kConstant) return Tensor{{dtype}, TakeText(decoder)};
  if (kind == DefaultKind::kUniform) return TakeRandom<UniformDefault>(decoder);
  if (kind == DefaultKind::kNormal) return TakeRandom<NormalDefault>(decoder);
  return {};
}

void AppendTable(std::string& to, const TableSpec& table) {
  AppendNumbers(to, table.reuse_rows, table.when_full, table.ttl_seconds);
  AppendType(to, table.key);
  AppendColumns(to, table.columns);
}

// `table` has the options that every kind shares.
TableSpec TakeTable(Decoder& decoder, TableSpec table) {
  table.reuse_rows = decoder.TakeBetween<uint8_t>(0, 1) != 0;
  table.when_full = decoder.TakeBetween(WhenFull::kRefuse, WhenFull::kEvict);
  table.ttl_seconds = decoder.Take<double>();
  table.key = TakeType(decoder);
  table.columns = TakeColumns(decoder);
  return table;
}

// Beside a grid's number of features.
constexpr size_t kCovarianceBit = 128;

void AppendGrid(std::string& to, const GridSpec& grid) {
  for (const double size : grid.voxel_size) AppendNumbers(to, size);
  for (const double origin : grid.origin) AppendNumbers(to, origin);
  AppendLength(to, grid.features.size() + (grid.covariance ? kCovarianceBit : 0));
  for (const FeatureSpec& feature : grid.features) {
    AppendText(to, feature.name);
    AppendNumbers(to, feature.rule);
    if (feature.rule == FeatureRule::kVote) AppendNumbers(to, feature.classes);
  }
}

GridSpec TakeGrid(Decoder& decoder, const TableSpec& shared) {
  GridSpec grid{.index = shared.index,
                .capacity = shared.capacity,
                .max_voxels = shared.max_rows,
                .durability = shared.durability};
  for (double& size : grid.voxel_size) size = decoder.Take<double>();
  for (double& origin : grid.origin) origin = decoder.Take<double>();
  const auto features = decoder.Take<uint8_t>();
  grid.covariance = features >= kCovarianceBit;
  grid.features.resize(features % kCovarianceBit);
  for (FeatureSpec& feature : grid.features) {
    feature = {TakeText(decoder), decoder.TakeBetween(FeatureRule::kMean, FeatureRule::kVote)};
    if (feature.rule == FeatureRule::kVote) feature.classes = decoder.Take<int32_t>();
  }
  return grid;
}

void AppendOccupancy(std::string& to, const OccupancySpec& map) {
  AppendNumbers(to, map.voxel_size, map.hit, map.miss, map.clamp[0], map.clamp[1]);
}

OccupancySpec TakeOccupancy(Decoder& decoder, const TableSpec& shared) {
  return {decoder.Take<double>(), decoder.Take<double>(),
          decoder.Take<double>(), {decoder.Take<double>(), decoder.Take<double>()},
          shared.index,           shared.durability};
}

SessionSpec TakeKind(Decoder& decoder, SessionKind kind, const TableSpec& shared) {
  if (kind == SessionKind::kOccupancy) return SessionSpec::Of(TakeOccupancy(decoder, shared));
  if (kind == SessionKind::kGrid) return SessionSpec::Of(TakeGrid(decoder, shared));
  return SessionSpec::Of(TakeTable(decoder, shared));
}

void AppendOptions(std::string& to, const SessionSpec& spec) {
  const TableSpec& table = spec.table;
  if (table.memory_limit_bytes > 0)
    AppendNumbers(to, Option::kMemoryLimit, table.memory_limit_bytes);
  if (const Shard& shard = table.shard; !shard.is_whole()) {
    AppendNumbers(to, Option::kShard, shard.index, shard.count, shard.table_id);
    if (shard.members != 0) AppendNumbers(to, Option::kMembers, shard.members);
  }
  if (table.string_keys) AppendNumbers(to, Option::kStringKeys);
  if (table.track_changes) AppendNumbers(to, Option::kTrackChanges);
  if (spec.frozen) AppendNumbers(to, Option::kFrozen);
  if (table.admit_after > 1) {
    AppendNumbers(to, Option::kAdmission, table.admit_after, table.max_candidates);
  }
  if (table.evict_by == EvictBy::kFrequency) AppendNumbers(to, Option::kEvictByFrequency);
}

void TakeOption(Decoder& decoder, Option option, SessionSpec& spec) {
  TableSpec& table = spec.table;
  switch (option) {
    case Option::kMemoryLimit:
      table.memory_limit_bytes = decoder.TakeBetween<int64_t>(1, INT64_MAX);
      break;
    case Option::kShard:
      table.shard = {decoder.Take<int32_t>(), decoder.TakeBetween<int32_t>(2, kMaxShards),
                     decoder.Take<uint64_t>()};
      break;
    case Option::kMembers:
      if (table.shard.is_whole()) decoder.Fail();
      table.shard.members = decoder.TakeBetween<uint64_t>(1, UINT64_MAX);
      break;
    case Option::kStringKeys:
      table.string_keys = true;
      break;
    case Option::kTrackChanges:
      table.track_changes = true;
      break;
    case Option::kFrozen:
      spec.frozen = true;
      break;
    case Option::kAdmission:
      table.admit_after = decoder.TakeBetween<int64_t>(2, INT64_MAX);
      table.max_candidates = decoder.Take<int64_t>();
      break;
    case Option::kEvictByFrequency:
      table.evict_by = EvictBy::kFrequency;
      break;
  }
}

void TakeOptions(Decoder& decoder, SessionSpec& spec) {
  for (std::optional<Option> previous; !decoder.at_end();) {
    const Option option = decoder.TakeBetween(Option::kMemoryLimit, Option::kEvictByFrequency);
    const bool is_for_tables = option != Option::kMemoryLimit && option != Option::kTrackChanges;
    if (is_for_tables && spec.kind() != SessionKind::kTable) decoder.Fail();
    if (option <= std::exchange(previous, option)) decoder.Fail();
    TakeOption(decoder, option, spec);
  }
  if (spec.grid) {
    spec.grid->memory_limit_bytes = spec.table.memory_limit_bytes;
    spec.grid->track_changes = spec.table.track_changes;
  }
  if (spec.occupancy) {
    spec.occupancy->memory_limit_bytes = spec.table.memory_limit_bytes;
    spec.occupancy->track_changes = spec.table.track_changes;
  }
}

}  // namespace

void AppendColumns(std::string& to, const std::vector<ColumnSpec>& columns) {
  AppendLength(to, columns.size());
  for (const ColumnSpec& column : columns) {
    // An empty name, which no column has, announces these.
    if (column.is_added || column.is_state || column.steps > 0 ||
        column.placement != Placement::kDevice) {
      AppendText(to, "");
      AppendNumbers(to, column.is_added, column.is_state, column.steps, column.placement);
    }
    AppendText(to, column.name);
    AppendType(to, column.type);
    AppendDefault(to, column.default_value);
  }
}

std::vector<ColumnSpec> TakeColumns(Decoder& decoder) {
  std::vector<ColumnSpec> columns(decoder.Take<uint8_t>());
  for (ColumnSpec& column : columns) {
    column.name = TakeText(decoder);
    if (column.name.empty()) {
      column.is_added = decoder.TakeBetween<uint8_t>(0, 1) != 0;
      column.is_state = decoder.TakeBetween<uint8_t>(0, 1) != 0;
      column.steps = decoder.Take<int64_t>();
      column.placement = decoder.TakeBetween(Placement::kDevice, Placement::kHost);
      column.name = TakeText(decoder);
    }
    column.type = TakeType(decoder);
    column.default_value = TakeDefault(decoder, column.type.dtype);
  }
  return columns;
}

Record EncodeDefinition(const SessionSpec& spec) {
  std::string to;
  const TableSpec& table = spec.table;
  AppendNumbers(to, spec.kind(), table.durability, table.index, table.capacity, table.max_rows);
  if (spec.kind() == SessionKind::kTable) AppendTable(to, table);
  if (spec.grid) AppendGrid(to, *spec.grid);
  if (spec.occupancy) AppendOccupancy(to, *spec.occupancy);
  AppendOptions(to, spec);
  Record record(FrameType::kDefinition);
  record.AddBytes(BytesIn(to));
  return record;
}

absl::StatusOr<SessionSpec> DecodeDefinition(Bytes payload) {
  Decoder decoder(payload);
  const SessionKind kind = decoder.TakeBetween(SessionKind::kTable, SessionKind::kOccupancy);
  TableSpec shared;
  shared.durability = decoder.TakeBetween(Durability::kSync, Durability::kReplicated);
  shared.index = decoder.TakeBetween(IndexKind::kLinear, IndexKind::kSlab);
  shared.capacity = decoder.Take<int64_t>();
  shared.max_rows = decoder.Take<int64_t>();
  SessionSpec spec = TakeKind(decoder, kind, shared);
  TakeOptions(decoder, spec);
  if (decoder.failed() || !decoder.at_end()) return InvalidArgument("the definition is malformed");
  HASHERY_RETURN_IF_ERROR(spec.Validate());
  return spec;
}

}  // namespace hashery

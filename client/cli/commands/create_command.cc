// table create and grid create.

#include <algorithm>
#include <array>
#include <utility>

#include "client/cli/commands/commands.h"
#include "client/cli/commands/labels.h"
#include "client/cli/printing/session_reports.h"
#include "client/formats/tables/shard_shares.h"
#include "client/formats/text/spec_text.h"
#include "engine/core/internal/limits.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

template <auto kField>
void CopyField(const TableSpec& from, TableSpec& to) {
  to.*kField = from.*kField;
}

struct OptionFlag {
  const char* flag;
  const char* field;  // In the protocol. Null if a session that exists need not agree.
  void (*copy)(const TableSpec& from, TableSpec& to);  // Null if only grids have it.
};

constexpr std::array<OptionFlag, 13> kOptionFlags = {{
    {"--index", "index", CopyField<&TableSpec::index>},
    {"--capacity", nullptr, CopyField<&TableSpec::capacity>},
    {"--max-rows", "max_rows", CopyField<&TableSpec::max_rows>},
    {"--max-voxels", "max_voxels", nullptr},
    {"--when-full", "when_full", CopyField<&TableSpec::when_full>},
    {"--evict-by", "evict_by", CopyField<&TableSpec::evict_by>},
    {"--admit-after", "admit_after", CopyField<&TableSpec::admit_after>},
    {"--max-candidates", "max_candidates", CopyField<&TableSpec::max_candidates>},
    {"--memory-limit", "memory_limit_bytes", CopyField<&TableSpec::memory_limit_bytes>},
    {"--ttl", "ttl_seconds", CopyField<&TableSpec::ttl_seconds>},
    {"--no-reuse-rows", "reuse_rows", CopyField<&TableSpec::reuse_rows>},
    {"--durability", "durability", CopyField<&TableSpec::durability>},
    {"--track-changes", "track_changes", CopyField<&TableSpec::track_changes>},
}};

// Under --exist-ok, the session must agree with each flag that was typed, even with its default
// value. --like counts as typing every flag.
CreateOptions OptionsOf(const Invocation& invocation) {
  CreateOptions options = invocation.create;
  const bool is_copy = !invocation.like.empty();
  if (is_copy) options.required_options.emplace_back("columns");
  for (const auto& [flag, field, copy] : kOptionFlags) {
    const bool is_given = invocation.has_flag(flag) || (is_copy && copy != nullptr);
    if (is_given && field != nullptr) options.required_options.emplace_back(field);
  }
  return options;
}

absl::Status PrintCreated(const Invocation& invocation, const SessionInfo& session) {
  return Print(invocation, ToJson(session),
               absl::StrCat(KindName(session.kind), " ", session.name, " is ready, with ",
                            SizeText(session)));
}

// Connecting refuses a list that is too long.
int ServersIn(const std::string& list) {
  return static_cast<int>(std::min<int64_t>(std::ranges::count(list, ',') + 1, kMaxShards));
}

// Any --host-column takes the place of all that --like gives.
absl::Status PlaceColumns(const Invocation& invocation, TableSpec& spec) {
  if (invocation.host_columns.empty()) return absl::OkStatus();
  for (ColumnSpec& column : spec.columns) column.placement = Placement::kDevice;
  for (const std::string& name : invocation.host_columns) {
    HASHERY_ASSIGN_OR_RETURN(const int number, WithContext(spec.FindColumn(name), "--host-column"));
    spec.columns[number].placement = Placement::kHost;
  }
  return absl::OkStatus();
}

absl::Status CheckTableCreate(const Invocation& invocation) {
  if (invocation.like.empty()) {
    TableSpec spec = invocation.table;
    HASHERY_RETURN_IF_ERROR(PlaceColumns(invocation, spec));
    return ValidateForShards(spec, ServersIn(invocation.server));
  }
  if (!invocation.has_flag("--key") && !invocation.has_flag("--column")) return absl::OkStatus();
  return InvalidArgument("--like gives the key and the columns; leave out --key and --column");
}

absl::Status RunTableCreate(const Invocation& invocation, const Client& client) {
  TableSpec spec = invocation.table;
  spec.durability = invocation.durability.value_or(spec.durability);
  if (!invocation.like.empty()) {
    HASHERY_ASSIGN_OR_RETURN(const TableHandle model,
                             WithContext(client.OpenTable(invocation.like), "--like"));
    const TableSpec typed = std::exchange(spec, model.spec());
    for (const auto& [flag, field, copy] : kOptionFlags) {
      if (copy != nullptr && invocation.has_flag(flag)) copy(typed, spec);
    }
    // The model's options for what has been turned off do not carry over.
    if (spec.when_full != WhenFull::kEvict) spec.evict_by = typed.evict_by;
    if (spec.admit_after == 1) spec.max_candidates = typed.max_candidates;
  }
  HASHERY_RETURN_IF_ERROR(PlaceColumns(invocation, spec));
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table,
                           client.CreateTable(invocation.name, spec, OptionsOf(invocation)));
  return PrintCreated(invocation, table.description());
}

absl::Status CheckGridCreate(const Invocation& invocation) { return invocation.grid.Validate(); }

absl::Status RunGridCreate(const Invocation& invocation, const Client& client) {
  GridSpec spec = invocation.grid;
  spec.durability = invocation.durability.value_or(spec.durability);
  HASHERY_ASSIGN_OR_RETURN(const GridHandle grid,
                           client.CreateGrid(invocation.name, spec, OptionsOf(invocation)));
  return PrintCreated(invocation, grid.description());
}

absl::Status RunOccupancyCreate(const Invocation& invocation, const Client& client) {
  OccupancySpec spec = invocation.occupancy;
  spec.durability = invocation.durability.value_or(spec.durability);
  HASHERY_ASSIGN_OR_RETURN(const OccupancyHandle map,
                           client.CreateOccupancy(invocation.name, spec, OptionsOf(invocation)));
  return PrintCreated(invocation, map.description());
}

}  // namespace

CommandSpec TableCreateCommand(Invocation& target) {
  TableSpec& spec = target.table;
  return {
      "create",
      RunTableCreate,
      "Create a table",
      "hashery table create users --key int64 --column embedding:float32x64\n"
      "  hashery table create blocks --key int32x3 --column hits:int64 --memory-limit 2GiB\n"
      "  hashery table create cache --column v:float16x128=normal:0,0.01 \\\n"
      "      --max-rows 1000000 --when-full evict --ttl 12h --durability none",
      {NewNameFlag(target),
       {"--key",
        "TYPE",
        "An integer, a vector, bytes or text: int64 (default), int32x3, uint8x16, string",
        {[&spec](const auto& text) { return formats::ParseKey(text, spec); }}},
       {"--column", "NAME:TYPE[=DEFAULT]",
        "A column, such as score:float32; may be repeated. The default is a number,\n"
        "uniform:LOW,HIGH[,SEED] or normal:MEAN,STDDEV[,SEED]",
        Appended(spec.columns, formats::ParseColumn), Occurs::kRepeated},
       {"--host-column", "NAME", "Keep this column in the host's memory; may be repeated",
        Appended(target.host_columns, ParseText), Occurs::kRepeated},
       {"--like", "TABLE", "Take this table's key, columns, defaults and any option not given here",
        SessionName(target.like)},
       IndexFlag(spec.index),
       {"--capacity", "N", "The initial capacity, in rows; the table grows by itself",
        Count(spec.capacity, 0, kMaxRows * kMaxShards)},
       {"--max-rows", "N", "The most keys that the table may hold",
        Count(spec.max_rows, 1, kMaxRows * kMaxShards)},
       {"--when-full", "RULE", "At --max-rows: refuse (default), or evict other keys",
        Word(spec.when_full, ParseWhenFull, WhenFull::kEvict)},
       {"--evict-by", "ORDER",
        "Evict the keys used longest ago, recency (default), or inserted least often,\n"
        "frequency",
        Word(spec.evict_by, ParseEvictBy, EvictBy::kFrequency)},
       {"--admit-after", "N", "Give a key a row once inserts have named it N times (default: 1)",
        Count(spec.admit_after, 1, kMaxAdmitAfter)},
       {"--max-candidates", "N",
        "The most keys without a row to keep counts for (default: 4194304 a server)",
        Count(spec.max_candidates, 1, kMaxRows * kMaxShards)},
       MemoryLimitFlag(spec.memory_limit_bytes),
       {"--ttl", "TIME", "Erase a key this long after its last insert: 90s, 15m, 12h, 7d",
        Parsed(spec.ttl_seconds, ParseTimeToLive)},
       Switch("--no-reuse-rows", "Never give an erased key's row to another", spec.reuse_rows,
              false),
       DurabilityFlag(target),
       Switch("--track-changes", "Keep what is needed to tell what has changed since a version",
              spec.track_changes),
       Switch("--exist-ok",
              "Succeed if the table exists with this key, these columns and these options",
              target.create.exist_ok)},
      CheckTableCreate};
}

CommandSpec GridCreateCommand(Invocation& target) {
  GridSpec& spec = target.grid;
  return {
      "create",
      RunGridCreate,
      "Create a grid",
      "hashery grid create map --voxel-size 0.1\n"
      "  hashery grid create survey --voxel-size 0.5 --origin 636000,849000,0 \\\n"
      "      --feature intensity:max --feature red --feature green --feature blue",
      {NewNameFlag(target),
       {"--voxel-size", "X,Y,Z", "A voxel's edges; one number stands for three",
        Parsed(spec.voxel_size, ParseEdges), Occurs::kRequired},
       {"--origin", "X,Y,Z", "The lower corner of cell 0,0,0 (default: 0,0,0)",
        Parsed(spec.origin, ParsePosition)},
       {"--feature", "NAME[:RULE]",
        "A value of the points that each voxel keeps, as their mean (default), min, max\n"
        "or latest (default for a class, a label, a ring or an id), or as vote:CLASSES\n"
        "the commonest label; may be repeated",
        Appended(spec.features, ParseFeatureFlag), Occurs::kRepeated},
       Switch("--covariance", "Keep the covariance of each voxel's points, for its normal",
              spec.covariance),
       IndexFlag(spec.index),
       {"--capacity", "N", "The initial capacity, in voxels; the grid grows by itself",
        Count(spec.capacity, 0, kMaxRows)},
       {"--max-voxels", "N", "The most voxels that the grid may hold",
        Count(spec.max_voxels, 1, kMaxRows)},
       MemoryLimitFlag(spec.memory_limit_bytes),
       DurabilityFlag(target),
       Switch("--track-changes", "Keep what is needed to tell what has changed since a version",
              spec.track_changes),
       Switch("--exist-ok", "Succeed if the grid exists with these voxels, features and options",
              target.create.exist_ok)},
      CheckGridCreate};
}

CommandSpec OccupancyCreateCommand(Invocation& target) {
  OccupancySpec& spec = target.occupancy;
  return {
      "create",
      RunOccupancyCreate,
      "Create an occupancy map",
      "hashery occupancy create space --voxel-size 0.2",
      {NewNameFlag(target),
       {"--voxel-size", "SIZE", "A cell's edge", Parsed(spec.voxel_size, ParseNumber),
        Occurs::kRequired},
       {"--hit", "P", "How likely a cell is occupied if a ray ends in it (default: 0.7)",
        Parsed(spec.hit, ParseNumber)},
       {"--miss", "P", "The same if a ray crosses it (default: 0.4)",
        Parsed(spec.miss, ParseNumber)},
       {"--clamp", "LOW,HIGH", "The bounds of a cell's probability (default: 0.1192,0.971)",
        Parsed(spec.clamp, ParseInterval)},
       IndexFlag(spec.index),
       MemoryLimitFlag(spec.memory_limit_bytes),
       Switch("--track-changes", "Keep what is needed to tell what has changed since a version",
              spec.track_changes),
       DurabilityFlag(target),
       Switch("--exist-ok", "Succeed if the map exists with these cells, probabilities and options",
              target.create.exist_ok)},
      [](const Invocation& invocation) { return invocation.occupancy.Validate(); }};
}

}  // namespace hashery::cli

// The one file of the command that includes nlohmann's JSON, which is slow to compile.

#include <nlohmann/json.hpp>

#include "client/cli/printing/printer.h"
#include "client/cli/printing/session_text.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/text/spec_text.h"

namespace hashery::cli {
namespace {

using Json = nlohmann::ordered_json;

// A path need not be UTF-8.
std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// Null for an empty text, and for a limit of zero.
template <typename Value>
Json OrNull(const Value& value) {
  return value == Value() ? Json() : Json(value);
}

Json ToJson(const Counters& counters) {
  return {{"requests", counters.requests},   {"launches", counters.launches},
          {"elements", counters.elements},   {"log_syncs", counters.log_syncs},
          {"snapshots", counters.snapshots}, {"dropped", counters.dropped}};
}

Json ToJson(const Usage& usage) {
  return {{"queued_bytes", usage.queued_bytes},
          {"streams", usage.streams},
          {"sockets", usage.sockets},
          {"buffers", usage.buffers},
          {"buffer_bytes", usage.buffer_bytes},
          {"kept_result_bytes", usage.kept_result_bytes},
          {"calls", usage.calls},
          {"connections", usage.connections},
          {"descriptors", usage.descriptors}};
}

Json ToJson(const TensorType& type) {
  return {{"dtype", std::string(Name(type.dtype))}, {"shape", type.shape}};
}

Json ToJson(const TableSpec& table) {
  Json columns = Json::array();
  for (const ColumnSpec& column : table.columns) {
    columns.push_back(Json::object({{"name", column.name}}));
    columns.back().update(ToJson(column.type));
    const std::string value = formats::FormatDefault(column.default_value);
    if (!value.empty()) columns.back()["default"] = value;
  }
  return {{"key",
           table.string_keys ? Json{{"dtype", "string"}, {"shape", Shape()}} : ToJson(table.key)},
          {"columns", columns},
          {"index", std::string(Name(table.index))},
          {"max_rows", OrNull(table.max_rows)},
          {"when_full", std::string(Name(table.when_full))},
          {"memory_limit_bytes", OrNull(table.memory_limit_bytes)},
          {"ttl_seconds", OrNull(table.ttl_seconds)},
          {"reuse_rows", table.reuse_rows},
          {"durability", std::string(Name(table.durability))}};
}

Json ToJson(const GridSpec& grid) {
  Json features = Json::array();
  for (const auto& [name, rule] : grid.features) {
    features.push_back({{"name", name}, {"rule", std::string(Name(rule))}});
  }
  return {{"voxel_size", grid.voxel_size},
          {"origin", grid.origin},
          {"features", features},
          {"index", std::string(Name(grid.index))},
          {"max_voxels", OrNull(grid.max_voxels)},
          {"memory_limit_bytes", OrNull(grid.memory_limit_bytes)},
          {"durability", std::string(Name(grid.durability))}};
}

Json ToJson(const SessionInfo& session) {
  Json json = {{"name", session.name}, {"kind", KindName(session.kind)}, {"size", session.size}};
  if (const Shard& place = session.table.shard; !place.is_whole()) {
    json["shard"] = {
        {"index", place.index}, {"count", place.count}, {"table_id", TableIdText(place)}};
  }
  if (session.kind == SessionKind::kTable) json.update(ToJson(session.table));
  if (session.kind == SessionKind::kGrid) json.update(ToJson(session.grid));
  json.update({{"capacity", session.capacity},
               {"end_row", session.end_row},
               {"evicted", session.evicted},
               {"expired", session.expired},
               {"memory_bytes", session.memory_bytes},
               {"disk_bytes", session.disk_bytes},
               {"problem", OrNull(session.problem)},
               {"out_of_service", session.out_of_service},
               {"warning", OrNull(session.warning)},
               {"version", session.version},
               {"counters", ToJson(session.counters)}});
  return json;
}

Json ToJson(const ServerState& server) {
  const auto& [address, transport, info] = server;
  return {{"server", address},
          {"transport", std::string(Name(transport))},
          {"version", info.version},
          {"device", info.device},
          {"device_description", info.device_description},
          {"memory_bytes", info.memory_bytes},
          {"memory_limit_bytes", info.memory_limit_bytes},
          {"session_memory_limit_bytes", OrNull(info.session_memory_limit_bytes)},
          {"max_message_bytes", info.max_message_bytes},
          {"sessions", info.sessions},
          {"usage", ToJson(info.usage)},
          {"limits", ToJson(info.limits)},
          {"warning", OrNull(info.warning)},
          {"counters", ToJson(info.counters)}};
}

Json ToJson(const ShardState& shard) {
  Json json = Json::object({{"server", shard.address}});
  json.update(ToJson(shard.session));
  return json;
}

Json ToJson(const SessionReport& report) {
  return {{"name", OrNull(report.name)},
          {"path", report.path},
          {"kind", KindName(report.kind)},
          {"size", report.size},
          {"disk_bytes", report.disk_bytes},
          {"torn_bytes", report.torn_bytes},
          {"problem", OrNull(std::string(report.status.message()))}};
}

Json ToJson(const PointFile& file) {
  return {{"path", file.path}, {"points", file.points}, {"fields", file.fields}};
}

template <typename Item>
Json ToJson(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(ToJson(item));
  return list;
}

template <typename State>
Json WithShards(Json whole, const std::vector<State>& shards) {
  if (!shards.empty()) whole["shards"] = ToJson(shards);
  return whole;
}

int64_t PointsIn(const std::vector<PointFile>& files) {
  int64_t points = 0;
  for (const PointFile& file : files) points += file.points;
  return points;
}

Json ToJson(const char* verb, const KeyCounts& counts) {
  Json json = {
      {"name", counts.name}, {"keys", counts.keys}, {verb, counts.hits}, {"size", counts.size}};
  if (counts.skipped) json["skipped"] = *counts.skipped;
  return json;
}

Json ToJson(const Dropped& dropped) {
  return {{"non_finite_points", dropped.non_finite_points},
          {"out_of_range_points", dropped.out_of_range_points},
          {"max_voxels_points", dropped.max_voxels_points},
          {"max_points_per_voxel_points", dropped.max_points_per_voxel_points},
          {"voxels", dropped.voxels}};
}

// The server counts withheld points among those that are not finite.
Json WithWithheld(Json dropped, const std::vector<PointFile>& files) {
  if (const int64_t withheld = WithheldIn(files); withheld > 0) {
    dropped["withheld_points"] = withheld;
    dropped["non_finite_points"] = dropped["non_finite_points"].get<int64_t>() - withheld;
  }
  return dropped;
}

class JsonPrinter final : public Printer {
 public:
  explicit JsonPrinter(std::ostream& out) : out_(out) {}

  void Script(Shell shell) override {
    Print({{"shell", std::string(Name(shell))}, {"script", std::string(CompletionScript(shell))}});
  }

  void LocalToken(const std::string& token) override { Print({{"token", token}}); }

  void Token(const std::string& token, const Grant& grant) override {
    Print({{"token", token},
           {"rights", std::string(NameOfRights(grant.rights))},
           {"pattern", grant.pattern},
           {"memory_bytes", grant.memory_bytes ? Json(*grant.memory_bytes) : Json()},
           {"line", TokenLine(token, grant)}});
  }

  void Info(const ServerState& total, const std::vector<ServerState>& shards) override {
    Print(WithShards(ToJson(total), shards));
  }

  void List(const std::vector<SessionInfo>& sessions) override { Print(ToJson(sessions)); }
  void Describe(const SessionInfo& session, const std::vector<ShardState>& shards) override {
    Print(WithShards(ToJson(session), shards));
  }
  void Created(const SessionInfo& session) override { Print(ToJson(session)); }
  void Cleared(const std::string& name) override { Print({{"name", name}, {"cleared", true}}); }
  void Removed(const std::string& name) override { Print({{"name", name}, {"removed", true}}); }
  void Inserted(const KeyCounts& counts) override { Print(ToJson("inserted", counts)); }
  void Erased(const KeyCounts& counts) override { Print(ToJson("erased", counts)); }

  void Renamed(const std::string& name, const std::string& new_name) override {
    Print({{"name", new_name}, {"old_name", name}});
  }

  void Stats(const std::string& name, const TableStats& stats, bool with_probe_lengths) override {
    Json json = {{"name", name},
                 {"index", std::string(Name(stats.index))},
                 {"size", stats.size},
                 {"capacity", stats.capacity},
                 {"end_row", stats.end_row},
                 {"load", stats.load},
                 {"index_bytes", stats.index_bytes},
                 {"row_bytes", stats.row_bytes},
                 {"evicted", stats.evicted},
                 {"expired", stats.expired}};
    if (with_probe_lengths) json["probe_lengths"] = stats.probe_lengths;
    Print(json);
  }

  void Exported(const std::string& name, int64_t keys, const std::string& output) override {
    Print({{"name", name}, {"keys", keys}, {"output", output}});
  }

  void Imported(const ImportResult& result) override {
    Json json = ToJson("inserted", result.counts);
    json["created"] = result.created;
    json["rows_kept"] = result.rows_kept;
    Print(json);
  }

  // Written as it goes: a tree of millions of records would take many times their memory.
  void Found(const KeyCounts& counts, const formats::Records& asked, const FindReply& reply,
             bool hex) override {
    std::vector<std::string> names;
    names.reserve(reply.columns.size());
    for (const NamedTensor& column : reply.columns) names.push_back(Dump(column.name));
    out_ << R"({"name":)" << Dump(counts.name) << R"(,"keys":)" << counts.keys << R"(,"found":)"
         << counts.hits << R"(,"records":[)";
    for (int64_t i = 0; i < counts.keys && out_; ++i) {
      const auto text = [i](const SharedTensor& values) {
        return ValueText(values.view(), i, NonFinite::kNull);
      };
      out_ << (i == 0 ? "\n" : ",\n") << R"({"key":)"
           << (asked.strings.empty() ? KeyText(asked.keys.view(), i, hex, "\"")
                                     : Dump(asked.strings[i]))
           << R"(,"row":)" << text(reply.rows) << R"(,"found":)"
           << (reply.found(i) ? "true" : "false") << R"(,"columns":{)";
      for (size_t column = 0; column < names.size(); ++column) {
        out_ << (column == 0 ? "" : ",") << names[column] << ':'
             << text(reply.columns[column].values);
      }
      out_ << "}}";
    }
    out_ << "]}\n";
  }

  void FoundAndWrote(const KeyCounts& counts, const std::string& output) override {
    Print(
        {{"name", counts.name}, {"keys", counts.keys}, {"found", counts.hits}, {"output", output}});
  }

  void Snapshotted(const SessionInfo& session) override { Print(ToJson(session)); }
  void Restored(const SessionInfo& session) override { Print(ToJson(session)); }
  void BackedUp(const std::string& name, int64_t bytes, const std::string& output) override {
    Print({{"name", name}, {"bytes", bytes}, {"output", output}});
  }

  void Checked(const std::string& path, const std::vector<SessionReport>& reports) override {
    const bool ok = std::ranges::all_of(reports, &absl::Status::ok, &SessionReport::status);
    Print({{"path", path}, {"ok", ok}, {"sessions", ToJson(reports)}});
  }

  void InsertedIntoGrid(const PointCounts& counts) override {
    const InsertedPoints& inserted = counts.inserted;
    Print({{"name", counts.name},
           {"points", PointsIn(counts.files)},
           {"points_kept", inserted.points_kept},
           {"new_voxels", inserted.new_voxels},
           {"size", counts.size},
           {"dropped", WithWithheld({{"non_finite_points", inserted.non_finite_points},
                                     {"out_of_range_points", inserted.out_of_range_points}},
                                    counts.files)},
           {"non_finite_values", inserted.non_finite_values},
           {"files", ToJson(counts.files)}});
  }

  void FoundVoxels(const VoxelCounts& counts, const ReplyColumns& fields) override {
    out_ << R"({"name":)" << Dump(counts.name) << R"(,"queries":)" << counts.queries
         << R"(,"found":)" << counts.voxels << R"(,"records":[)";
    for (int64_t i = 0; i < counts.queries && out_; ++i) {
      const char* separator = i == 0 ? "\n{" : ",\n{";
      // A feature's name has nothing to escape.
      for (const auto& [name, values] : fields.columns) {
        out_ << std::exchange(separator, ",") << '"' << name
             << "\":" << ValueText(values.view(), i, NonFinite::kNull);
      }
      out_ << '}';
    }
    out_ << "]}\n";
  }

  void FoundVoxelsAndWrote(const VoxelCounts& counts, const std::string& output) override {
    Print({{"name", counts.name},
           {"queries", counts.queries},
           {"found", counts.voxels},
           {"output", output}});
  }
  void ErasedVoxels(const VoxelCounts& counts) override {
    Print({{"name", counts.name}, {"erased", counts.voxels}, {"size", counts.size}});
  }
  void ExportedVoxels(const VoxelCounts& counts, const WrittenFiles& written) override {
    Print({{"name", counts.name},
           {"voxels", counts.voxels},
           {"output", OrNull(written.output)},
           {"png", OrNull(written.png)}});
  }

  void Voxelized(const std::vector<PointFile>& files, const VoxelizeReply& reply,
                 const WrittenFiles& written) override {
    Print({{"points", PointsIn(files)},
           {"voxels", reply.voxel_coords.length()},
           {"points_kept", reply.point_indices.length()},
           {"device", reply.device},
           {"grid_shape", reply.grid_shape},
           {"range_min", reply.range_min},
           {"dropped", WithWithheld(ToJson(reply.dropped), files)},
           {"files", ToJson(files)},
           {"output", OrNull(written.output)},
           {"png", OrNull(written.png)}});
  }

 private:
  void Print(const Json& json) { out_ << Dump(json) << '\n'; }

  std::ostream& out_;
};

}  // namespace

std::unique_ptr<Printer> NewJsonPrinter(std::ostream& out) {
  return std::make_unique<JsonPrinter>(out);
}

}  // namespace hashery::cli

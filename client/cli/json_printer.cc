// The one file of the command that includes nlohmann's JSON, which is slow to compile.

#include <nlohmann/json.hpp>

#include "client/cli/printer.h"
#include "client/cli/value_text.h"
#include "client/formats/spec_text.h"

namespace hashery::cli {
namespace {

using Json = nlohmann::ordered_json;

// A path need not be UTF-8.
std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json ToJson(const Counters& counters) {
  return {{"requests", counters.requests},
          {"launches", counters.launches},
          {"elements", counters.elements}};
}

Json ToJson(const TensorType& type) {
  return {{"dtype", std::string(Name(type.dtype))}, {"shape", type.shape}};
}

Json ToJson(const SessionInfo& session) {
  const TableSpec& table = session.table;
  Json columns = Json::array();
  for (const ColumnSpec& column : table.columns) {
    columns.push_back(Json::object({{"name", column.name}}));
    columns.back().update(ToJson(column.type));
    const std::string value = formats::FormatDefault(column.default_value);
    if (!value.empty()) columns.back()["default"] = value;
  }
  return {{"name", session.name},
          {"kind", "table"},
          {"size", session.size},
          {"key", ToJson(table.key)},
          {"columns", columns},
          {"index", std::string(Name(table.index))},
          {"capacity", session.capacity},
          {"max_rows", table.max_rows == 0 ? Json() : Json(table.max_rows)},
          {"when_full", std::string(Name(table.when_full))},
          {"ttl_seconds", table.ttl_seconds == 0 ? Json() : Json(table.ttl_seconds)},
          {"reuse_rows", table.reuse_rows},
          {"end_row", session.end_row},
          {"evicted", session.evicted},
          {"expired", session.expired},
          {"memory_bytes", session.memory_bytes},
          {"counters", ToJson(session.counters)}};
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

class JsonPrinter final : public Printer {
 public:
  explicit JsonPrinter(std::ostream& out) : out_(out) {}

  void Info(const std::string& address, const ServerInfo& info) override {
    Print({{"server", address},
           {"version", info.version},
           {"device", info.device},
           {"device_description", info.device_description},
           {"memory_bytes", info.memory_bytes},
           {"memory_limit_bytes", info.memory_limit_bytes},
           {"max_message_bytes", info.max_message_bytes},
           {"sessions", info.sessions},
           {"counters", ToJson(info.counters)}});
  }

  void List(const std::vector<SessionInfo>& sessions) override {
    Json list = Json::array();
    for (const SessionInfo& session : sessions) list.push_back(ToJson(session));
    Print(list);
  }

  void Describe(const SessionInfo& session) override { Print(ToJson(session)); }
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
  void Found(const KeyCounts& counts, const Tensor& keys, const FindReply& reply,
             bool hex) override {
    std::vector<std::string> names;
    names.reserve(reply.columns.size());
    for (const FindReply::Column& column : reply.columns) names.push_back(Dump(column.name));
    out_ << R"({"name":)" << Dump(counts.name) << R"(,"keys":)" << counts.keys << R"(,"found":)"
         << counts.hits << R"(,"records":[)";
    for (int64_t i = 0; i < counts.keys && out_; ++i) {
      const auto text = [i](const Tensor& values) {
        return ValueText(values, i, NonFinite::kNull);
      };
      out_ << (i == 0 ? "\n" : ",\n") << R"({"key":)" << KeyText(keys, i, hex, "\"") << R"(,"row":)"
           << text(reply.rows) << R"(,"found":)" << (reply.found(i) ? "true" : "false")
           << R"(,"columns":{)";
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

  void Voxelized(const std::vector<PointFile>& files, const VoxelizeReply& reply,
                 const std::string& output) override {
    Json list = Json::array();
    int64_t points = 0;
    for (const PointFile& file : files) {
      list.push_back({{"path", file.path}, {"points", file.points}, {"fields", file.fields}});
      points += file.points;
    }
    Print({{"points", points},
           {"voxels", reply.voxel_coords.length()},
           {"points_kept", reply.point_indices.length()},
           {"device", reply.device},
           {"grid_shape", reply.grid_shape},
           {"range_min", reply.range_min},
           {"dropped", ToJson(reply.dropped)},
           {"files", list},
           {"output", output.empty() ? Json() : Json(output)}});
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

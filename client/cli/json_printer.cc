// The one file that includes nlohmann's JSON, which is slow to compile.

#include <nlohmann/json.hpp>

#include "client/cli/printer.h"
#include "client/cli/value_text.h"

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
  }
  return {{"name", session.name},
          {"kind", "table"},
          {"size", session.size},
          {"key", ToJson(table.key)},
          {"columns", columns},
          {"index", std::string(Name(table.index))},
          {"capacity", session.capacity},
          {"max_rows", table.max_rows == 0 ? Json() : Json(table.max_rows)},
          {"memory_bytes", session.memory_bytes},
          {"counters", ToJson(session.counters)}};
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
  void Inserted(const KeyCounts& counts) override { Changed("inserted", counts); }
  void Erased(const KeyCounts& counts) override { Changed("erased", counts); }

  // Written as it goes: a tree of millions of records would take many times their memory.
  void Found(const KeyCounts& counts, const Tensor& keys, const FindReply& reply) override {
    std::vector<std::string> names;
    names.reserve(reply.columns.size());
    for (const FindReply::Column& column : reply.columns) names.push_back(Dump(column.name));
    out_ << R"({"name":)" << Dump(counts.name) << R"(,"keys":)" << counts.keys << R"(,"found":)"
         << counts.hits << R"(,"records":[)";
    for (int64_t i = 0; i < counts.keys && out_; ++i) {
      const auto text = [i](const Tensor& values) {
        return ValueText(values, i, NonFinite::kNull);
      };
      out_ << (i == 0 ? "\n" : ",\n") << R"({"key":)" << text(keys) << R"(,"row":)"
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

  void Changed(const char* verb, const KeyCounts& counts) {
    Print(
        {{"name", counts.name}, {"keys", counts.keys}, {verb, counts.hits}, {"size", counts.size}});
  }

  std::ostream& out_;
};

}  // namespace

std::unique_ptr<Printer> NewJsonPrinter(std::ostream& out) {
  return std::make_unique<JsonPrinter>(out);
}

}  // namespace hashery::cli

#include "client/cli/printing/session_reports.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/printing/report_parts.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/text/spec_text.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/training.h"

namespace hashery::cli {
namespace {

using formats::FormatNumber;

template <typename Range, typename Format>
std::string Joined(const Range& items, Format format, absl::string_view separator = ", ") {
  if (items.empty()) return "none";
  return absl::StrJoin(items, separator,
                       [&](std::string* text, const auto& item) { *text += format(item); });
}

std::string EdgesText(const Position& edges) {
  if (edges[0] == edges[1] && edges[1] == edges[2]) return FormatNumber(edges[0]);
  return Joined(edges, FormatNumber, ",");
}

std::string LimitText(int64_t limit) { return limit == 0 ? "no limit" : Grouped(limit); }

std::string SizeCell(const SessionInfo& session) {
  return session.out_of_service ? "out of service" : Grouped(session.size);
}

// In hex, since a reader of JSON would round the number.
std::string TableIdText(const Shard& shard) {
  return absl::StrCat(absl::Hex(shard.table_id, absl::kZeroPad16));
}

std::string HeldText(int64_t on_device, int64_t on_host) {
  if (on_host == 0) return FormatByteSize(on_device);
  return absl::StrCat(FormatByteSize(on_device), " + ", FormatByteSize(on_host), " on the host");
}

std::string StateText(const SessionReport& report) {
  if (!report.status.ok()) return std::string(report.status.message());
  if (report.torn_bytes == 0) return "ok";
  return absl::StrCat("ok; the next start drops ", FormatByteSize(report.torn_bytes),
                      " of unfinished writes");
}

std::string ColumnsText(const TableSpec& table) {
  return Joined(WithoutTraining(table).columns, formats::FormatColumn);
}

// None for a table that has had no update and has no host column.
std::vector<Cells> ColumnLines(const TableSpec& table) {
  std::vector<std::string> on_host;
  std::vector<std::string> state;
  std::vector<std::string> steps;
  for (const ColumnSpec& column : table.columns) {
    if (column.placement == Placement::kHost) on_host.push_back(column.name);
    if (column.is_state) state.push_back(formats::FormatColumn(column));
    if (column.steps > 0) steps.push_back(absl::StrCat(Grouped(column.steps), " of ", column.name));
  }
  std::vector<Cells> lines;
  if (!on_host.empty()) lines.push_back({"host columns", absl::StrJoin(on_host, ", ")});
  if (!state.empty()) lines.push_back({"state", absl::StrJoin(state, ", ")});
  if (!steps.empty()) lines.push_back({"steps", absl::StrJoin(steps, ", ")});
  return lines;
}

std::string WhenFullText(const TableSpec& table) {
  return absl::StrCat(Name(table.when_full),
                      table.evict_by == EvictBy::kFrequency ? ", by frequency" : "");
}

std::string AdmissionText(const TableSpec& table) {
  if (table.max_candidates == 0) return Grouped(table.admit_after);
  return absl::StrCat(Grouped(table.admit_after), ", of at most ",
                      Counted(table.max_candidates, "candidate"));
}

std::vector<Cells> DefinitionLines(const TableSpec& table) {
  return {{"key", formats::FormatKey(table)},
          {"columns", ColumnsText(table)},
          {"index", std::string(Name(table.index))},
          {"max rows", LimitText(table.max_rows)},
          {"when full", WhenFullText(table)},
          {"admit after", AdmissionText(table)},
          {"memory limit", MemoryLimitText(table.memory_limit_bytes)},
          {"ttl", table.ttl_seconds == 0 ? "none" : FormatNumber(table.ttl_seconds) + "s"},
          {"reuse rows", table.reuse_rows ? "yes" : "no"},
          {"track changes", table.track_changes ? "yes" : "no"},
          {"durability", std::string(Name(table.durability))}};
}

std::vector<Cells> DefinitionLines(const GridSpec& grid) {
  return {{"voxel size", EdgesText(grid.voxel_size)},
          {"origin", Joined(grid.origin, FormatNumber, ",")},
          {"features", Joined(grid.features, formats::FormatFeature)},
          {"covariance", grid.covariance ? "yes" : "no"},
          {"index", std::string(Name(grid.index))},
          {"max voxels", LimitText(grid.max_voxels)},
          {"memory limit", MemoryLimitText(grid.memory_limit_bytes)},
          {"track changes", grid.track_changes ? "yes" : "no"},
          {"durability", std::string(Name(grid.durability))}};
}

std::vector<Cells> DefinitionLines(const OccupancySpec& map) {
  return {{"voxel size", FormatNumber(map.voxel_size)},
          {"hit", FormatNumber(map.hit)},
          {"miss", FormatNumber(map.miss)},
          {"clamp", Joined(map.clamp, FormatNumber, ",")},
          {"index", std::string(Name(map.index))},
          {"memory limit", MemoryLimitText(map.memory_limit_bytes)},
          {"track changes", map.track_changes ? "yes" : "no"},
          {"durability", std::string(Name(map.durability))}};
}

std::vector<Cells> ListLines(const std::vector<SessionInfo>& sessions) {
  std::vector<Cells> lines = {
      {"NAME", "KIND", "SIZE", "MEMORY", "DISK", "DURABILITY", "KEY", "COLUMNS"}};
  const bool has_lag = !sessions.empty() && sessions.front().lag_seconds;
  if (has_lag) lines.front().insert(lines.front().begin() + 5, "LAG");
  for (const SessionInfo& session : sessions) {
    const Shard& place = session.table.shard;
    const std::string kind = place.is_whole() ? KindName(session.kind) : place.ToString();
    Cells line = {session.name, session.frozen ? "frozen " + kind : kind, SizeCell(session),
                  HeldText(session.memory_bytes, session.host_memory_bytes),
                  FormatByteSize(session.disk_bytes)};
    if (has_lag) line.push_back(LagText(session.lag_seconds.value_or(0)));
    if (session.kind == SessionKind::kTable) {
      line.insert(line.end(), {std::string(Name(session.table.durability)),
                               formats::FormatKey(session.table), ColumnsText(session.table)});
    } else if (session.kind == SessionKind::kGrid) {
      line.insert(line.end(), {std::string(Name(session.grid.durability)),
                               "cells of " + EdgesText(session.grid.voxel_size),
                               Joined(session.grid.features, formats::FormatFeature)});
    } else if (session.kind == SessionKind::kOccupancy) {
      line.insert(line.end(), {std::string(Name(session.occupancy.durability)),
                               "cells of " + FormatNumber(session.occupancy.voxel_size)});
    }
    line.resize(lines.front().size(), "-");
    lines.push_back(std::move(line));
  }
  return lines;
}

std::vector<Cells> DescribeLines(const SessionInfo& session) {
  std::vector<Cells> lines = {{"name", session.name}, {"kind", KindName(session.kind)}};
  const auto add = [&](const std::vector<Cells>& more) {
    lines.insert(lines.end(), more.begin(), more.end());
  };
  if (const Shard& place = session.table.shard; !place.is_whole()) {
    add({Cells{"place", place.ToString()}, Cells{"table id", TableIdText(place)}});
  }
  if (session.kind == SessionKind::kTable) add(DefinitionLines(session.table));
  if (session.kind == SessionKind::kGrid) add(DefinitionLines(session.grid));
  if (session.kind == SessionKind::kOccupancy) add(DefinitionLines(session.occupancy));
  add(ColumnLines(session.table));
  if (session.frozen) add({Cells{"frozen", "yes"}});
  if (session.is_copy) {
    add({Cells{"copy of", session.source_version.empty() ? "a version that has been written over"
                                                         : "version " + session.source_version}});
  }
  if (!session.problem.empty()) add({Cells{"problem", session.problem}});
  if (!session.warning.empty()) add({Cells{"warning", session.warning}});
  if (session.out_of_service) {
    add({Cells{"disk", FormatByteSize(session.disk_bytes)}});
    return lines;
  }
  add({{"size", Grouped(session.size)},
       {"version", Grouped(session.version)},
       {"capacity", Grouped(session.capacity)},
       {"end row", Grouped(session.end_row)}});
  if (session.kind == SessionKind::kTable) {
    add({Cells{"evicted", Grouped(session.evicted)}, Cells{"expired", Grouped(session.expired)}});
  }
  add({{"memory", HeldText(session.memory_bytes, session.host_memory_bytes)},
       {"disk", FormatByteSize(session.disk_bytes)}});
  add(CounterLines(session.counters));
  return lines;
}

std::vector<Cells> ProbeLines(const TableStats& stats) {
  constexpr int kLongestCountedProbe = 32;
  constexpr double kFullBar = 40;
  std::vector<Cells> lines = {{"READS", "KEYS", "SHARE"}};
  for (int reads = 1; reads <= std::ssize(stats.probe_lengths); ++reads) {
    const int64_t keys = stats.probe_lengths[reads - 1];
    const double share = static_cast<double>(keys) / static_cast<double>(stats.size);
    const std::string bar(static_cast<size_t>(std::ceil(share * kFullBar)), '#');
    lines.push_back({absl::StrCat(reads, reads == kLongestCountedProbe ? "+" : ""), Grouped(keys),
                     absl::StrFormat("%5.1f%%%s%s", 100 * share, bar.empty() ? "" : "  ", bar)});
  }
  return lines;
}

Json ToJson(const TensorType& type) {
  return {{"dtype", std::string(Name(type.dtype))}, {"shape", type.shape}};
}

Json ToJson(const ColumnSpec& column) {
  Json json = Json::object({{"name", column.name}});
  json.update(ToJson(column.type));
  const std::string value = formats::FormatDefault(column.default_value);
  if (!value.empty()) json["default"] = value;
  if (column.steps > 0) json["steps"] = column.steps;
  if (column.placement == Placement::kHost) json["on_host"] = true;
  return json;
}

Json ToJson(const TableSpec& table) {
  Json columns = Json::array();
  Json state = Json::array();
  for (const ColumnSpec& column : table.columns) {
    (column.is_state ? state : columns).push_back(ToJson(column));
  }
  return {{"key",
           table.string_keys ? Json{{"dtype", "string"}, {"shape", Shape()}} : ToJson(table.key)},
          {"columns", columns},
          {"state", state},
          {"index", std::string(Name(table.index))},
          {"max_rows", OrNull(table.max_rows)},
          {"when_full", std::string(Name(table.when_full))},
          {"evict_by", std::string(Name(table.evict_by))},
          {"admit_after", table.admit_after},
          {"max_candidates", OrNull(table.max_candidates)},
          {"memory_limit_bytes", OrNull(table.memory_limit_bytes)},
          {"ttl_seconds", OrNull(table.ttl_seconds)},
          {"reuse_rows", table.reuse_rows},
          {"track_changes", table.track_changes},
          {"durability", std::string(Name(table.durability))}};
}

Json ToJson(const GridSpec& grid) {
  Json features = Json::array();
  for (const auto& [name, rule, classes] : grid.features) {
    features.push_back({{"name", name}, {"rule", std::string(Name(rule))}});
    if (classes > 0) features.back()["classes"] = classes;
  }
  return {{"voxel_size", grid.voxel_size},
          {"origin", grid.origin},
          {"features", features},
          {"covariance", grid.covariance},
          {"index", std::string(Name(grid.index))},
          {"max_voxels", OrNull(grid.max_voxels)},
          {"memory_limit_bytes", OrNull(grid.memory_limit_bytes)},
          {"track_changes", grid.track_changes},
          {"durability", std::string(Name(grid.durability))}};
}

Json ToJson(const OccupancySpec& map) {
  return {{"voxel_size", map.voxel_size},
          {"hit", map.hit},
          {"miss", map.miss},
          {"clamp", map.clamp},
          {"index", std::string(Name(map.index))},
          {"memory_limit_bytes", OrNull(map.memory_limit_bytes)},
          {"track_changes", map.track_changes},
          {"durability", std::string(Name(map.durability))}};
}

Json ToJson(const ShardState& shard) {
  Json json = Json::object({{"server", shard.address}});
  json.update(cli::ToJson(shard.session));
  return json;
}

}  // namespace

std::string KindName(SessionKind kind) { return std::string(Name(kind)); }

std::string SizeText(const SessionInfo& session) {
  if (session.kind == SessionKind::kOccupancy) return Counted(session.size, "block");
  return Counted(session.size, session.kind == SessionKind::kGrid ? "voxel" : "key");
}

Json ToJson(const SessionInfo& session) {
  Json json = {{"name", session.name}, {"kind", KindName(session.kind)}, {"size", session.size}};
  if (const Shard& place = session.table.shard; !place.is_whole()) {
    json["shard"] = {
        {"index", place.index}, {"count", place.count}, {"table_id", TableIdText(place)}};
  }
  if (session.kind == SessionKind::kTable) json.update(ToJson(session.table));
  if (session.kind == SessionKind::kGrid) json.update(ToJson(session.grid));
  if (session.kind == SessionKind::kOccupancy) json.update(ToJson(session.occupancy));
  json.update({{"capacity", session.capacity},
               {"end_row", session.end_row},
               {"evicted", session.evicted},
               {"expired", session.expired},
               {"memory_bytes", session.memory_bytes},
               {"host_memory_bytes", session.host_memory_bytes},
               {"disk_bytes", session.disk_bytes},
               {"problem", OrNull(session.problem)},
               {"out_of_service", session.out_of_service},
               {"warning", OrNull(session.warning)},
               {"version", session.version},
               {"frozen", session.frozen},
               {"is_copy", session.is_copy},
               {"source_version", OrNull(session.source_version)},
               {"counters", CountersJson(session.counters)}});
  if (session.lag_seconds) json["lag_seconds"] = *session.lag_seconds;
  return json;
}

absl::Status PrintDescription(const Invocation& invocation, const SessionInfo& session,
                              const std::vector<ShardState>& shards) {
  std::vector<Cells> lines = {{"SHARD", "SERVER", "SIZE", "MEMORY", "DISK"}};
  for (const auto& [address, shard] : shards) {
    lines.push_back({absl::StrCat(lines.size() - 1), address, SizeCell(shard),
                     HeldText(shard.memory_bytes, shard.host_memory_bytes),
                     FormatByteSize(shard.disk_bytes)});
  }
  Json json = ToJson(session);
  for (const ShardState& shard : shards) json["shards"].push_back(ToJson(shard));
  return Print(invocation, json, Aligned(DescribeLines(session)) + ShardsText(lines));
}

absl::Status PrintList(const Invocation& invocation, const std::vector<SessionInfo>& sessions) {
  // Only the form that is asked for is made, since there may be thousands of sessions.
  if (invocation.json) {
    Json json = Json::array();
    for (const SessionInfo& session : sessions) json.push_back(ToJson(session));
    return Print(invocation, json, "");
  }
  std::string text = Aligned(ListLines(sessions));
  for (const SessionInfo& session : sessions) {
    if (!session.problem.empty()) text += "\n" + session.name + ": " + session.problem + "\n";
    if (!session.warning.empty())
      text += "\n" + session.name + ": warning: " + session.warning + "\n";
  }
  return Print(invocation, {}, text);
}

absl::Status PrintStats(const Invocation& invocation, const TableStats& stats,
                        bool with_probe_lengths) {
  Json json = {{"name", invocation.name},
               {"index", std::string(Name(stats.index))},
               {"size", stats.size},
               {"capacity", stats.capacity},
               {"end_row", stats.end_row},
               {"load", stats.load},
               {"index_bytes", stats.index_bytes},
               {"row_bytes", stats.row_bytes},
               {"host_bytes", stats.host_bytes},
               {"candidates", stats.candidates},
               {"evicted", stats.evicted},
               {"expired", stats.expired}};
  if (with_probe_lengths) json["probe_lengths"] = stats.probe_lengths;
  std::string text = Aligned({{"name", invocation.name},
                              {"index", std::string(Name(stats.index))},
                              {"size", Grouped(stats.size)},
                              {"capacity", Grouped(stats.capacity)},
                              {"end row", Grouped(stats.end_row)},
                              {"load", absl::StrFormat("%.3f", stats.load)},
                              {"index memory", FormatByteSize(stats.index_bytes)},
                              {"row memory", HeldText(stats.row_bytes, stats.host_bytes)},
                              {"candidates", Grouped(stats.candidates)},
                              {"evicted", Grouped(stats.evicted)},
                              {"expired", Grouped(stats.expired)}});
  if (with_probe_lengths && stats.size > 0) text += "\n" + Aligned(ProbeLines(stats));
  return Print(invocation, json, text);
}

absl::Status PrintCheck(const Invocation& invocation, const std::vector<SessionReport>& reports) {
  const std::string& path = invocation.files.front();
  Json sessions = Json::array();
  std::vector<Cells> lines = {{"NAME", "KIND", "SIZE", "DISK", "STATE"}};
  for (const SessionReport& report : reports) {
    lines.push_back({formats::DisplayName(report.name.empty() ? path : report.name),
                     KindName(report.kind), report.status.ok() ? Grouped(report.size) : "-",
                     FormatByteSize(report.disk_bytes), StateText(report)});
    sessions.push_back({{"name", OrNull(report.name)},
                        {"path", report.path},
                        {"kind", KindName(report.kind)},
                        {"size", report.size},
                        {"disk_bytes", report.disk_bytes},
                        {"torn_bytes", report.torn_bytes},
                        {"problem", OrNull(std::string(report.status.message()))}});
  }
  const bool ok = std::ranges::all_of(reports, &absl::Status::ok, &SessionReport::status);
  return Print(invocation, {{"path", path}, {"ok", ok}, {"sessions", sessions}}, Aligned(lines));
}

}  // namespace hashery::cli

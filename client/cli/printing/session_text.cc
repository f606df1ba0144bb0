#include "client/cli/printing/session_text.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/text/spec_text.h"
#include "engine/core/internal/byte_size.h"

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

std::vector<Cells> DefinitionLines(const TableSpec& table) {
  return {{"key", formats::FormatKey(table)},
          {"columns", Joined(table.columns, formats::FormatColumn)},
          {"index", std::string(Name(table.index))},
          {"max rows", LimitText(table.max_rows)},
          {"when full", std::string(Name(table.when_full))},
          {"memory limit", MemoryLimitText(table.memory_limit_bytes)},
          {"ttl", table.ttl_seconds == 0 ? "none" : FormatNumber(table.ttl_seconds) + "s"},
          {"reuse rows", table.reuse_rows ? "yes" : "no"},
          {"durability", std::string(Name(table.durability))}};
}

std::vector<Cells> DefinitionLines(const GridSpec& grid) {
  return {{"voxel size", EdgesText(grid.voxel_size)},
          {"origin", Joined(grid.origin, FormatNumber, ",")},
          {"features", Joined(grid.features, formats::FormatFeature)},
          {"index", std::string(Name(grid.index))},
          {"max voxels", LimitText(grid.max_voxels)},
          {"memory limit", MemoryLimitText(grid.memory_limit_bytes)},
          {"durability", std::string(Name(grid.durability))}};
}

}  // namespace

std::string KindName(SessionKind kind) {
  if (kind == SessionKind::kUnknown) return "unknown";
  return kind == SessionKind::kTable ? "table" : "grid";
}

std::string SizeText(SessionKind kind, int64_t size) {
  return Counted(size, kind == SessionKind::kGrid ? "voxel" : "key");
}

std::string SizeCell(const SessionInfo& session) {
  return session.out_of_service ? "out of service" : Grouped(session.size);
}

std::string MemoryLimitText(int64_t bytes) {
  return bytes == 0 ? "no limit" : FormatByteSize(bytes);
}

std::string TableIdText(const Shard& shard) {
  return absl::StrCat(absl::Hex(shard.table_id, absl::kZeroPad16));
}

std::string WorkText(const Counters& counters) {
  return absl::StrCat(Counted(counters.requests, "request"), " in ",
                      Counted(counters.launches, "launch", "es"), ", with ",
                      Counted(counters.elements, "element"));
}

std::string DroppedText(const Counters& counters) {
  return absl::StrCat(Counted(counters.dropped, "request"), ", cancelled or expired");
}

std::string DiskWorkText(const Counters& counters) {
  return absl::StrCat(Counted(counters.log_syncs, "log sync"), " and ",
                      Counted(counters.snapshots, "snapshot"));
}

Durability DurabilityOf(const SessionInfo& session) {
  return session.kind == SessionKind::kGrid ? session.grid.durability : session.table.durability;
}

std::vector<Cells> ListLines(const std::vector<SessionInfo>& sessions) {
  std::vector<Cells> lines = {
      {"NAME", "KIND", "SIZE", "MEMORY", "DISK", "DURABILITY", "KEY", "COLUMNS"}};
  for (const SessionInfo& session : sessions) {
    const Shard& place = session.table.shard;
    Cells line = {session.name, place.is_whole() ? KindName(session.kind) : place.ToString(),
                  SizeCell(session), FormatByteSize(session.memory_bytes),
                  FormatByteSize(session.disk_bytes)};
    const std::string durability(Name(DurabilityOf(session)));
    if (session.kind == SessionKind::kTable) {
      line.insert(line.end(), {durability, formats::FormatKey(session.table),
                               Joined(session.table.columns, formats::FormatColumn)});
    } else if (session.kind == SessionKind::kGrid) {
      line.insert(line.end(), {durability, "cells of " + EdgesText(session.grid.voxel_size),
                               Joined(session.grid.features, formats::FormatFeature)});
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
  add({{"memory", FormatByteSize(session.memory_bytes)},
       {"disk", FormatByteSize(session.disk_bytes)},
       {"work", WorkText(session.counters)},
       {"dropped", DroppedText(session.counters)},
       {"disk work", DiskWorkText(session.counters)}});
  return lines;
}

}  // namespace hashery::cli

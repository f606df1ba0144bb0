#include "client/cli/printing/server_report.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/printing/report_parts.h"
#include "client/cli/printing/value_text.h"
#include "engine/core/internal/byte_size.h"

namespace hashery::cli {
namespace {

std::string MemoryText(const ServerInfo& info) {
  return absl::StrCat(FormatByteSize(info.memory_bytes), " of ",
                      FormatByteSize(info.memory_limit_bytes));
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

Json ToJson(const ReplicationInfo& group) {
  Json followers = Json::array();
  for (const FollowerInfo& follower : group.followers) {
    followers.push_back({{"address", follower.address},
                         {"is_standby", follower.is_standby},
                         {"lag_seconds", follower.lag_seconds}});
  }
  return {{"is_follower", group.is_follower}, {"term", group.term},
          {"primary", OrNull(group.primary)}, {"standby", OrNull(group.standby)},
          {"is_standby", group.is_standby},   {"is_connected", group.is_connected},
          {"lag_seconds", group.lag_seconds}, {"is_ready", group.is_ready},
          {"problem", OrNull(group.problem)}, {"followers", followers}};
}

// Empty for a lone server.
std::string GroupText(const ReplicationInfo& group) {
  if (!group.is_follower && group.term <= 1 && group.standby.empty() && group.followers.empty()) {
    return "";
  }
  const char* const role = group.is_standby    ? "standby"
                           : group.is_follower ? "follower"
                                               : "primary";
  std::vector<Cells> lines = {{"role", absl::StrCat(role, " in term ", group.term)}};
  if (group.is_follower) {
    lines.push_back({"primary", absl::StrCat(group.primary.empty() ? "unknown" : group.primary,
                                             group.is_connected ? "" : " (not connected)")});
    lines.push_back({"lag", LagText(group.lag_seconds)});
  }
  lines.push_back({"standby", group.standby.empty() ? "none" : group.standby});
  for (const FollowerInfo& follower : group.followers) {
    lines.push_back(
        {"follower", absl::StrCat(follower.address, " (lag ", LagText(follower.lag_seconds), ")")});
  }
  if (!group.problem.empty()) lines.push_back({"problem", group.problem});
  return "\n" + Aligned(lines);
}

Json ToJson(const ServerState& server) {
  const auto& [address, transport, info] = server;
  return {{"server", address},
          {"transport", std::string(Name(transport))},
          {"version", info.version},
          {"device", info.device},
          {"device_description", info.device_description},
          {"uses_mps", info.uses_mps},
          {"memory_bytes", info.memory_bytes},
          {"memory_limit_bytes", info.memory_limit_bytes},
          {"host_memory_bytes", info.host_memory_bytes},
          {"host_memory_limit_bytes", info.host_memory_limit_bytes},
          {"session_memory_limit_bytes", OrNull(info.session_memory_limit_bytes)},
          {"max_message_bytes", info.max_message_bytes},
          {"sessions", info.sessions},
          {"usage", ToJson(info.usage)},
          {"limits", ToJson(info.limits)},
          {"warning", OrNull(info.warning)},
          {"replication", ToJson(info.replication)},
          {"counters", CountersJson(info.counters)}};
}

}  // namespace

absl::Status PrintInfo(const Invocation& invocation, const ServerState& total,
                       const std::vector<ServerState>& shards) {
  const auto& [address, transport, info] = total;
  const auto size_of = [&server = total.info](int64_t Usage::* field) {
    return FormatByteSize(server.usage.*field) + " of " + FormatByteSize(server.limits.*field);
  };
  const auto count_of = [&server = total.info](int64_t Usage::* field) {
    return Grouped(server.usage.*field) + " of " + Grouped(server.limits.*field);
  };
  std::vector<Cells> facts = {
      {"server", address},
      {"transport", std::string(Name(transport))},
      {"version", info.version},
      {"device", absl::StrCat(info.device, " (", info.device_description, ")")},
      {"MPS", info.uses_mps ? "in use" : "not in use"},
      {"memory", MemoryText(info)},
      {"host columns", absl::StrCat(FormatByteSize(info.host_memory_bytes), " of ",
                                    FormatByteSize(info.host_memory_limit_bytes))},
      {"session limit", MemoryLimitText(info.session_memory_limit_bytes)},
      {"message limit", FormatByteSize(info.max_message_bytes)},
      {"sessions", Grouped(info.sessions)},
      {"queued", size_of(&Usage::queued_bytes)},
      {"kept results", size_of(&Usage::kept_result_bytes)},
      {"calls", count_of(&Usage::calls)},
      {"connections", count_of(&Usage::connections)},
      {"descriptors", count_of(&Usage::descriptors)},
      {"streams", count_of(&Usage::streams)},
      {"sockets", count_of(&Usage::sockets)},
      {"buffers",
       absl::StrCat(count_of(&Usage::buffers), " (", size_of(&Usage::buffer_bytes), ")")}};
  for (Cells& line : CounterLines(info.counters)) facts.push_back(std::move(line));
  std::string text = Aligned(facts);
  if (shards.empty()) text += GroupText(info.replication);
  if (!info.warning.empty()) absl::StrAppend(&text, "\nwarning: ", info.warning, "\n");
  std::vector<Cells> lines = {{"SHARD", "SERVER", "TRANSPORT", "DEVICE", "MEMORY"}};
  Json json = ToJson(total);
  for (const ServerState& shard : shards) {
    json["shards"].push_back(ToJson(shard));
    lines.push_back({absl::StrCat(lines.size() - 1), shard.address,
                     std::string(Name(shard.transport)), shard.info.device,
                     MemoryText(shard.info)});
  }
  return Print(invocation, json, text + ShardsText(lines));
}

}  // namespace hashery::cli

#pragma once

#include <string>
#include <vector>

#include "client/cli/printing/output.h"
#include "engine/core/session_info.h"
#include "engine/storage/check.h"

// What the commands show of servers and sessions, as text and as JSON.

namespace hashery::cli {

struct ServerState {
  std::string address;
  TransportKind transport = TransportKind::kGrpc;
  ServerInfo info;
};

struct ShardState {
  std::string address;
  SessionInfo session;
};

// "table", "grid", "occupancy" or "unknown".
std::string KindName(SessionKind kind);
// Such as "3 keys" or "1 voxel".
std::string SizeText(const SessionInfo& session);
Json ToJson(const SessionInfo& session);

// With one server, `shards` is empty in these two.
absl::Status PrintInfo(const Invocation& invocation, const ServerState& total,
                       const std::vector<ServerState>& shards);
absl::Status PrintDescription(const Invocation& invocation, const SessionInfo& session,
                              const std::vector<ShardState>& shards);
absl::Status PrintList(const Invocation& invocation, const std::vector<SessionInfo>& sessions);
// The probe lengths are measured only by `table stats`.
absl::Status PrintStats(const Invocation& invocation, const TableStats& stats,
                        bool with_probe_lengths = false);
absl::Status PrintCheck(const Invocation& invocation, const std::vector<SessionReport>& reports);

}  // namespace hashery::cli

#pragma once

#include <string>
#include <vector>

#include "client/cli/printing/output.h"
#include "engine/core/session_info.h"
#include "engine/storage/check.h"

// What the commands show of sessions, as text and as JSON.

namespace hashery::cli {

struct ShardState {
  std::string address;
  SessionInfo session;
};

// "table", "grid", "occupancy" or "unknown".
std::string KindName(SessionKind kind);
// Such as "3 keys" or "1 voxel".
std::string SizeText(const SessionInfo& session);
Json ToJson(const SessionInfo& session);

// With one server, `shards` is empty.
absl::Status PrintDescription(const Invocation& invocation, const SessionInfo& session,
                              const std::vector<ShardState>& shards);
absl::Status PrintList(const Invocation& invocation, const std::vector<SessionInfo>& sessions);
// The probe lengths are measured only by `table stats`.
absl::Status PrintStats(const Invocation& invocation, const TableStats& stats,
                        bool with_probe_lengths = false);
absl::Status PrintCheck(const Invocation& invocation, const std::vector<SessionReport>& reports);

}  // namespace hashery::cli

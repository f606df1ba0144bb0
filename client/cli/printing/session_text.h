#pragma once

#include <string>
#include <vector>

#include "engine/core/session_info.h"

// What people are shown of a session.

namespace hashery::cli {

using Cells = std::vector<std::string>;

// "table", "grid" or "unknown".
std::string KindName(SessionKind kind);
// Such as "3 keys" or "1 voxel".
std::string SizeText(SessionKind kind, int64_t size);
// The size, or "out of service".
std::string SizeCell(const SessionInfo& session);
std::string MemoryLimitText(int64_t bytes);
// In hex, since a reader of JSON would round the number.
std::string TableIdText(const Shard& shard);
std::string WorkText(const Counters& counters);
std::string DroppedText(const Counters& counters);
std::string DiskWorkText(const Counters& counters);
// For a session of a known kind.
Durability DurabilityOf(const SessionInfo& session);

// A header, and then a line for each session.
std::vector<Cells> ListLines(const std::vector<SessionInfo>& sessions);
// A label and a value on each line.
std::vector<Cells> DescribeLines(const SessionInfo& session);

}  // namespace hashery::cli

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/grid_spec.h"
#include "engine/core/occupancy_spec.h"
#include "engine/core/table_spec.h"

// What a server reports. proto/hashery/v1 describes each field.

namespace hashery {

struct Counters {
  int64_t requests = 0;
  int64_t launches = 0;
  int64_t elements = 0;
  int64_t log_syncs = 0;
  int64_t snapshots = 0;
  int64_t dropped = 0;
};

// Unknown for a session whose definition cannot be read.
enum class SessionKind : uint8_t { kUnknown, kTable, kGrid, kOccupancy };

// The word of its commands, such as "grid".
constexpr absl::string_view Name(SessionKind kind) {
  return std::array{"unknown", "table", "grid", "occupancy"}[static_cast<int>(kind)];
}
// What a message says that a session is, such as "a grid".
constexpr absl::string_view Noun(SessionKind kind) {
  return std::array{"of a kind that needs a newer client", "a table", "a grid",
                    "an occupancy map"}[static_cast<int>(kind)];
}

struct SessionInfo {
  std::string name;
  SessionKind kind = SessionKind::kUnknown;
  TableSpec table;  // For a table.
  GridSpec grid;    // For a grid.
  int64_t size = 0;
  int64_t capacity = 0;
  int64_t memory_bytes = 0;
  Counters counters;
  int64_t end_row = 0;
  int64_t evicted = 0;
  int64_t expired = 0;
  std::string problem;
  int64_t disk_bytes = 0;
  uint64_t id = 0;
  int64_t version = 0;
  std::string receipt;
  bool out_of_service = false;
  std::string warning;
  std::optional<double> lag_seconds;
  bool is_copy = false;
  std::string source_version;
  OccupancySpec occupancy;  // For an occupancy map.
  int64_t host_memory_bytes = 0;
  bool frozen = false;
};

struct TableStats {
  IndexKind index = IndexKind::kLinear;
  int64_t size = 0;
  int64_t capacity = 0;
  int64_t end_row = 0;
  double load = 0;
  int64_t index_bytes = 0;
  int64_t row_bytes = 0;
  int64_t evicted = 0;
  int64_t expired = 0;
  std::vector<int64_t> probe_lengths;
  int64_t host_bytes = 0;
  int64_t candidates = 0;
};

struct Usage {
  int64_t queued_bytes = 0;
  int64_t streams = 0;
  int64_t sockets = 0;
  int64_t buffers = 0;
  int64_t buffer_bytes = 0;
  int64_t kept_result_bytes = 0;
  int64_t connections = 0;
  int64_t descriptors = 0;
  int64_t calls = 0;
};

struct FollowerInfo {
  std::string address;
  bool is_standby = false;
  double lag_seconds = 0;
};

struct ReplicationInfo {
  bool is_follower = false;
  int64_t term = 0;
  uint64_t group_id = 0;
  std::string primary;
  std::string standby;
  bool is_standby = false;
  bool is_connected = false;
  double lag_seconds = 0;
  bool is_ready = false;
  std::string problem;
  std::vector<FollowerInfo> followers;
};

struct ServerInfo {
  std::string version;
  std::string device;
  std::string device_description;
  int64_t memory_bytes = 0;
  int64_t memory_limit_bytes = 0;
  int64_t max_message_bytes = 0;
  int64_t sessions = 0;
  Counters counters;
  Usage usage;
  int64_t session_memory_limit_bytes = 0;
  uint64_t id = 0;
  Usage limits;
  std::string warning;
  ReplicationInfo replication;
  int64_t host_memory_bytes = 0;
  int64_t host_memory_limit_bytes = 0;
  bool uses_mps = false;
};

}  // namespace hashery

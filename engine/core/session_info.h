#pragma once

#include <cstdint>
#include <string>

#include "engine/core/table_spec.h"

// What a server reports. proto/hashery/v1/session.proto describes each field.

namespace hashery {

struct Counters {
  int64_t requests = 0;
  int64_t launches = 0;
  int64_t elements = 0;
};

struct SessionInfo {
  std::string name;
  TableSpec table;
  int64_t size = 0;
  int64_t capacity = 0;
  int64_t memory_bytes = 0;
  Counters counters;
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
};

}  // namespace hashery

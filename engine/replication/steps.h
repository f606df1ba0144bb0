#pragma once

// What a primary's Feed tells a follower's Replica. proto/hashery/v1/replication.proto describes
// each field.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/storage/frames.h"
#include "engine/storage/history.h"

namespace hashery::replication {

using Clock = std::chrono::steady_clock;

// What a follower has of one session.
struct HeldCopy {
  uint64_t id = 0;
  std::string name;
  uint64_t serial = 0;
  std::optional<SessionVersion> version;  // Empty if it is out of service.
  bool is_replicated = false;
};

struct BeginCopy {
  std::string name;
  uint64_t file_id = 0;
  bool keep_aside = false;
};

struct Frames {
  std::vector<Record> records;
};

struct CaughtUp {
  SessionVersion epoch_start;
};

struct GiveName {
  std::string name;
  uint64_t serial = 0;
  bool keep_aside = false;
};

struct Drop {
  bool keep_aside = false;
};

// It alone is about no session.
struct Mark {
  int64_t number = 0;
  std::optional<Clock::time_point> as_of;
  uint64_t named_through = 0;
  bool makes_standby = false;
};

using Step = std::variant<BeginCopy, Frames, CaughtUp, GiveName, Drop, Mark>;

// A follower's answer to its marks.
struct Acknowledgement {
  int64_t mark = 0;
  bool is_standby = false;
  std::vector<uint64_t> failed;
};

}  // namespace hashery::replication

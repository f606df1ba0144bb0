#pragma once

// The requests that create, name and describe sessions. proto/hashery/v1 describes each field.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "engine/batching/caller.h"
#include "engine/core/internal/session_spec.h"

namespace hashery {

struct CreateRequest {
  std::string name;
  SessionSpec spec;
  bool exist_ok = false;
  RequestId id;
  Caller caller;
};

// How far a session's files are behind it.
struct SessionHealth {
  SessionInfo info;
  int64_t unflushed_bytes = 0;
  int64_t writes_since_snapshot = 0;
  std::chrono::steady_clock::duration snapshot_age{};
};

// A backup on its way to becoming a session. Dropping it unfinished leaves nothing behind.
class Upload {
 public:
  virtual ~Upload() = default;
  virtual absl::Status Write(std::span<const std::byte> bytes) = 0;
  virtual absl::StatusOr<SessionInfo> Finish() = 0;
};

struct RenameRequest {
  std::string name;
  std::string new_name;
  bool replace = false;
  std::optional<uint64_t> replaced_id;
  Caller caller;
};

// Keeps a session within reach of reads that give its id, also after another has replaced it.
struct HeldSession {
  SessionInfo info;
  std::shared_ptr<const void> hold;
};

}  // namespace hashery

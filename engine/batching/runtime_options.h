#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "absl/strings/string_view.h"
#include "engine/batching/batcher.h"
#include "engine/core/internal/limits.h"
#include "engine/storage/request_window.h"

namespace hashery {

// Something that an operator should know.
struct LogEvent {
  enum class Level : uint8_t { kInfo, kWarning, kError };

  Level level;
  // A fixed word for programs. docs/monitoring.md lists them.
  absl::string_view event;
  // A whole line for people.
  std::string message;
  std::string session;
};

// Any thread may call it.
using LogSink = std::function<void(const LogEvent&)>;

struct RuntimeOptions {
  int64_t max_message_bytes = kDefaultMaxMessageBytes;
  int64_t max_sessions = 10000;
  // The most device memory that one session may grow to, or 0.
  int64_t session_memory_limit_bytes = 0;
  BatcherOptions batcher;
  // A snapshot starts by itself when a session's files pass twice its live data by this much.
  int64_t snapshot_slack_bytes = int64_t{64} << 20;
  // What a snapshot reads in one turn on the device, and so how long it holds up a request.
  int64_t snapshot_page_bytes = int64_t{2} << 20;
  // For sessions whose durability is async.
  std::chrono::microseconds flush_interval = std::chrono::seconds(1);
  // How long a session whose durability is snapshot keeps a write unsaved, if saving is quick.
  std::chrono::microseconds save_interval = std::chrono::minutes(1);
  WindowLimits request_window;
  // For the windows of all sessions together.
  int64_t kept_result_bytes = int64_t{256} << 20;
  LogSink log = [](const LogEvent& /*event*/) {};
};

}  // namespace hashery

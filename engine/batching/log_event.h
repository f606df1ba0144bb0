#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/strings/string_view.h"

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

}  // namespace hashery

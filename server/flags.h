#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "server/monitoring/log_format.h"
#include "server/server.h"

namespace hashery {

inline constexpr int kExitFailed = 1;
inline constexpr int kExitWrongUsage = 2;

struct ServerFlags {
  std::string device = "auto";
  std::string data_dir = "./hashery-data";
  int64_t memory_limit = 0;
  int64_t host_memory_limit = 0;
  LogFormat log_format = LogFormat::kText;
  RuntimeOptions runtime;
  ServerOptions server;
};

// Reads the command line and the HASHERY_* variables. If there is nothing to run, as after --help
// or a mistake, prints why and returns the exit status.
std::variant<ServerFlags, int> ParseServerFlags(int argc, const char* const* argv);
// For a server inside another program: reads only these words, and prints nothing.
absl::StatusOr<ServerFlags> ReadServerFlags(const std::vector<std::string>& words);

}  // namespace hashery

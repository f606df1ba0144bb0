#pragma once

#include <string>
#include <vector>

#include "client/cli/printing/output.h"
#include "engine/core/session_info.h"

// What `hashery info` shows of a server, as text and as JSON.

namespace hashery::cli {

struct ServerState {
  std::string address;
  TransportKind transport = TransportKind::kGrpc;
  ServerInfo info;
};

// With one server, `shards` is empty.
absl::Status PrintInfo(const Invocation& invocation, const ServerState& total,
                       const std::vector<ServerState>& shards);

}  // namespace hashery::cli

#pragma once

#include <string>

#include "absl/status/status.h"
#include "client/cli/flags/command_spec.h"
#include "client/cpp/client.h"

namespace hashery::cli {

// A line on what to do next, where a failure's message does not say. `client` is null if the
// command had no connection.
std::string Advice(const absl::Status& status, const CommandSpec& command,
                   const Invocation& invocation, const Client* client);

}  // namespace hashery::cli

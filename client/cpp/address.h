#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace hashery::internal {

// Accepts HOST:PORT and unix:PATH. gRPC would take a missing port for 443, and a mistyped scheme
// for a host.
absl::Status ValidateAddress(absl::string_view address);

bool IsUnixSocket(absl::string_view address);
// Also for a Unix socket.
bool IsLoopback(absl::string_view address);
bool IsOnThisHost(absl::string_view address);

}  // namespace hashery::internal

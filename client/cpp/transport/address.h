#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace hashery::internal {

// One address, or the shards' with commas between them. Each is HOST:PORT or unix:PATH.
absl::StatusOr<std::vector<std::string>> ParseAddresses(absl::string_view list);

// The followers of each of those, from a text as in ConnectOptions::replicas. A list may hold its
// own server's address, which is left out.
absl::StatusOr<std::vector<std::vector<std::string>>> ParseReplicas(
    absl::string_view text, const std::vector<std::string>& addresses);

// Without an IPv6 address's brackets.
std::string BareHostOf(absl::string_view address);

bool IsUnixSocket(absl::string_view address);
// Also for a Unix socket.
bool IsLoopback(absl::string_view address);
bool IsOnThisHost(absl::string_view address);

}  // namespace hashery::internal

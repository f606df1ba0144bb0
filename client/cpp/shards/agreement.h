#pragma once

#include <vector>

#include "client/cpp/calls/hold.h"
#include "client/cpp/calls/servers.h"

namespace hashery::internal {

// A hold on each shard of one table that has the name during this call. A rename reaches the shards
// one by one, so this waits while they belong to different tables, and fails if that lasts.
absl::StatusOr<std::vector<Hold>> HoldOneTable(const Servers& servers, absl::string_view name);

}  // namespace hashery::internal

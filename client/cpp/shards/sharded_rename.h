#pragma once

#include "client/cpp/calls/servers.h"

namespace hashery::internal {

// Renames shard 0 first, and the others after it, so of several renames to one name the last to
// reach shard 0 wins on every shard. It also finishes a rename that failed part-way. `handle` is
// the caller's, or null.
absl::Status RenameShards(const Servers& servers, absl::string_view name,
                          absl::string_view new_name, const RenameOptions& options,
                          const OpenedSession* handle);

}  // namespace hashery::internal

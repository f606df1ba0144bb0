#pragma once

#include "client/cpp/calls/messages.h"
#include "engine/core/table_spec.h"

namespace hashery::internal {

// Refuses what the shards would, before any has applied its part, and in the terms of the whole
// call. The tensors of a write must be on the host.
absl::Status CheckForShards(Request& request, const TableSpec& table, int shards);

}  // namespace hashery::internal

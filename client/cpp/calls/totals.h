#pragma once

#include <span>
#include <vector>

#include "client/cpp/calls/messages.h"
#include "engine/core/session_info.h"

// Makes the numbers of several replies into those of the whole call, as FieldTraits.Total in
// tensor.proto declares. The replies are those of a call's parts, or of all shards in order.

namespace hashery::internal {

// Puts the totals in the first answer, and leaves all tensors alone.
void TotalIntoFirst(std::span<Answer> answers);

// The description of a whole table, with the columns that every shard has.
SessionInfo TotalOf(const std::vector<SessionInfo>& shards);

}  // namespace hashery::internal

#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "client/cpp/calls/servers.h"
#include "client/cpp/table_handle.h"

namespace hashery::internal {

using RowPages = std::function<absl::StatusOr<std::optional<RowsReply>>()>;

// The pages of one shard after another, with global rows. They all come from the table that has the
// name now, even if it is replaced meanwhile.
absl::StatusOr<RowPages> ScanShards(std::shared_ptr<const Servers> servers,
                                    std::shared_ptr<const OpenedSession> table,
                                    ScanRequest request);

}  // namespace hashery::internal

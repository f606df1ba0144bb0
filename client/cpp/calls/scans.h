#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "client/cpp/calls/servers.h"

namespace hashery::internal {

// Gives the next page of a scan, or false at the end. After that or an error, it gives the same
// again. Destroying it cancels the rest of the scan.
using NextPage = std::function<absl::StatusOr<bool>(Answer& page)>;

// Shards are read one after another, and their rows are made global. All pages come from the table
// that has the name now, even if it is replaced meanwhile.
absl::StatusOr<NextPage> StartScan(const SharedServers& servers, const SharedSession& session,
                                   ScanRequest request);

// For a page that one shard has given. The new rows are in memory from `pool`.
absl::Status MakeRowsGlobal(Answer& page, const Shard& place, BufferPool& pool);

// What a PageReader reads from. `read` makes a page of an answer.
template <typename Page>
auto Pages(NextPage next, absl::StatusOr<Page> (*read)(Answer&)) {
  return [next = std::move(next), read]() -> absl::StatusOr<std::optional<Page>> {
    Answer answer;
    HASHERY_ASSIGN_OR_RETURN(const bool more, next(answer));
    std::optional<Page> page;
    if (more) {
      HASHERY_ASSIGN_OR_RETURN(page, answer.ReadWith(read));
    }
    return page;
  };
}

}  // namespace hashery::internal

#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/calls/data_calls.h"
#include "client/cpp/calls/servers.h"
#include "client/cpp/shards/sharded_call.h"

// Runs a table's calls on its one server, or on its shards.

namespace hashery::internal {

// Each server's description of a table that is in service, and is all on these servers. In this and
// the next, `handle` is the caller's, or null.
absl::StatusOr<std::vector<SessionInfo>> OpenTableOn(const Servers& servers, absl::string_view name,
                                                     const OpenedSession* handle = nullptr);

absl::Status RenameOn(const Servers& servers, absl::string_view name, absl::string_view new_name,
                      const RenameOptions& options, const OpenedSession* handle);

absl::StatusOr<std::vector<FindReply>> FindManyOn(const std::shared_ptr<const Servers>& servers,
                                                  const std::vector<Lookup>& lookups);

template <typename Result>
Result RunNow(const std::shared_ptr<const Servers>& servers,
              const std::shared_ptr<const OpenedSession>& table, DataCall<Result> call) {
  if (!servers->is_sharded()) return RunNow(servers->at(0), std::move(call));
  HASHERY_ASSIGN_OR_RETURN(
      ShardedCall split,
      ShardedCall::Split(servers, table, std::move(call.request), PartMemory::kStaging));
  return split.Conclude(call.read, split.Run());
}

template <typename Result>
Future<Result> RunLater(const std::shared_ptr<const Servers>& servers,
                        const std::shared_ptr<const OpenedSession>& table, DataCall<Result> call) {
  if (!servers->is_sharded()) return RunLater(servers->connections().front(), std::move(call));
  return RunOnWorker(servers->at(0), [servers, table, call = std::move(call)]() mutable {
    return RunNow(servers, table, std::move(call));
  });
}

}  // namespace hashery::internal

#pragma once

#include <vector>

#include "client/cpp/calls/servers.h"
#include "client/cpp/calls/sessions.h"

// The calls on a sharded table as a whole. Each checks the list of servers before it changes
// anything, and none is atomic across the shards.

namespace hashery::internal {

// These two give each shard's own description. `spec` has passed ValidateForShards.
absl::StatusOr<std::vector<SessionInfo>> CreateShards(const Servers& servers,
                                                      absl::string_view name, const TableSpec& spec,
                                                      const CreateOptions& options);
// Only if every shard is in service, and as `handle` expects if there is one.
absl::StatusOr<std::vector<SessionInfo>> OpenShards(const Servers& servers, absl::string_view name,
                                                    const OpenedSession* handle = nullptr);
// A table that would not open has a `problem`.
absl::StatusOr<SessionInfo> DescribeShards(const Servers& servers, absl::string_view name);
absl::StatusOr<std::vector<SessionInfo>> ListShards(const Servers& servers);
// Runs a request whose route is EVERY_SHARD, and totals the replies. `handle` may be null.
absl::StatusOr<Answer> RunOnEveryShard(const Servers& servers, const Request& whole,
                                       const OpenedSession* handle);
// Sends AddColumn to the shards that lack the column, and so finishes a call that reached only
// some.
absl::StatusOr<Answer> AddToShards(const Servers& servers, const Request& whole,
                                   const OpenedSession& handle);
// Sends DropColumn to those that have it.
absl::StatusOr<Answer> DropFromShards(const Servers& servers, const Request& whole,
                                      const OpenedSession& handle);
// Refuses a table that lacks a shard, unless these are the servers that it was created on.
absl::Status DeleteShards(const Servers& servers, absl::string_view name);
absl::StatusOr<SessionInfo> SnapshotShards(const Servers& servers, absl::string_view name,
                                           const OpenedSession* handle);
// Renames shard 0 first, and the others after it, so of several renames to one name the last to
// reach shard 0 wins on every shard. It also finishes a rename that failed part-way. `handle` is
// the caller's, or null.
absl::Status RenameShards(const Servers& servers, absl::string_view name,
                          absl::string_view new_name, const RenameOptions& options,
                          const OpenedSession* handle);

// A hold on each shard of one table that has the name during this call. A rename reaches the shards
// one by one, so this waits while they belong to different tables, and fails if that lasts.
absl::StatusOr<std::vector<Hold>> HoldOneTable(const Servers& servers, absl::string_view name);

}  // namespace hashery::internal

#include "client/cpp/calls/table_runs.h"

#include "client/cpp/calls/sessions.h"
#include "client/cpp/shards/checks.h"
#include "client/cpp/shards/sharded_rename.h"
#include "client/cpp/shards/sharded_tables.h"

namespace hashery::internal {
namespace {

using Finds = std::vector<CallFor<FindReply>>;

// What the client's last handle of the table holds, or a new one's.
absl::StatusOr<std::shared_ptr<const OpenedSession>> KnownTable(const Servers& servers,
                                                                const Lookup& lookup) {
  const auto& [name, keys, options] = lookup;
  std::shared_ptr<const OpenedSession> known = servers.Recall(name);
  if (!servers.is_sharded()) {
    if (known != nullptr) return known;
    const absl::StatusOr<SessionInfo> session = GetSession(servers.at(0), name);
    if (session.ok()) return servers.Remember({*session});
    if (!absl::IsNotFound(session.status())) return session.status();
    // The server's own refusal says which lookup it was.
    return std::make_shared<const OpenedSession>(std::vector{SessionInfo{name}},
                                                 OnDataLoss::kIgnore);
  }
  if (known != nullptr) {
    // The client checks a call for shards itself, and the table may have been replaced since.
    CallFor<FindReply> find = FindCall(*known, keys, options);
    if (!find.request.ok() || CheckForShards(*find.request, known->table(), servers.count()).ok()) {
      return known;
    }
  }
  HASHERY_ASSIGN_OR_RETURN(const auto shards, OpenShards(servers, name, known.get()));
  return servers.Remember(shards);
}

absl::StatusOr<std::vector<FindReply>> FindTogether(const Connection& connection, Finds finds) {
  auto many = FindManyCall(finds);
  HASHERY_RETURN_IF_ERROR(many.request.status());
  const std::optional<Gpu> gpu = many.request->gpu;
  if (FitsInOneMessage(connection, *many.request)) {
    auto together = RunNow(connection, std::move(many));
    // Only a find by itself shows which table's loss has been reported.
    if (!absl::IsDataLoss(together.status())) return together;
  }
  // Each table answers as of its own moment in any case.
  std::vector<FindReply> replies;
  for (CallFor<FindReply>& find : finds) {
    find.request->gpu = gpu;
    HASHERY_ASSIGN_OR_RETURN(replies.emplace_back(), RunNow(connection, std::move(find)));
  }
  return replies;
}

// Each shard gets one call, with its parts of all the lookups.
absl::StatusOr<std::vector<FindReply>> FindOnShards(
    const std::shared_ptr<const Servers>& servers,
    const std::vector<std::shared_ptr<const OpenedSession>>& tables, Finds finds) {
  HASHERY_ASSIGN_OR_RETURN(const Request many, FindManyCall(finds).request);
  std::vector<ShardedCall> splits;
  std::vector<Finds> by_shard(servers->count());
  for (size_t i = 0; i < finds.size(); ++i) {
    finds[i].request->gpu = many.gpu;
    HASHERY_ASSIGN_OR_RETURN(
        ShardedCall split,
        WithContext(ShardedCall::Split(servers, tables[i], std::move(finds[i].request),
                                       PartMemory::kStaging),
                    absl::StrCat("finds[", i, "]")));
    for (size_t part = 0; part < split.shards().size(); ++part) {
      by_shard[split.shards()[part]].push_back({split.Part(part), finds[i].read});
    }
    splits.push_back(std::move(split));
  }
  const auto find = [&](int shard) -> absl::StatusOr<std::vector<FindReply>> {
    if (by_shard[shard].empty()) return std::vector<FindReply>();
    return FindTogether(servers->at(shard), std::move(by_shard[shard]));
  };
  auto each = AllOf(servers->AskEach(find));
  std::vector<FindReply> replies;
  if (absl::IsAborted(each.status())) {
    // A table has been replaced, which each lookup by itself can follow.
    for (size_t i = 0; i < splits.size(); ++i) {
      HASHERY_ASSIGN_OR_RETURN(replies.emplace_back(),
                               splits[i].Conclude(finds[i].read, splits[i].Run()));
    }
    return replies;
  }

  HASHERY_ASSIGN_OR_RETURN(auto found, std::move(each));
  std::vector<size_t> taken(servers->count());
  for (const ShardedCall& split : splits) {
    std::vector<FindReply> parts;
    for (const int shard : split.shards()) {
      if (taken[shard] == found[shard].size()) {
        return servers->Blame(shard, absl::InternalError("the server's reply lacks a lookup"));
      }
      parts.push_back(std::move(found[shard][taken[shard]++]));
    }
    HASHERY_ASSIGN_OR_RETURN(replies.emplace_back(), split.joiner().Join(parts));
  }
  return replies;
}

}  // namespace

absl::StatusOr<std::vector<SessionInfo>> OpenTableOn(const Servers& servers, absl::string_view name,
                                                     const OpenedSession* handle) {
  if (servers.is_sharded()) return OpenShards(servers, name, handle);
  HASHERY_ASSIGN_OR_RETURN(SessionInfo table, OpenSession(servers.at(0), name, SessionKind::kTable,
                                                          ExpectationOf(handle)));
  const Shard& place = table.table.shard;
  if (place.is_whole()) return std::vector{std::move(table)};
  return absl::FailedPreconditionError(absl::StrCat(
      Quoted(name), " at ", Quoted(servers.at(0).address()), " is ", place.ToString(),
      "; connect to all ", place.count, " of its servers, in order and with commas between them"));
}

absl::Status RenameOn(const Servers& servers, absl::string_view name, absl::string_view new_name,
                      const RenameOptions& options, const OpenedSession* handle) {
  if (servers.is_sharded()) return RenameShards(servers, name, new_name, options, handle);
  return RenameSession(servers.at(0), name, new_name, options, ExpectationOf(handle));
}

absl::StatusOr<std::vector<FindReply>> FindManyOn(const std::shared_ptr<const Servers>& servers,
                                                  const std::vector<Lookup>& lookups) {
  std::vector<std::shared_ptr<const OpenedSession>> tables;
  Finds finds;
  finds.reserve(lookups.size());
  for (const Lookup& lookup : lookups) {
    HASHERY_ASSIGN_OR_RETURN(tables.emplace_back(), KnownTable(*servers, lookup));
    finds.push_back(FindCall(*tables.back(), lookup.keys, lookup.options));
  }
  if (servers->is_sharded()) return FindOnShards(servers, tables, std::move(finds));
  return FindTogether(servers->at(0), std::move(finds));
}

}  // namespace hashery::internal

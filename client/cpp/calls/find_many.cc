// Client::FindMany.

#include "client/cpp/calls/dispatch.h"
#include "client/cpp/calls/sessions.h"
#include "client/cpp/calls/splitting.h"
#include "client/cpp/shards/sharded_call.h"
#include "client/cpp/shards/sharded_tables.h"

namespace hashery {
namespace internal {
namespace {

// The session of the client's last handle of the table, or else of a new handle.
absl::StatusOr<SharedSession> KnownTable(const Servers& servers, const Lookup& lookup) {
  const auto& [name, keys, options] = lookup;
  SharedSession known = servers.Recall(name);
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

// Makes one request of several finds. If any has its keys on a GPU, all get their results there.
absl::StatusOr<Request> Merge(std::span<Request> finds) {
  Request request;
  v1::FindManyRequest& many = *request.operation.mutable_find_many();
  for (const Request& find : finds) {
    if (find.gpu && request.gpu &&
        (find.gpu->ordinal() != request.gpu->ordinal() || find.stream != request.stream)) {
      return InvalidArgument("lookups: got keys on several GPUs or streams, expected one");
    }
    if (find.gpu) {
      request.gpu = find.gpu;
      request.stream = find.stream;
    }
    *many.add_finds() = find.operation.find();
    request.find_expectations.push_back(find.expectation);
    request.tensors.push_back(find.tensors.front());
    request.reply_bytes += find.reply_bytes;
  }
  for (Request& find : finds) find.gpu = request.gpu;
  return request;
}

// The answer that each of the `count` finds would have got by itself.
absl::StatusOr<std::vector<Answer>> Separate(Answer many, size_t count) {
  auto& replies = *many.outcome.mutable_find_many()->mutable_finds();
  if (std::cmp_not_equal(replies.size(), count)) {
    return absl::InternalError("the server's reply has another number of lookups");
  }
  std::vector<Answer> answers;
  auto tensor = many.tensors.begin();
  for (v1::FindResponse& reply : replies) {
    Answer& one = answers.emplace_back();
    one.outcome.mutable_find()->Swap(&reply);
    one.slots = TensorsOf(one.outcome);
    while (one.tensors.size() < one.slots.size()) one.tensors.push_back(std::move(*tensor++));
  }
  return answers;
}

absl::StatusOr<std::vector<Answer>> FindTogether(const Connection& connection,
                                                 std::vector<Request> finds) {
  HASHERY_ASSIGN_OR_RETURN(Request many, Merge(finds));
  if (FitsInOneMessage(connection, many)) {
    absl::StatusOr<Answer> together = Execute(connection, many);
    if (together.ok()) return Separate(*std::move(together), finds.size());
    // Only a find by itself shows which table's loss has been reported.
    if (!absl::IsDataLoss(together.status())) return together.status();
  }
  // Each table answers as of its own moment in any case.
  std::vector<Answer> answers;
  for (Request& find : finds) {
    HASHERY_ASSIGN_OR_RETURN(answers.emplace_back(), Execute(connection, find));
  }
  return answers;
}

// Each shard gets one request, with its parts of all the lookups.
absl::StatusOr<std::vector<Answer>> FindOnShards(const SharedServers& servers,
                                                 const std::vector<SharedSession>& tables,
                                                 std::vector<Request> finds) {
  // Only for the GPU that the results go to.
  HASHERY_RETURN_IF_ERROR(Merge(finds).status());
  std::vector<ShardedCall> splits;
  std::vector<std::vector<Request>> by_shard(servers->count());
  for (size_t i = 0; i < finds.size(); ++i) {
    HASHERY_ASSIGN_OR_RETURN(ShardedCall split,
                             WithContext(ShardedCall::Split(servers, tables[i], std::move(finds[i]),
                                                            PartMemory::kStaging),
                                         absl::StrCat("finds[", i, "]")));
    for (size_t part = 0; part < split.shards().size(); ++part) {
      by_shard[split.shards()[part]].push_back(split.Part(part));
    }
    splits.push_back(std::move(split));
  }
  const auto find = [&](int shard) -> absl::StatusOr<std::vector<Answer>> {
    if (by_shard[shard].empty()) return std::vector<Answer>();
    return FindTogether(servers->at(shard), std::move(by_shard[shard]));
  };
  auto found = AllOf(servers->AskEach(find));
  std::vector<Answer> answers;
  if (absl::IsAborted(found.status())) {
    // A table has been replaced, which each lookup by itself can follow.
    for (ShardedCall& split : splits) {
      HASHERY_ASSIGN_OR_RETURN(answers.emplace_back(), split.Run());
    }
    return answers;
  }

  HASHERY_RETURN_IF_ERROR(found.status());
  std::vector<size_t> taken(servers->count());
  for (ShardedCall& split : splits) {
    Answers parts;
    for (const int shard : split.shards())
      parts.push_back(std::move((*found)[shard][taken[shard]++]));
    HASHERY_ASSIGN_OR_RETURN(answers.emplace_back(), split.Conclude(std::move(parts)));
  }
  return answers;
}

absl::StatusOr<std::vector<FindReply>> FindAll(const SharedServers& servers,
                                               const std::vector<Lookup>& lookups) {
  std::vector<SharedSession> tables;
  std::vector<Request> finds;
  for (const Lookup& lookup : lookups) {
    HASHERY_ASSIGN_OR_RETURN(tables.emplace_back(), KnownTable(*servers, lookup));
    HASHERY_ASSIGN_OR_RETURN(finds.emplace_back(),
                             FindCall(*tables.back(), lookup.keys, lookup.options).request);
  }
  HASHERY_ASSIGN_OR_RETURN(std::vector<Answer> answers,
                           servers->is_sharded() ? FindOnShards(servers, tables, std::move(finds))
                                                 : FindTogether(servers->at(0), std::move(finds)));
  std::vector<FindReply> replies;
  for (Answer& answer : answers) {
    HASHERY_ASSIGN_OR_RETURN(replies.emplace_back(), answer.ReadWith(ReadFound));
  }
  return replies;
}

}  // namespace
}  // namespace internal

absl::StatusOr<std::vector<FindReply>> Client::FindMany(const std::vector<Lookup>& lookups) const {
  return internal::FindAll(servers_, lookups);
}

FutureOf<std::vector<FindReply>> Client::FindManyAsync(std::vector<Lookup> lookups) const {
  return RunOnWorker(*servers_, [servers = servers_, lookups = std::move(lookups)] {
    return internal::FindAll(servers, lookups);
  });
}

}  // namespace hashery

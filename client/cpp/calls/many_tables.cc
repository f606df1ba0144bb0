// The Client's calls on many tables. Each is a list of the requests that the handles would make,
// and a server gets its share of them all in one message.

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/calls/dispatch.h"
#include "client/cpp/calls/sessions.h"
#include "client/cpp/calls/splitting.h"
#include "client/cpp/shards/failures.h"
#include "client/cpp/shards/sharded_call.h"
#include "client/cpp/shards/sharded_tables.h"

namespace hashery {
namespace internal {
namespace {

using google::protobuf::Message;
using AnswerList = absl::StatusOr<std::vector<Answer>>;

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

// A call whose request is a list of others, its entries. Those of a declared WRITE always travel
// together, since a server applies all or none. Those of a READ go one by one where they must.
class ListCall {
 public:
  // `number` is the call's in Operation.
  ListCall(SharedServers servers, int number)
      : servers_(std::move(servers)), declared_(DeclarationOf(number)) {}

  // `origin` is what the entry's handle is connected to.
  absl::Status Add(const Servers& origin, SharedSession table, absl::StatusOr<Request> entry) {
    if (!origin.AreThoseOf(*servers_)) {
      entry = InvalidArgument("got a handle of another Client, expected this one's");
    }
    HASHERY_RETURN_IF_ERROR(WithContext(entry.status(), NameOf(entries_.size())));
    tables_.push_back(std::move(table));
    entries_.push_back(*std::move(entry));
    return absl::OkStatus();
  }

  // Gives the answer that each entry would have got by itself.
  AnswerList Run() {
    HASHERY_RETURN_IF_ERROR(ShareGpu());
    return servers_->is_sharded() ? RunOnShards() : RunOn(servers_->at(0), std::move(entries_));
  }

 private:
  bool is_atomic() const { return declared_.traits.effect() == v1::CallTraits::WRITE; }
  std::string NameOf(size_t entry) const {
    return absl::StrCat(declared_.entries->name(), "[", entry, "]");
  }

  // If any entry has a tensor on a GPU, all get their results there.
  absl::Status ShareGpu() {
    std::optional<Gpu> gpu;
    CUstream_st* stream = nullptr;
    for (const Request& entry : entries_) {
      if (!entry.gpu) continue;
      if (gpu && (entry.gpu->ordinal() != gpu->ordinal() || entry.stream != stream)) {
        return InvalidArgument(declared_.entries->name(),
                               ": got tensors on several GPUs or streams, expected one");
      }
      gpu = entry.gpu;
      stream = entry.stream;
    }
    for (Request& entry : entries_) entry.gpu = gpu;
    return absl::OkStatus();
  }

  Request Merge(std::span<const Request> entries) const {
    Request many;
    Message& list =
        *v1::Operation::GetReflection()->MutableMessage(&many.operation, declared_.request);
    for (const Request& entry : entries) {
      list.GetReflection()
          ->AddMessage(&list, declared_.entries)
          ->CopyFrom(RequestIn(entry.operation));
      if (entry.gpu) many.gpu = entry.gpu;
      many.entry_expectations.push_back(entry.expectation);
      many.tensors.insert(many.tensors.end(), entry.tensors.begin(), entry.tensors.end());
      many.reply_bytes += entry.reply_bytes;
    }
    return many;
  }

  AnswerList Separate(Answer many, int count) const {
    Message& list = ReplyIn(many.outcome);
    const google::protobuf::Reflection& reflection = *list.GetReflection();
    if (reflection.FieldSize(list, declared_.reply_entries) != count) {
      return absl::InternalError("the server's reply has another number of entries");
    }
    std::vector<Answer> answers(count);
    auto tensor = many.tensors.begin();
    for (int i = 0; i < count; ++i) {
      Answer& one = answers[i];
      Message* reply = v1::Outcome::GetReflection()->MutableMessage(
          &one.outcome, DeclarationOf(declared_.entry_number).reply);
      reply->GetReflection()->Swap(
          reply, reflection.MutableRepeatedMessage(&list, declared_.reply_entries, i));
      one.slots = TensorsOf(one.outcome);
      while (one.tensors.size() < one.slots.size()) one.tensors.push_back(std::move(*tensor++));
    }
    return answers;
  }

  AnswerList RunOn(const Connection& connection, std::vector<Request> entries) const {
    Request many = Merge(entries);
    if (is_atomic() || FitsInOneMessage(connection, many)) {
      absl::StatusOr<Answer> together = Execute(connection, many);
      if (together.ok()) return Separate(*std::move(together), static_cast<int>(entries.size()));
      if (!absl::IsDataLoss(together.status())) return together.status();
      // Only a request by itself shows which table's loss has been reported.
      if (is_atomic()) {
        for (const Request& entry : entries) {
          const auto session = GetSession(connection, entry.session(), entry.expectation);
          if (absl::IsDataLoss(session.status()) || IsUnanswered(session.status())) break;
        }
        return together.status();
      }
    }
    // Each table answers as of its own moment in any case.
    std::vector<Answer> answers;
    for (Request& entry : entries) {
      HASHERY_ASSIGN_OR_RETURN(answers.emplace_back(), Execute(connection, entry));
    }
    return answers;
  }

  // Each shard's parts of all the entries.
  std::vector<std::vector<Request>> PartsByShard() const {
    std::vector<std::vector<Request>> by_shard(servers_->count());
    for (const ShardedCall& split : splits_) {
      for (size_t part = 0; part < split.shards().size(); ++part) {
        by_shard[split.shards()[part]].push_back(split.Part(part));
      }
    }
    return by_shard;
  }

  // A shard that has no parts gives no answers.
  std::vector<AnswerList> Send() const {
    std::vector<std::vector<Request>> parts = PartsByShard();
    return servers_->AskEach([&](int shard) -> AnswerList {
      if (parts[shard].empty()) return std::vector<Answer>();
      return RunOn(servers_->at(shard), std::move(parts[shard]));
    });
  }

  // Goes again for as long as every shard refuses it because a table has been replaced.
  absl::StatusOr<std::vector<AnswerList>> SendWrite() {
    const std::vector<std::vector<Request>> parts = PartsByShard();
    for (int shard = 0; shard < servers_->count(); ++shard) {
      HASHERY_RETURN_IF_ERROR(
          servers_->Blame(shard, CheckSize(servers_->at(shard), Merge(parts[shard]))));
    }
    const auto was_aborted = [](const AnswerList& list) { return absl::IsAborted(list.status()); };
    std::vector<AnswerList> lists = Send();
    for (int starts = 1; starts < kMostFreshStarts && std::ranges::all_of(lists, was_aborted);
         ++starts) {
      bool has_moved = false;
      for (ShardedCall& split : splits_) {
        HASHERY_ASSIGN_OR_RETURN(const bool has_successor, split.AimAtSuccessor());
        has_moved = has_moved || has_successor;
      }
      if (!has_moved) break;
      lists = Send();
    }
    return lists;
  }

  AnswerList RunOnShards() {
    for (size_t i = 0; i < entries_.size(); ++i) {
      HASHERY_ASSIGN_OR_RETURN(
          ShardedCall split,
          WithContext(ShardedCall::Split(servers_, tables_[i], std::move(entries_[i]),
                                         PartMemory::kStaging),
                      NameOf(i)));
      splits_.push_back(std::move(split));
    }
    HASHERY_ASSIGN_OR_RETURN(std::vector<AnswerList> lists, is_atomic() ? SendWrite() : Send());
    std::vector<PartStatus> outcomes;
    for (int shard = 0; shard < servers_->count(); ++shard) {
      outcomes.push_back({shard, lists[shard].status()});
    }
    auto by_shard = AllOf(std::move(lists));
    std::vector<Answer> answers;
    if (absl::IsAborted(by_shard.status()) && !is_atomic()) {
      // A table has been replaced, which each entry by itself can follow.
      for (ShardedCall& split : splits_) {
        HASHERY_ASSIGN_OR_RETURN(answers.emplace_back(), split.Run());
      }
      return answers;
    }
    if (!by_shard.ok()) {
      return is_atomic() ? WithShardOutcomes(by_shard.status(), outcomes) : by_shard.status();
    }

    std::vector<size_t> taken(servers_->count());
    for (ShardedCall& split : splits_) {
      Answers parts;
      for (const int shard : split.shards()) {
        parts.push_back(std::move((*by_shard)[shard][taken[shard]++]));
      }
      HASHERY_ASSIGN_OR_RETURN(answers.emplace_back(), split.Conclude(std::move(parts)));
    }
    return answers;
  }

  const SharedServers servers_;
  const Declaration& declared_;
  std::vector<SharedSession> tables_;
  std::vector<Request> entries_;
  std::vector<ShardedCall> splits_;  // With shards, one for each entry.
};

template <typename Reply>
absl::StatusOr<std::vector<Reply>> RunAndRead(ListCall& call,
                                              absl::StatusOr<Reply> (*read)(Answer&)) {
  HASHERY_ASSIGN_OR_RETURN(std::vector<Answer> answers, call.Run());
  std::vector<Reply> replies;
  for (Answer& answer : answers) {
    HASHERY_ASSIGN_OR_RETURN(replies.emplace_back(), answer.ReadWith(read));
  }
  return replies;
}

}  // namespace
}  // namespace internal

absl::StatusOr<std::vector<FindReply>> Client::FindMany(const std::vector<Lookup>& lookups) const {
  internal::ListCall call(servers_, v1::Operation::kFindMany);
  for (const Lookup& lookup : lookups) {
    HASHERY_ASSIGN_OR_RETURN(const auto table, internal::KnownTable(*servers_, lookup));
    HASHERY_RETURN_IF_ERROR(call.Add(
        *servers_, table, internal::FindCall(*table, lookup.keys, lookup.options).request));
  }
  return RunAndRead(call, internal::ReadFound);
}

absl::StatusOr<std::vector<PoolReply>> Client::PoolMany(
    const std::vector<PoolLookup>& lookups) const {
  internal::ListCall call(servers_, v1::Operation::kPoolMany);
  for (const auto& [table, keys, bags, options] : lookups) {
    HASHERY_RETURN_IF_ERROR(
        call.Add(*table.servers_, table.opened_,
                 internal::PoolCall(*table.opened_, keys, bags, options).request));
  }
  return RunAndRead(call, internal::ReadPooled);
}

absl::StatusOr<std::vector<UpdateReply>> Client::UpdateMany(
    const std::vector<TableUpdate>& updates) const {
  internal::ListCall call(servers_, v1::Operation::kUpdateMany);
  for (const auto& [table, keys, gradients, rule, bags, options] : updates) {
    HASHERY_RETURN_IF_ERROR(call.Add(
        *table.servers_, table.opened_,
        internal::UpdateCall(*table.opened_, keys, gradients, rule, bags, options).request));
  }
  return RunAndRead(call, internal::ReadUpdated);
}

FutureOf<std::vector<FindReply>> Client::FindManyAsync(std::vector<Lookup> lookups) const {
  return RunOnWorker(*servers_, [client = *this, lookups = std::move(lookups)] {
    return client.FindMany(lookups);
  });
}

FutureOf<std::vector<PoolReply>> Client::PoolManyAsync(std::vector<PoolLookup> lookups) const {
  return RunOnWorker(*servers_, [client = *this, lookups = std::move(lookups)] {
    return client.PoolMany(lookups);
  });
}

FutureOf<std::vector<UpdateReply>> Client::UpdateManyAsync(std::vector<TableUpdate> updates) const {
  return RunOnWorker(*servers_, [client = *this, updates = std::move(updates)] {
    return client.UpdateMany(updates);
  });
}

}  // namespace hashery

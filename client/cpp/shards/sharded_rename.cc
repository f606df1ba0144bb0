// RenameShards.

#include <optional>
#include <utility>
#include <vector>

#include "client/cpp/calls/sessions.h"
#include "client/cpp/shards/failures.h"
#include "client/cpp/shards/sharded_tables.h"
#include "client/cpp/shards/survey.h"

namespace hashery::internal {
namespace {

class ShardedRename {
 public:
  ShardedRename(const Servers& servers, Survey source, Survey target, const RenameOptions& options,
                const OpenedSession* handle)
      : servers_(servers),
        source_(std::move(source)),
        target_(std::move(target)),
        options_(options),
        handle_(handle) {}

  absl::Status Run() const {
    HASHERY_RETURN_IF_ERROR(Check());
    HASHERY_RETURN_IF_ERROR(SaveAhead());
    std::vector<int> others = source_.present();
    std::vector<PartStatus> parts;
    if (others.front() == 0) {
      others.erase(others.begin());
      parts.push_back({0, servers_.Blame(0, RenameSession(servers_.at(0), source_.name(),
                                                          target_.name(), options_, Source(0)))});
      if (!parts.front().status.ok()) others.clear();
    }
    const std::vector<PartStatus> later = servers_.AtOnce(others.size(), [&](int i) {
      return PartStatus{others[i], servers_.Blame(others[i], FollowFirst(others[i]))};
    });
    parts.insert(parts.end(), later.begin(), later.end());
    return OutcomeOfAll(parts);
  }

 private:
  absl::Status Check() const {
    HASHERY_RETURN_IF_ERROR(source_.CheckOneTable());
    for (const int shard : source_.missing()) {
      const std::optional<SessionInfo>& renamed = target_.at(shard);
      if (!renamed || renamed->table.shard.table_id != source_.table_id()) {
        return source_.Missing(shard);
      }
    }
    const Survey replaced = target_.Only(source_.present());
    if (replaced.present().empty()) return absl::OkStatus();
    if (!options_.replace) return replaced.NameIsTaken();
    // Another rename may be half-way, so the tables need only be those of one list of servers.
    return replaced.has_one_list() ? replaced.CheckPlaces() : replaced.CheckOneTable();
  }

  // A server saves such a table before it lets it replace another. If each did so only at its turn,
  // readers would find the shards mixed for as long as a save takes, and for good if one failed.
  absl::Status SaveAhead() const {
    const std::vector<int> shards = source_.present();
    // A forked child has no gRPC to ask with.
    if (source_.at(shards.front())->table.durability != Durability::kSnapshot ||
        target_.present().empty() || !servers_.at(0).transport().grpc().ok()) {
      return absl::OkStatus();
    }
    const auto save = [&](int i) {
      const int shard = shards[i];
      return servers_.Blame(shard,
                            SnapshotSession(servers_.at(shard), source_.name(), Source(shard)));
    };
    return AllOf(servers_.AtOnce(shards.size(), save)).status();
  }

  // Renames a shard if shard 0 is still ours, and otherwise deletes it, as the winner would have.
  // Who has the new name is read before shard 0 is, and only that session is replaced, so a winner
  // that comes in between is never overwritten.
  absl::Status FollowFirst(int shard) const {
    const Connection& server = servers_.at(shard);
    const uint64_t our_first = (source_.at(0) ? source_ : target_).at(0)->id;
    std::optional<uint64_t> last_holder;
    for (absl::Status status;;) {
      const absl::StatusOr<SessionInfo> holder = GetSession(server, target_.name());
      if (!holder.ok() && !absl::IsNotFound(holder.status())) return holder.status();
      const uint64_t holder_id = holder.ok() ? holder->id : 0;
      // Another caller has finished this rename.
      if (holder_id == source_.at(shard)->id) return absl::OkStatus();
      if (last_holder == holder_id) return status;
      last_holder = holder_id;

      HASHERY_ASSIGN_OR_RETURN(const SessionInfo first,
                               servers_.Blame(0, GetSession(servers_.at(0), target_.name())));
      if (first.id != our_first) {
        status = DeleteSession(server, source_.name(), Source(shard));
        return absl::IsNotFound(status) ? absl::OkStatus() : status;
      }
      status = RenameSession(server, source_.name(), target_.name(), options_, Source(shard),
                             options_.replace ? last_holder : std::nullopt);
      if (!absl::IsAborted(status) && !absl::IsAlreadyExists(status) && !absl::IsNotFound(status)) {
        return status;
      }
    }
  }

  Expectation Source(int shard) const {
    Expectation source = ExpectationOf(handle_, shard);
    source.session_id = source_.at(shard)->id;
    // Without a handle too, a shard that a crash empties from here on is not published.
    if (handle_ == nullptr) {
      source.receipts =
          OpenedSession({*source_.at(shard)}, servers_.at(shard).options().on_data_loss)
              .expectation()
              .receipts;
    }
    return source;
  }

  const Servers& servers_;
  const Survey source_;
  const Survey target_;
  const RenameOptions options_;
  const OpenedSession* const handle_;
};

}  // namespace

absl::Status RenameShards(const Servers& servers, absl::string_view name,
                          absl::string_view new_name, const RenameOptions& options,
                          const OpenedSession* handle) {
  HASHERY_RETURN_IF_ERROR(ValidateName("new name", new_name));
  if (name == new_name) return OpenShards(servers, name, handle).status();
  HASHERY_ASSIGN_OR_RETURN(Survey source, Survey::Take(servers, name, handle));
  HASHERY_ASSIGN_OR_RETURN(Survey target, Survey::Take(servers, new_name));
  return ShardedRename(servers, std::move(source), std::move(target), options, handle).Run();
}

}  // namespace hashery::internal

#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/calls/servers.h"

namespace hashery::internal {

// What each server holds under one name. Most calls on a session do not tell the server which shard
// they are meant for, so this is how the client checks its list first.
class Survey {
 public:
  using Holdings = std::vector<std::optional<SessionInfo>>;

  // Fails unless every server answers, as `handle` expects if there is one.
  static absl::StatusOr<Survey> Take(const Servers& servers, absl::string_view name,
                                     const OpenedSession* handle = nullptr);
  // Also fails for a shard that is out of service.
  static absl::StatusOr<Survey> TakeInService(const Servers& servers, absl::string_view name,
                                              const OpenedSession* handle = nullptr);
  // Calls `describe` for all shards at once. kNotFound stands for one that is missing.
  static absl::StatusOr<Survey> Ask(
      const Servers& servers, absl::string_view name,
      absl::FunctionRef<absl::StatusOr<SessionInfo>(int shard)> describe);
  Survey(const Servers& servers, std::string name, Holdings holdings)
      : servers_(&servers), name_(std::move(name)), holdings_(std::move(holdings)) {}

  const std::string& name() const { return name_; }
  const std::optional<SessionInfo>& at(int shard) const { return holdings_[shard]; }
  // The shards that have the name, and those that do not.
  std::vector<int> present() const { return ShardsThatHaveIt(true); }
  std::vector<int> missing() const { return ShardsThatHaveIt(false); }
  // The descriptions of those that are present.
  std::vector<SessionInfo> sessions() const;
  // Also if a shard cannot say.
  bool has_been_written() const;
  // Or else the list has a stranger in it, and the table is in good health.
  bool has_lost_shard() const { return !missing().empty() && has_been_written(); }
  // Whether every shard is in its place, but they belong to different tables, as during a rename.
  bool is_mixture() const;
  // Whether no two shards were created on different lists of servers.
  bool has_one_list() const;
  // As if the other servers did not have the name.
  Survey Only(const std::vector<int>& shards) const;
  // Those of the table that most shards belong to, or 0 if none can be read.
  uint64_t table_id() const { return LeadingPlace().table_id; }
  uint64_t members() const { return LeadingPlace().members; }

  // Each server that has the name holds the shard that the list says.
  absl::Status CheckPlaces() const;
  // CheckPlaces, and they are all shards of one table. Some may be missing, but not all.
  absl::Status CheckOneTable() const;
  // CheckOneTable, and none is missing. A shard's problem or warning becomes the whole's.
  absl::StatusOr<SessionInfo> Whole() const;
  // Whole, with any fault as the `problem`. It fails only if no server has the name.
  absl::StatusOr<SessionInfo> Description() const;
  // The error for a shard that is missing while others are there.
  absl::Status Missing(int shard) const;
  // The same, where the list is known not to be that of the table's creation.
  absl::Status MissingOnStranger(int shard) const;
  // The error for a create or a rename that finds a shard present.
  absl::Status NameIsTaken() const;

 private:
  std::vector<int> ShardsThatHaveIt(bool has_it) const;
  // The shards whose definition can be read.
  std::vector<int> readable() const;
  Shard LeadingPlace() const;
  absl::Status Refusal(int shard, absl::string_view reason) const;

  const Servers* servers_;
  std::string name_;
  Holdings holdings_;
};

}  // namespace hashery::internal

#include "client/cpp/shards/survey.h"

#include <algorithm>
#include <map>
#include <set>

#include "client/cpp/calls/sessions.h"
#include "client/cpp/calls/totals.h"
#include "engine/core/internal/names.h"

namespace hashery::internal {

absl::StatusOr<Survey> Survey::Take(const Servers& servers, absl::string_view name,
                                    const OpenedSession* handle) {
  return Ask(servers, name, [&](int shard) {
    return GetSession(servers.at(shard), name, ExpectationOf(handle, shard));
  });
}

absl::StatusOr<Survey> Survey::TakeInService(const Servers& servers, absl::string_view name,
                                             const OpenedSession* handle) {
  return Ask(servers, name, [&](int shard) {
    return OpenSession(servers.at(shard), name, SessionKind::kTable, ExpectationOf(handle, shard));
  });
}

absl::StatusOr<Survey> Survey::Ask(
    const Servers& servers, absl::string_view name,
    absl::FunctionRef<absl::StatusOr<SessionInfo>(int shard)> describe) {
  HASHERY_RETURN_IF_ERROR(ValidateSessionName(name));
  const auto holding = [&](int shard) -> absl::StatusOr<std::optional<SessionInfo>> {
    absl::StatusOr<SessionInfo> session = describe(shard);
    if (absl::IsNotFound(session.status())) return std::nullopt;
    HASHERY_RETURN_IF_ERROR(session.status());
    return std::optional(*std::move(session));
  };
  HASHERY_ASSIGN_OR_RETURN(Holdings holdings, AllOf(servers.AskEach(holding)));
  return Survey(servers, std::string(name), std::move(holdings));
}

std::vector<SessionInfo> Survey::sessions() const {
  std::vector<SessionInfo> sessions;
  for (const int shard : present()) sessions.push_back(*at(shard));
  return sessions;
}

bool Survey::has_been_written() const {
  return std::ranges::any_of(holdings_, [](const std::optional<SessionInfo>& shard) {
    return shard && (shard->version > 0 || shard->end_row > 0 || shard->out_of_service);
  });
}

bool Survey::is_mixture() const {
  const uint64_t leading = table_id();
  return missing().empty() && CheckPlaces().ok() && std::ranges::any_of(readable(), [&](int shard) {
           return at(shard)->table.shard.table_id != leading;
         });
}

bool Survey::has_one_list() const {
  std::set<uint64_t> lists;
  for (const int shard : readable()) lists.insert(at(shard)->table.shard.members);
  lists.erase(0);  // Not recorded.
  return lists.size() <= 1;
}

Survey Survey::Only(const std::vector<int>& shards) const {
  Holdings kept(holdings_.size());
  for (const int shard : shards) kept[shard] = at(shard);
  return {*servers_, name_, std::move(kept)};
}

Shard Survey::LeadingPlace() const {
  std::map<uint64_t, int> votes;
  for (const int shard : readable()) ++votes[at(shard)->table.shard.table_id];
  Shard leading;
  int most = 0;
  for (const int shard : readable()) {
    const Shard& place = at(shard)->table.shard;
    if (votes[place.table_id] <= most) continue;
    most = votes[place.table_id];
    leading = place;
  }
  return leading;
}

absl::Status Survey::CheckPlaces() const {
  for (const int shard : readable()) {
    const Shard expected{shard, servers_->count()};
    const Shard& held = at(shard)->table.shard;
    if (held.HasPlaceOf(expected)) continue;
    const SessionKind kind = at(shard)->kind;
    const bool is_table = kind == SessionKind::kTable;
    return Refusal(shard, absl::StrCat("is ", is_table ? held.ToString() : std::string(Noun(kind)),
                                       ", expected ", expected.ToString(), "; connect to ",
                                       held.is_whole() ? "that server alone"
                                                       : "the servers that it was created on, in "
                                                         "the same order"));
  }
  return absl::OkStatus();
}

absl::Status Survey::CheckOneTable() const {
  if (present().empty()) {
    return absl::NotFoundError(absl::StrCat("there is no session ", Quoted(name_),
                                            " on any of the ", servers_->count(), " servers"));
  }
  HASHERY_RETURN_IF_ERROR(CheckPlaces());
  const int leader = LeadingPlace().index;
  for (const int shard : readable()) {
    const TableSpec& first = at(leader)->table;
    const TableSpec& held = at(shard)->table;
    if (held.shard.table_id != first.shard.table_id) {
      return Refusal(
          shard, absl::StrCat(
                     "belongs to another table than on ", servers_->NameOf(leader),
                     "; check the list of servers, run a rename that failed part-way again, or if "
                     "a shard was restored from before the last rename, restore a later backup"));
    }
    if (held.key != first.key) {
      return Refusal(shard, absl::StrCat("is ", held.SchemaToString(), ", which does not go with ",
                                         first.SchemaToString()));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<SessionInfo> Survey::Whole() const {
  HASHERY_RETURN_IF_ERROR(CheckOneTable());
  if (!missing().empty()) return Missing(missing().front());
  const std::vector<SessionInfo> shards = sessions();
  SessionInfo whole = TotalOf(shards);
  const auto first_of = [&](std::string SessionInfo::* text, bool only_out_of_service) {
    for (int shard = 0; shard < servers_->count(); ++shard) {
      const SessionInfo& own = shards[shard];
      if ((own.*text).empty() || (only_out_of_service && !own.out_of_service)) continue;
      return absl::StrCat(servers_->NameOf(shard), ": ", own.*text);
    }
    return std::string();
  };
  whole.problem = first_of(&SessionInfo::problem, whole.out_of_service);
  whole.warning = first_of(&SessionInfo::warning, /*only_out_of_service=*/false);
  for (const SessionInfo& shard : shards) {
    for (const ColumnSpec& column : shard.table.columns) {
      // The next update adds its state to the other shards.
      if (column.is_state || !whole.problem.empty() || whole.table.FindColumn(column.name).ok())
        continue;
      whole.problem = absl::StrCat("only some shards have the ", ColumnField(column.name),
                                   "; add it to the others, or drop it from all");
    }
  }
  return whole;
}

absl::StatusOr<SessionInfo> Survey::Description() const {
  absl::StatusOr<SessionInfo> whole = Whole();
  if (whole.ok() || present().empty()) return whole;
  SessionInfo broken = TotalOf(sessions());
  broken.out_of_service = true;
  broken.end_row = 0;  // The rows of shards that are out of place mean nothing.
  broken.problem = std::string(whole.status().message());
  return broken;
}

absl::Status Survey::Missing(int shard) const {
  return Refusal(
      shard,
      absl::StrCat(
          "is missing. Unless the list is wrong, or a rename has to be run again, ",
          has_been_written()
              ? "the shard is lost: restore its backup on that server, or delete the table on each "
                "server alone"
              : "the table is unfinished: create it with exist_ok to finish it, or delete it"));
}

absl::Status Survey::MissingOnStranger(int shard) const {
  return Refusal(
      shard,
      "is missing, and these are not the servers that the table was created on. Unless "
      "the list is wrong, the shard is lost: restore its backup on that server, or delete "
      "the table on each server alone");
}

absl::Status Survey::NameIsTaken() const {
  return servers_->Blame(present().front(), absl::AlreadyExistsError(absl::StrCat(
                                                "session ", Quoted(name_), " already exists")));
}

std::vector<int> Survey::ShardsThatHaveIt(bool has_it) const {
  std::vector<int> shards;
  for (int shard = 0; shard < servers_->count(); ++shard) {
    if (at(shard).has_value() == has_it) shards.push_back(shard);
  }
  return shards;
}

std::vector<int> Survey::readable() const {
  std::vector<int> shards = present();
  std::erase_if(shards, [&](int shard) { return at(shard)->kind == SessionKind::kUnknown; });
  return shards;
}

absl::Status Survey::Refusal(int shard, absl::string_view reason) const {
  return servers_->Blame(
      shard, absl::FailedPreconditionError(absl::StrCat(Quoted(name_), " there ", reason)));
}

}  // namespace hashery::internal

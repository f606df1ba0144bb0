#include "client/cpp/shards/sharded_tables.h"

#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <span>

#include "client/cpp/calls/sessions.h"
#include "client/cpp/calls/totals.h"
#include "client/cpp/shard_errors.h"
#include "client/cpp/shards/failures.h"
#include "client/cpp/shards/survey.h"
#include "client/formats/tables/shard_shares.h"
#include "engine/core/internal/identity.h"
#include "engine/core/internal/training.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

// Shard::members for this list: the start of the SHA-256 of its servers' ids, all little-endian.
absl::StatusOr<uint64_t> MembersOf(const Servers& servers) {
  static_assert(std::endian::native == std::endian::little);
  const auto id_of = [&](int shard) -> absl::StatusOr<uint64_t> {
    HASHERY_ASSIGN_OR_RETURN(const v1::ServerInfo info, servers.at(shard).GetServerInfo());
    // A group's id is that of its first primary, so a promotion changes nothing here.
    return info.replication().group_id() != 0 ? info.replication().group_id() : info.id();
  };
  HASHERY_ASSIGN_OR_RETURN(const std::vector<uint64_t> ids, AllOf(servers.AskEach(id_of)));
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(ids.data()), std::span(ids).size_bytes(),
         digest.data());
  uint64_t members = 0;
  std::memcpy(&members, digest.data(), sizeof(members));
  return members;
}

// What there is of a table that exist_ok may finish or open.
absl::StatusOr<Survey> SurveyBeforeCreating(const Servers& servers, absl::string_view name,
                                            const CreateOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(Survey survey, Survey::Take(servers, name));
  if (survey.present().empty()) return survey;
  if (!options.exist_ok) return survey.NameIsTaken();
  // Another creator may have finished the table, and written to it, between the servers' answers.
  if (survey.has_lost_shard()) {
    HASHERY_ASSIGN_OR_RETURN(survey, Survey::Take(servers, name));
    if (survey.present().empty()) return survey;
  }
  HASHERY_RETURN_IF_ERROR(survey.CheckOneTable());
  if (survey.has_lost_shard()) return survey.Missing(survey.missing().front());
  return survey;
}

// A shard like `model`, also if another caller made that one with other options than `wanted`.
TableSpec SiblingOf(const TableSpec& model, const TableSpec& wanted, int shard) {
  const TableSpec share =
      ShareOf(wanted, {shard, model.shard.count, model.shard.table_id, model.shard.members});
  const TableSpec models_share = ShareOf(wanted, model.shard);
  TableSpec sibling = model;
  sibling.shard = share.shard;
  sibling.capacity = share.capacity;
  for (const auto limit :
       {&TableSpec::max_rows, &TableSpec::memory_limit_bytes, &TableSpec::max_candidates}) {
    if (model.*limit == models_share.*limit) sibling.*limit = share.*limit;
  }
  return sibling;
}

// After a creation that failed part-way, removes the table unless another caller may be using it.
absl::Status UndoCreation(const Servers& servers, absl::string_view name, uint64_t table_id,
                          const CreateOptions& options, const absl::Status& failure) {
  if (!options.exist_ok && !IsUnanswered(failure)) {
    const absl::StatusOr<Survey> left = Survey::Take(servers, name);
    if (left.ok() && left->table_id() == table_id && !left->missing().empty() &&
        !left->has_been_written() && DeleteShards(servers, name).ok()) {
      return WithAdvice(failure, "the other shards were removed again");
    }
  }
  return WithAdvice(failure, "create the table with exist_ok to finish it, or delete it");
}

// If no shard is chosen, the first is asked, so that its refusal gives the reason.
absl::StatusOr<Answer> ChangeColumns(const Servers& servers, const Request& whole,
                                     const OpenedSession& handle, std::vector<SessionInfo> shards,
                                     std::vector<int> chosen) {
  if (chosen.empty()) chosen.push_back(0);
  const auto change = [&](int shard) -> absl::Status {
    Request part{.expectation = handle.expectation(shard), .operation = whole.operation};
    part.expectation.session_id = shards[shard].id;
    HASHERY_ASSIGN_OR_RETURN(Answer answer, servers.at(shard).Run(part));
    HASHERY_ASSIGN_OR_RETURN(shards[shard],
                             FromProto(static_cast<v1::Session&>(ReplyIn(answer.outcome))));
    return absl::OkStatus();
  };
  const absl::Status status = OutcomeOfAll(servers.AtOnce(chosen.size(), [&](int i) {
    return PartStatus{chosen[i], servers.Blame(chosen[i], change(chosen[i]))};
  }));
  if (!ShardsApplied(status).empty() && whole.operation.has_add_column()) {
    return WithAdvice(status, "to undo it, drop the column");
  }
  HASHERY_RETURN_IF_ERROR(status);
  Answer total;
  auto* reply =
      v1::Outcome::GetReflection()->MutableMessage(&total.outcome, whole.declared().reply);
  ToProto(TotalOf(shards), static_cast<v1::Session*>(reply));
  return total;
}

}  // namespace

absl::StatusOr<std::vector<SessionInfo>> CreateShards(const Servers& servers,
                                                      absl::string_view name, const TableSpec& spec,
                                                      const CreateOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(const Survey before, SurveyBeforeCreating(servers, name, options));
  HASHERY_ASSIGN_OR_RETURN(const uint64_t members, MembersOf(servers));
  // One shard goes first, so that racing creators all take the id and the options that it has.
  const int first = before.present().empty() ? 0 : before.present().front();
  const Shard place{first, servers.count(), RandomId(), members};
  HASHERY_ASSIGN_OR_RETURN(
      const SessionInfo leader,
      servers.Blame(first, CreateSession(servers.at(first), name, ShareOf(spec, place), options)));
  for (const int shard : before.missing()) {
    if (shard != first && leader.table.shard.members != members) {
      return before.MissingOnStranger(shard);
    }
  }
  const auto create = [&](int shard) -> absl::StatusOr<SessionInfo> {
    if (shard == first) return leader;
    TableSpec sibling = SiblingOf(leader.table, spec, shard);
    // The leader may have an added column that this shard has yet to get.
    if (before.at(shard)) sibling.columns = spec.columns;
    return CreateSession(servers.at(shard), name, sibling,
                         {.exist_ok = true, .required_options = options.required_options});
  };
  absl::StatusOr<std::vector<SessionInfo>> shards = AllOf(servers.AskEach(create));
  if (shards.ok()) {
    const Survey after(servers, leader.name, {shards->begin(), shards->end()});
    HASHERY_RETURN_IF_ERROR(after.Whole().status());
  }
  if (shards.ok() || before.missing().empty()) return shards;
  return UndoCreation(servers, name, leader.table.shard.table_id, options, shards.status());
}

absl::StatusOr<std::vector<SessionInfo>> OpenShards(const Servers& servers, absl::string_view name,
                                                    const OpenedSession* handle) {
  HASHERY_ASSIGN_OR_RETURN(const Survey survey, Survey::TakeInService(servers, name, handle));
  if (!survey.is_mixture()) {
    HASHERY_RETURN_IF_ERROR(survey.Whole().status());
    return survey.sessions();
  }
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Hold> holds, HoldOneTable(servers, name));
  std::vector<SessionInfo> shards;
  shards.reserve(holds.size());
  for (const Hold& hold : holds) shards.push_back(hold.session());
  return shards;
}

absl::StatusOr<SessionInfo> DescribeShards(const Servers& servers, absl::string_view name) {
  HASHERY_ASSIGN_OR_RETURN(const Survey survey, Survey::Take(servers, name));
  return survey.Description();
}

absl::StatusOr<std::vector<SessionInfo>> ListShards(const Servers& servers) {
  const auto list = [&](int shard) { return ListSessions(servers.at(shard)); };
  HASHERY_ASSIGN_OR_RETURN(auto lists, AllOf(servers.AskEach(list)));
  std::map<std::string, Survey::Holdings> by_name;
  for (int shard = 0; shard < servers.count(); ++shard) {
    for (SessionInfo& session : lists[shard]) {
      Survey::Holdings& holdings = by_name.try_emplace(session.name, servers.count()).first->second;
      holdings[shard] = std::move(session);
    }
  }
  std::vector<SessionInfo> sessions;
  for (auto& [name, holdings] : by_name) {
    HASHERY_ASSIGN_OR_RETURN(sessions.emplace_back(),
                             Survey(servers, name, std::move(holdings)).Description());
  }
  return sessions;
}

absl::StatusOr<Answer> RunOnEveryShard(const Servers& servers, const Request& whole,
                                       const OpenedSession* handle) {
  const bool is_write = whole.effect() == Effect::kWrite;
  // The request goes to the very sessions that were checked. A write does not wait out a rename.
  std::vector<SessionInfo> sessions;
  if (is_write) {
    HASHERY_ASSIGN_OR_RETURN(const Survey survey,
                             Survey::TakeInService(servers, whole.session(), handle));
    HASHERY_RETURN_IF_ERROR(survey.Whole().status());
    sessions = survey.sessions();
  } else if (whole.declared().name != nullptr) {
    HASHERY_ASSIGN_OR_RETURN(sessions, OpenShards(servers, whole.session(), handle));
  }
  std::vector<absl::StatusOr<Answer>> answers = servers.AskEach([&](int shard) {
    Request part{.expectation = ExpectationOf(handle, shard), .operation = whole.operation};
    if (!sessions.empty()) part.expectation.session_id = sessions[shard].id;
    part.AimAt({shard, servers.count()});
    return servers.at(shard).Run(part);
  });
  if (is_write) {
    std::vector<PartStatus> parts;
    for (int shard = 0; shard < servers.count(); ++shard) {
      parts.push_back({shard, answers[shard].status()});
    }
    HASHERY_RETURN_IF_ERROR(OutcomeOfAll(parts));
  }
  HASHERY_ASSIGN_OR_RETURN(std::vector<Answer> each, AllOf(std::move(answers)));
  TotalIntoFirst(each);
  return std::move(each.front());
}

absl::StatusOr<Answer> AddToShards(const Servers& servers, const Request& whole,
                                   const OpenedSession& handle) {
  HASHERY_ASSIGN_OR_RETURN(const ColumnSpec column,
                           FromProto(whole.operation.add_column().column()));
  HASHERY_ASSIGN_OR_RETURN(const auto shards, OpenShards(servers, whole.session(), &handle));
  std::vector<int> lacking;
  for (int shard = 0; shard < servers.count(); ++shard) {
    const TableSpec& table = shards[shard].table;
    const auto held = std::ranges::find(table.columns, column.name, &ColumnSpec::name);
    if (held == table.columns.end()) {
      lacking.push_back(shard);
    } else if (!AreDefinedAlike(*held, column)) {
      // A shard that has another column of that name is asked alone, and refuses.
      return ChangeColumns(servers, whole, handle, shards, {shard});
    }
  }
  return ChangeColumns(servers, whole, handle, shards, lacking);
}

absl::StatusOr<Answer> DropFromShards(const Servers& servers, const Request& whole,
                                      const OpenedSession& handle) {
  HASHERY_ASSIGN_OR_RETURN(const auto shards, OpenShards(servers, whole.session(), &handle));
  const std::string& column = whole.operation.drop_column().column();
  std::vector<int> having;
  for (int shard = 0; shard < servers.count(); ++shard) {
    if (shards[shard].table.FindColumn(column).ok()) having.push_back(shard);
  }
  return ChangeColumns(servers, whole, handle, shards, having);
}

absl::Status DeleteShards(const Servers& servers, absl::string_view name) {
  HASHERY_ASSIGN_OR_RETURN(const Survey survey, Survey::Take(servers, name));
  HASHERY_RETURN_IF_ERROR(survey.CheckOneTable());
  if (const std::vector<int> missing = survey.missing(); !missing.empty()) {
    // A table that has no record of its servers may go only while there is nothing to lose.
    if (survey.members() == 0 && survey.has_been_written()) return survey.Missing(missing.front());
    HASHERY_ASSIGN_OR_RETURN(const uint64_t members, MembersOf(servers));
    if (survey.members() != 0 && survey.members() != members) {
      return survey.MissingOnStranger(missing.front());
    }
  }
  const std::vector<int> shards = survey.present();
  return OutcomeOfAll(servers.AtOnce(shards.size(), [&](int i) {
    const int shard = shards[i];
    const absl::Status status =
        DeleteSession(servers.at(shard), name, {.session_id = survey.at(shard)->id});
    return PartStatus{shard,
                      servers.Blame(shard, absl::IsNotFound(status) ? absl::OkStatus() : status)};
  }));
}

absl::StatusOr<SessionInfo> SnapshotShards(const Servers& servers, absl::string_view name,
                                           const OpenedSession* handle) {
  HASHERY_RETURN_IF_ERROR(OpenShards(servers, name, handle).status());
  const auto snapshot = [&](int shard) {
    return SnapshotSession(servers.at(shard), name, ExpectationOf(handle, shard));
  };
  HASHERY_ASSIGN_OR_RETURN(const auto shards, AllOf(servers.AskEach(snapshot)));
  return TotalOf(shards);
}

}  // namespace hashery::internal

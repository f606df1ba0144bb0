#include "client/cpp/calls/dispatch.h"

#include "client/cpp/calls/sessions.h"
#include "client/cpp/calls/splitting.h"
#include "client/cpp/shards/sharded_call.h"
#include "client/cpp/shards/sharded_tables.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

// A server that is down is waited for only if all are.
absl::StatusOr<Answer> RunOnAnyServer(const Servers& servers, Request& request) {
  const int turn = servers.TakeTurn();
  for (int tries = 0; tries < servers.count(); ++tries) {
    const int shard = (turn + tries) % servers.count();
    absl::StatusOr<Answer> answer = Execute(*servers.at(shard).WithoutRetries(), request);
    if (!absl::IsUnavailable(answer.status())) return servers.Blame(shard, std::move(answer));
  }
  return servers.Blame(turn, Execute(servers.at(turn), request));
}

}  // namespace

absl::StatusOr<Answer> Dispatch(const SharedServers& servers, const SharedSession& session,
                                Request& request) {
  if (!servers->is_sharded()) return Execute(servers->at(0), request);
  switch (request.declared().traits.route()) {
    case v1::CallTraits::BY_KEY:
    case v1::CallTraits::BY_ROW: {
      HASHERY_ASSIGN_OR_RETURN(
          ShardedCall split,
          ShardedCall::Split(servers, session, std::move(request), PartMemory::kStaging));
      return split.Run();
    }
    case v1::CallTraits::EVERY_SHARD:
      return RunOnEveryShard(*servers, request, session.get());
    case v1::CallTraits::ANY_SERVER:
      return RunOnAnyServer(*servers, request);
    case v1::CallTraits::REFUSED:
      return GridsAreNotSharded(*servers);
    default:
      if (request.operation.has_add_column()) return AddToShards(*servers, request, *session);
      if (request.operation.has_drop_column()) return DropFromShards(*servers, request, *session);
      return absl::InternalError(
          absl::StrCat(request.declared().request->name(), " needs its own code for shards"));
  }
}

absl::StatusOr<v1::Outcome> Administer(const SharedServers& servers, const SharedSession& session,
                                       v1::Operation operation) {
  Request request{.expectation = session->expectation(), .operation = std::move(operation)};
  const Declaration& declared = request.declared();
  google::protobuf::Message& message = RequestIn(request.operation);
  message.GetReflection()->SetString(&message, declared.name, session->name());
  HASHERY_ASSIGN_OR_RETURN(Answer answer, Dispatch(servers, session, request));
  if (declared.traits.effect() != v1::CallTraits::READ &&
      declared.reply->message_type() == v1::Session::descriptor()) {
    HASHERY_ASSIGN_OR_RETURN(SessionInfo changed,
                             FromProto(static_cast<const v1::Session&>(ReplyIn(answer.outcome))));
    session->Redescribe(std::move(changed));
  }
  return std::move(answer.outcome);
}

absl::Status AfterRefusal(const Servers& servers, const OpenedSession* handle,
                          const absl::Status& refusal) {
  if (handle == nullptr || handle->is_pinned() || !IsAboutColumn(refusal)) return refusal;
  // Without the handle's receipts, so that a loss is left for its next call to report.
  const auto shards = OpenTableOn(servers, handle->name());
  if (!shards.ok() || !handle->LearnColumns(*shards)) return refusal;
  return WithAdvice(refusal, "the table's columns had changed, and this handle has the new ones");
}

absl::Status GridsAreNotSharded(const Servers& servers) {
  return absl::FailedPreconditionError(
      absl::StrCat("occupancy maps and grids are not sharded, and this client has ",
                   servers.count(), " servers; connect to one"));
}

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

}  // namespace hashery::internal

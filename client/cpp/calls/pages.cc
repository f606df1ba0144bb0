#include "client/cpp/calls/pages.h"

#include <memory>

#include "client/cpp/calls/dispatch.h"
#include "engine/core/internal/names.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

absl::StatusOr<v1::SameHostReply> AskForDescriptor(SameHostLine& line,
                                                   const v1::SameHostRequest& request,
                                                   const Deadline& deadline) {
  v1::SameHostReply reply;
  HASHERY_RETURN_IF_ERROR(line.Exchange(request, reply, deadline));
  HASHERY_RETURN_IF_ERROR(StatusOf(reply.outcome()));
  if (line.passed() < 0) return ResourceExhausted("the process has too many open files");
  return reply;
}

absl::Status FetchFrom(SameHostLine& line, v1::SameHostRequest request, PageReceiver& receiver,
                       const Deadline& deadline) {
  HASHERY_ASSIGN_OR_RETURN(const v1::SameHostReply first,
                           AskForDescriptor(line, request, deadline));
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo table, FromProto(first.map().session()));
  HASHERY_RETURN_IF_ERROR(receiver.Begin(table, first.map().layout(), line.passed()));
  request.mutable_next_piece();
  for (int64_t piece = 0; piece < first.map().pieces(); ++piece) {
    HASHERY_RETURN_IF_ERROR(AskForDescriptor(line, request, deadline).status());
    HASHERY_RETURN_IF_ERROR(receiver.AddPiece(line.passed()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status FetchPages(const Servers& servers, const OpenedSession& table,
                        PageReceiver& receiver) {
  if (servers.is_sharded()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the table ", Quoted(table.name()), " is sharded, and cannot be mapped; publish it to a ",
        "server on this host, and map that copy"));
  }
  // This reports a loss of the handle's writes. Its receipt holds back a follower that is behind.
  HASHERY_ASSIGN_OR_RETURN(const auto seen, OpenTableOn(servers, table.name(), &table));
  v1::SameHostRequest request;
  request.mutable_map()->set_name(table.name());
  request.mutable_map()->mutable_expect()->add_receipts(seen.front().receipt);
  if (table.is_pinned()) request.mutable_map()->mutable_expect()->set_session_id(seen.front().id);

  const Connection& server = servers.at(0);
  return server.retrier().Run(Effect::kRepeatable, [&](Timeout timeout) -> absl::Status {
    const Deadline deadline(timeout);
    Group* const group = server.group();
    Roster::Order members = {0};
    if (group != nullptr) {
      HASHERY_ASSIGN_OR_RETURN(members, group->roster().Candidates(/*for_primary=*/false));
    }
    absl::Status refusal;
    for (const int member : members) {
      const absl::StatusOr<std::unique_ptr<SameHostLine>> line =
          (group == nullptr ? server.transport() : group->roster().at(member)).OpenLine(deadline);
      if (line.ok()) return FetchFrom(**line, request, receiver, deadline);
      refusal.Update(line.status());
    }
    return WithContext(refusal, "only a server on this host can be mapped");
  });
}

}  // namespace hashery::internal

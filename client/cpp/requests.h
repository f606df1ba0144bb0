#pragma once

#include <memory>
#include <optional>
#include <string>

#include "client/cpp/connection.h"

// The steps that calls on every kind of session share.

namespace hashery::internal {

// Names are checked on this side too, since Protocol Buffers cannot carry text that is not UTF-8.
template <typename Request>
absl::StatusOr<Request> RequestFor(absl::string_view name) {
  HASHERY_RETURN_IF_ERROR(ValidateName("session name", name));
  Request request;
  request.set_name(std::string(name));
  return request;
}

// Checks that a session is in service and of this kind.
inline absl::Status CheckServes(const SessionInfo& session, SessionKind kind) {
  if (session.problem.empty() && session.kind == kind) return absl::OkStatus();
  const auto noun = [](SessionKind of) {
    if (of == SessionKind::kUnknown) return "of a kind that this client does not know";
    return of == SessionKind::kTable ? "a table" : "a grid";
  };
  return absl::FailedPreconditionError(
      absl::StrCat("session ", Quoted(session.name), " is ",
                   session.problem.empty() ? absl::StrCat(noun(session.kind), ", not ", noun(kind))
                                           : absl::StrCat("out of service: ", session.problem)));
}

// With `kind`, the session must also pass CheckServes.
inline absl::StatusOr<SessionInfo> GetSession(const Connection& connection, absl::string_view name,
                                              std::optional<SessionKind> kind = std::nullopt) {
  HASHERY_ASSIGN_OR_RETURN(const auto request, RequestFor<v1::GetSessionRequest>(name));
  HASHERY_ASSIGN_OR_RETURN(const v1::Session session, connection.Call(request));
  HASHERY_ASSIGN_OR_RETURN(SessionInfo info, FromProto(session));
  if (kind) HASHERY_RETURN_IF_ERROR(CheckServes(info, *kind));
  return info;
}

// What a PageReader reads from. `take` makes a page of a message.
template <typename Message, typename Page>
auto Pages(std::unique_ptr<Download<Message>> replies, absl::StatusOr<Page> (*take)(Message&)) {
  return [stream = std::shared_ptr(std::move(replies)),
          take]() -> absl::StatusOr<std::optional<Page>> {
    Message message;
    HASHERY_ASSIGN_OR_RETURN(const bool more, stream->Next(message));
    std::optional<Page> page;
    if (more) {
      HASHERY_ASSIGN_OR_RETURN(page, take(message));
    }
    return page;
  };
}

}  // namespace hashery::internal

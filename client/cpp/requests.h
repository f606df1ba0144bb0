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

inline absl::StatusOr<SessionInfo> GetSession(const Connection& connection,
                                              absl::string_view name) {
  HASHERY_ASSIGN_OR_RETURN(const auto request, RequestFor<v1::GetSessionRequest>(name));
  HASHERY_ASSIGN_OR_RETURN(const v1::Session session, connection.Call(request));
  return FromProto(session);
}

inline absl::Status ReadNothing(const Connection& connection, const std::string& name,
                                SessionKind kind) {
  if (kind == SessionKind::kTable) {
    HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::ReadRowsRequest>(name));
    ToProto(TensorView{{DType::kInt64, {0}}}, request.mutable_rows());
    return connection.Call(request).status();
  }
  HASHERY_ASSIGN_OR_RETURN(auto request, RequestFor<v1::FindVoxelsRequest>(name));
  ToProto(TensorView{{DType::kInt32, {0, 3}}}, request.mutable_cells());
  return connection.Call(request).status();
}

// Passes on a session that is in service and of this kind.
inline absl::StatusOr<SessionInfo> UsableAs(SessionKind kind, const Connection& connection,
                                            absl::StatusOr<SessionInfo> session) {
  if (session.ok() && !session->problem.empty()) {
    // Only a call for data has the problem's status code. It also waits out a reload.
    HASHERY_RETURN_IF_ERROR(ReadNothing(connection, session->name, kind));
    session = GetSession(connection, session->name);
  }
  if (!session.ok() || session->kind == kind) return session;
  const auto noun = [](SessionKind of) {
    if (of == SessionKind::kUnknown) return "of a kind that needs a newer client";
    return of == SessionKind::kTable ? "a table" : "a grid";
  };
  return absl::FailedPreconditionError(absl::StrCat("session ", Quoted(session->name), " is ",
                                                    noun(session->kind), ", not ", noun(kind)));
}

inline absl::StatusOr<SessionInfo> GetSession(const Connection& connection, absl::string_view name,
                                              SessionKind kind) {
  return UsableAs(kind, connection, GetSession(connection, name));
}

// What a PageReader reads from. `take` makes a page of a message.
template <typename Request, typename Message, typename Page>
auto Pages(std::shared_ptr<const Connection> connection, Request request,
           absl::StatusOr<Page> (*take)(Message&)) {
  auto stream = std::make_shared<Connection::Stream<Request, Message>>(std::move(connection),
                                                                       std::move(request));
  return [stream = std::move(stream), take]() -> absl::StatusOr<std::optional<Page>> {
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

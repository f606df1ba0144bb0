#pragma once

#include <string>

#include "client/cpp/data_calls.h"
#include "engine/core/names.h"
#include "proto/convert.h"

// The steps that calls on every kind of session share.

namespace hashery::internal {

// Names are checked on this side too, since Protocol Buffers cannot carry text that is not UTF-8.
template <typename Message>
absl::Status SetName(absl::string_view name, Message* message) {
  HASHERY_RETURN_IF_ERROR(ValidateName("session name", name));
  message->set_name(std::string(name));
  return absl::OkStatus();
}

inline absl::StatusOr<SessionInfo> GetSession(const Connection& connection,
                                              absl::string_view name) {
  Request request;
  HASHERY_RETURN_IF_ERROR(SetName(name, request.operation.mutable_get_session()));
  HASHERY_ASSIGN_OR_RETURN(const Answer answer, connection.Run(request));
  return FromProto(answer.outcome.get_session());
}

inline absl::Status ReadNothing(const Connection& connection, const SessionInfo& session,
                                SessionKind kind) {
  if (kind == SessionKind::kTable) {
    return RunNow(connection, ReadRowsCall(session, TensorView{{DType::kInt64, {0}}}, {})).status();
  }
  return RunNow(connection, FindCellsCall(session, TensorView{{DType::kInt32, {0, 3}}}, {}))
      .status();
}

// Passes on a session that is in service and of this kind.
inline absl::StatusOr<SessionInfo> UsableAs(SessionKind kind, const Connection& connection,
                                            absl::StatusOr<SessionInfo> session) {
  if (session.ok() && !session->problem.empty()) {
    // Only a call for data has the problem's status code. It also waits out a reload.
    HASHERY_RETURN_IF_ERROR(ReadNothing(connection, *session, kind));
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

}  // namespace hashery::internal

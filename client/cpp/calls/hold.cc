#include "client/cpp/calls/hold.h"

#include "client/cpp/calls/sessions.h"
#include "proto/convert.h"

namespace hashery::internal {

absl::StatusOr<Hold> Hold::Take(const Connection& connection, absl::string_view name) {
  v1::HoldRequest request;
  HASHERY_RETURN_IF_ERROR(SetName(name, &request));
  if (const auto channels = connection.transport().grpc(); channels.ok()) {
    auto stream = std::make_shared<Stream>(
        connection.shared_from_this(),
        [grpc = *channels, request](Timeout timeout) { return grpc->Hold(request, timeout); });
    v1::Session message;
    const absl::StatusOr<bool> is_held = stream->Next(message);
    if (is_held.value_or(false)) {
      HASHERY_ASSIGN_OR_RETURN(SessionInfo session, FromProto(message));
      return Hold(std::move(session), std::move(stream));
    }
    if (IsUnanswered(is_held.status())) return is_held.status();
  }
  HASHERY_ASSIGN_OR_RETURN(SessionInfo session, GetSession(connection, name));
  return Hold(std::move(session), nullptr);
}

}  // namespace hashery::internal

#include "client/cpp/connection.h"

#include <algorithm>

#include "client/cpp/address.h"
#include "engine/core/byte_size.h"

namespace hashery::internal {
namespace {

absl::Status TooLarge(int64_t bytes, absl::string_view whose, int64_t limit) {
  return ResourceExhausted("the request holds ", FormatByteSize(bytes), ", more than ", whose,
                           " limit of ", FormatByteSize(limit), "; send it in parts");
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Connection>> Connection::Open(absl::string_view address,
                                                                   const ConnectOptions& options) {
  HASHERY_RETURN_IF_ERROR(ValidateAddress(address));
  std::shared_ptr<const Connection> connection;
  absl::Status status = absl::UnavailableError("");
  // gRPC 1.51 reads errno late after connect(). Abseil's one-time start-up can overwrite it
  // meanwhile, and a good connection is then dropped with "No such file or directory".
  for (int tries = 0; tries < 2 && absl::IsUnavailable(status); ++tries) {
    connection.reset(new Connection(address, options));
    status = connection->LearnLimit(options.connect_timeout);
  }
  if (absl::IsDeadlineExceeded(status)) {
    return absl::UnavailableError(absl::StrCat("no reply from ", Quoted(address), " within ",
                                               options.connect_timeout.count(), " ms"));
  }
  if (absl::IsUnimplemented(status)) {
    return absl::UnavailableError(
        absl::StrCat("the server at ", Quoted(address), " is not Hashery"));
  }
  // A server that listens and is still recovering is worth waiting for.
  if (absl::IsUnavailable(status) && connection->transport_->AwaitConnection({})) {
    HASHERY_RETURN_IF_ERROR(connection->AwaitServer());
  } else {
    HASHERY_RETURN_IF_ERROR(connection->retrier_.Explain(Effect::kRepeatable, status));
  }
  return connection;
}

Connection::Connection(absl::string_view address, const ConnectOptions& options)
    : transport_(NewGrpcTransport(address)),
      retrier_(std::string(address), options, [this](std::chrono::milliseconds patience) {
        transport_->AwaitConnection(patience);
      }) {}

absl::Status Connection::CheckRequestSize(int64_t bytes) const {
  if (bytes <= server_limit_) return absl::OkStatus();
  if (bytes > kLargestMessageBytes) return TooLargeToEncode(bytes);
  // The server may have been restarted with a higher limit.
  HASHERY_RETURN_IF_ERROR(AwaitServer());
  if (bytes <= server_limit_) return absl::OkStatus();
  return TooLarge(bytes, "the server's --max-message-size", server_limit_);
}

absl::StatusOr<v1::Session> Connection::Restore(
    absl::FunctionRef<absl::Status(Upload&, int64_t piece_bytes)> send) const {
  constexpr int64_t kPieceBytes = int64_t{1} << 20;
  HASHERY_RETURN_IF_ERROR(AwaitServer());
  const std::unique_ptr<Upload> upload = transport_->StartRestore(retrier_.timeout());
  HASHERY_RETURN_IF_ERROR(send(*upload, std::min(kPieceBytes, server_limit_ / 2)));
  absl::StatusOr<v1::Session> session = upload->Finish();
  HASHERY_RETURN_IF_ERROR(retrier_.Explain(Effect::kWrite, session.status()));
  return session;
}

absl::Status Connection::RunOnce(Retrier::Attempt attempt) const {
  return retrier_.RunOnce([this](Timeout timeout) { return LearnLimit(timeout); }, attempt);
}

absl::Status Connection::TooLargeToEncode(int64_t bytes) {
  return TooLarge(bytes, "gRPC's", kLargestMessageBytes);
}

absl::Status Connection::LearnLimit(Timeout timeout) const {
  HASHERY_ASSIGN_OR_RETURN(const v1::ServerInfo info,
                           transport_->Send(v1::GetServerInfoRequest(), timeout));
  server_limit_ = info.max_message_bytes();
  return absl::OkStatus();
}

absl::Status Connection::AwaitServer() const {
  return retrier_.Run(Effect::kRepeatable, [this](Timeout timeout) { return LearnLimit(timeout); });
}

}  // namespace hashery::internal

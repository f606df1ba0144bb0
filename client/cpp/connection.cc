#include "client/cpp/connection.h"

#include <algorithm>
#include <vector>

#include "client/cpp/address.h"
#include "engine/core/names.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

absl::Status ValidateOptions(const ConnectOptions& options) {
  constexpr int kMostChannels = 64;
  if (options.channels < 1 || options.channels > kMostChannels) {
    return InvalidArgument("channels: got ", options.channels, ", expected 1 to ", kMostChannels);
  }
  if (options.max_idle_bytes < 0) {
    return InvalidArgument("max_idle_bytes: got ", options.max_idle_bytes, ", expected 0 or more");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Connection>> Connection::Open(absl::string_view address,
                                                                   const ConnectOptions& options) {
  HASHERY_RETURN_IF_ERROR(ValidateAddress(address));
  HASHERY_RETURN_IF_ERROR(ValidateOptions(options));
  std::shared_ptr<const Connection> connection;
  absl::Status status = absl::UnavailableError("");
  // gRPC 1.51 reads errno late after connect(). Abseil's one-time start-up can overwrite it
  // meanwhile, and a good connection is then dropped with "No such file or directory".
  for (int tries = 0; tries < 2 && absl::IsUnavailable(status); ++tries) {
    connection.reset(new Connection(address, options));
    status = connection->Probe(options.connect_timeout);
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
  if (absl::IsUnavailable(status) && connection->transport_.AwaitConnection({})) {
    HASHERY_RETURN_IF_ERROR(connection->GetServerInfo().status());
  } else {
    HASHERY_RETURN_IF_ERROR(connection->retrier_.Explain(Effect::kRepeatable, status));
  }
  return connection;
}

Connection::Connection(absl::string_view address, const ConnectOptions& options)
    : options_(options),
      transport_(std::string(address), options),
      retrier_(std::string(address), options, [this](std::chrono::milliseconds patience) {
        transport_.AwaitConnection(patience);
      }) {}

absl::StatusOr<Answer> Connection::Run(Request& request) const {
  const RequestId id = GiveId(request);
  absl::StatusOr<Answer> answer;
  int attempts = 0;
  retrier_
      .Repeat([&](Timeout timeout) {
        ++attempts;
        answer = transport_.Call(request, timeout);
        return answer.status();
      })
      .IgnoreError();
  if (id.is_set()) ids_.Release(id);
  return Deliver(request, std::move(answer), attempts > 1);
}

void Connection::RunInOrder(std::span<Request> requests, bool is_chain,
                            absl::FunctionRef<void(absl::StatusOr<Answer>)> take) const {
  std::vector<RequestId> ids;
  ids.reserve(requests.size());
  for (Request& request : requests) ids.push_back(GiveId(request));

  bool is_repeat = false;
  // Answers the first request, and says whether any are left.
  const auto settle = [&](absl::StatusOr<Answer> answer) {
    answer = Deliver(requests.front(), std::move(answer), is_repeat);
    requests = is_chain && !answer.ok() ? requests.last(0) : requests.subspan(1);
    take(std::move(answer));
    return !requests.empty();
  };
  const auto attempt = [&](Timeout timeout) {
    const size_t before = requests.size();
    for (size_t i = 0; i < before; ++i) requests[i].operation.set_after_success(is_chain && i > 0);
    // These can be sent again, in order, only if nothing after them has run.
    std::vector<absl::Status> unavailable;
    absl::Status status =
        transport_.CallInOrder(requests, timeout, [&](absl::StatusOr<Answer> answer) {
          if (absl::IsUnavailable(answer.status())) {
            unavailable.push_back(answer.status());
            return !is_chain;
          }
          for (const absl::Status& earlier : std::exchange(unavailable, {})) settle(earlier);
          // A stream that has given its last answer ends by itself.
          const bool is_last = requests.size() == 1;
          return settle(std::move(answer)) || is_last;
        });
    if (status.ok() && !unavailable.empty()) status = unavailable.front();
    if (!absl::IsUnavailable(status)) return status;
    is_repeat = true;
    // After progress, the time for retries starts anew.
    return requests.size() < before ? absl::OkStatus() : status;
  };
  while (!requests.empty()) {
    const absl::Status status = retrier_.Repeat(attempt);
    while (!status.ok() && !requests.empty()) settle(status);
  }
  for (const RequestId& id : ids) {
    if (id.is_set()) ids_.Release(id);
  }
}

absl::Status Connection::RunOnce(Request& request) const {
  return retrier_.RunOnce(
      [this](Timeout timeout) { return Probe(timeout); },
      [&](Timeout timeout) { return transport_.Call(request, timeout).status(); });
}

absl::StatusOr<v1::Session> Connection::Restore(
    absl::FunctionRef<absl::Status(Upload&, int64_t piece_bytes)> send) const {
  constexpr int64_t kPieceBytes = int64_t{1} << 20;
  HASHERY_ASSIGN_OR_RETURN(GrpcChannels* const channels, transport_.grpc());
  HASHERY_ASSIGN_OR_RETURN(const v1::ServerInfo info, GetServerInfo());
  const std::unique_ptr<Upload> upload = channels->Restore(retrier_.timeout());
  HASHERY_RETURN_IF_ERROR(send(*upload, std::min(kPieceBytes, info.max_message_bytes() / 2)));
  absl::StatusOr<v1::Session> session = upload->Finish();
  HASHERY_RETURN_IF_ERROR(retrier_.Explain(Effect::kWrite, session.status()));
  return session;
}

absl::StatusOr<v1::ServerInfo> Connection::GetServerInfo() const {
  Request request;
  request.operation.mutable_get_server_info();
  HASHERY_ASSIGN_OR_RETURN(const Answer answer, Run(request));
  return answer.outcome.get_server_info();
}

void Connection::Remember(std::shared_ptr<const SessionInfo> table) const {
  constexpr size_t kMostKnownTables = 4096;
  const std::scoped_lock lock(tables_->mutex);
  if (tables_->by_name.size() >= kMostKnownTables) tables_->by_name.clear();
  std::shared_ptr<const SessionInfo>& known = tables_->by_name[table->name];
  known = std::move(table);
}

std::shared_ptr<const SessionInfo> Connection::Recall(const std::string& table) const {
  const std::scoped_lock lock(tables_->mutex);
  const auto known = tables_->by_name.find(table);
  return known == tables_->by_name.end() ? nullptr : known->second;
}

absl::Status Connection::Probe(Timeout timeout) const {
  Request request;
  request.operation.mutable_get_server_info();
  return transport_.Call(request, timeout).status();
}

RequestId Connection::GiveId(Request& request) const {
  v1::RequestId* field = request.mutable_id();
  if (field == nullptr) return {};
  const RequestId id = ids_.Take();
  ToProto(id, field);
  return id;
}

absl::StatusOr<Answer> Connection::Deliver(Request& request, absl::StatusOr<Answer> answer,
                                           bool is_repeat) const {
  if (!answer.ok()) return retrier_.Explain(request.effect(), answer.status(), is_repeat);
  if (!request.gpu) return answer;
  const absl::Status moved = answer->MoveTo(*request.gpu);
  if (moved.ok()) return answer;
  return request.effect() == Effect::kWrite ? WithContext(moved, "the write was applied") : moved;
}

}  // namespace hashery::internal

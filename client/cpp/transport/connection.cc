#include "client/cpp/transport/connection.h"

#include <algorithm>
#include <vector>

#include "client/cpp/retry/ordered_run.h"
#include "client/cpp/transport/early_end.h"
#include "engine/core/internal/names.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

// Puts the results where the caller's tensors are.
absl::Status Deliver(const Request& request, Answer& answer) {
  if (!request.gpu) return absl::OkStatus();
  absl::Status moved;
  for (SharedTensor& tensor : answer.tensors) {
    if (moved.ok()) moved = MoveToGpu(*request.gpu, tensor);
  }
  return request.effect() == Effect::kWrite ? WithContext(moved, "the write was applied") : moved;
}

absl::Status AskAbout(Transport& server, Timeout timeout) {
  Request request;
  request.operation.mutable_get_server_info();
  return server.Call(request, timeout).status();
}

}  // namespace

std::shared_ptr<const Connection> Connection::Untried(const std::string& address,
                                                      const std::vector<std::string>& replicas,
                                                      const ConnectOptions& options,
                                                      const Credentials& credentials) {
  return std::shared_ptr<const Connection>(
      new Connection(std::make_shared<Shared>(address, replicas, options, credentials), options));
}

absl::StatusOr<std::shared_ptr<const Connection>> Connection::Open(
    const std::string& address, const std::vector<std::string>& replicas,
    const ConnectOptions& options, const Credentials& credentials) {
  std::shared_ptr<const Connection> connection;
  if (!replicas.empty()) {
    // One server that answers is enough, but a wrong address or token shows at once.
    connection = Untried(address, replicas, options, credentials);
    Roster& roster = connection->group()->roster();
    const bool has_answer = roster.Candidates(/*for_primary=*/false).ok();
    HASHERY_RETURN_IF_ERROR(connection->retrier_.Explain(Effect::kRepeatable, roster.Refusal()));
    if (has_answer) {
      HASHERY_RETURN_IF_ERROR(connection->GetServerInfo().status());
      return connection;
    }
  }
  absl::Status status = absl::UnavailableError("");
  // gRPC 1.51 reads errno late after connect(). Abseil's one-time start-up can overwrite it
  // meanwhile, and a good connection is then dropped with "No such file or directory".
  for (int tries = 0; tries < 2 && absl::IsUnavailable(status); ++tries) {
    connection = Untried(address, replicas, options, credentials);
    status = AskAbout(connection->transport(), options.connect_timeout);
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
  if (absl::IsUnavailable(status) && connection->transport().AwaitConnection({})) {
    HASHERY_RETURN_IF_ERROR(connection->GetServerInfo().status());
  } else {
    HASHERY_RETURN_IF_ERROR(TlsMismatch(address, credentials, status));
    HASHERY_RETURN_IF_ERROR(connection->retrier_.Explain(Effect::kRepeatable, status));
  }
  return connection;
}

Connection::Connection(std::shared_ptr<Shared> shared, const ConnectOptions& options)
    : shared_(std::move(shared)),
      options_(options),
      retrier_(shared_->address, options, [this](std::chrono::milliseconds patience) {
        // With replicas, another server may be the first to answer.
        transport().AwaitConnection(group() == nullptr ? patience
                                                       : std::min(patience, EarlyEnd::kSlice));
      }) {}

Connection::Shared::Shared(absl::string_view server, const std::vector<std::string>& replicas,
                           const ConnectOptions& options, const Credentials& credentials)
    : address(server),
      transport(address, options, credentials),
      group(replicas.empty() ? nullptr
                             : std::make_unique<Group>(transport, replicas, options, credentials)) {
}

Connection::Shared::~Shared() {
  // A server that has hung should not hold up the end of a program.
  constexpr std::chrono::milliseconds kPatience(250);
  constexpr size_t kMostClients = 4096;
  Request request;
  for (const uint64_t client : ids.IdleClients(kMostClients)) {
    request.operation.mutable_release_results()->add_clients(client);
  }
  if (!request.operation.has_release_results()) return;
  (group != nullptr ? group->Call(request, kPatience) : transport.Call(request, kPatience))
      .IgnoreError();
}

std::shared_ptr<const Connection> Connection::WithTimeout(Timeout timeout) const {
  ConnectOptions options = options_;
  options.timeout = timeout;
  return std::shared_ptr<const Connection>(new Connection(shared_, options));
}

std::shared_ptr<const Connection> Connection::WithoutRetries() const {
  ConnectOptions options = options_;
  options.retry_time = {};
  return std::shared_ptr<const Connection>(new Connection(shared_, options));
}

absl::StatusOr<Answer> Connection::Run(Request& request) const {
  absl::StatusOr<Answer> answer;
  const auto attempt = [&](Timeout timeout) {
    // An attempt does not fail for a loss that another call has reported.
    const Deadline deadline(timeout);
    do {
      answer = group() != nullptr ? group()->Call(request, deadline.left())
                                  : transport().Call(request, deadline.left());
    } while (!request.NoteOutcome(answer));
    return answer.status();
  };
  RequestId id;
  for (v1::RequestId* field : RequestIdsIn(request.operation)) {
    if (id.is_set()) {
      ++id.sequence;
    } else {
      id = shared_->ids.Take();
    }
    ToProto(id, field);
  }
  const absl::Status status =
      request.declared().traits.effect() == v1::CallTraits::WRITE_ONCE
          ? retrier_.RunOnce([this](Timeout timeout) { return ProbePrimary(timeout); }, attempt)
          : retrier_.Run(request.effect(), attempt);
  if (id.is_set()) shared_->ids.Release(id);
  HASHERY_RETURN_IF_ERROR(status);
  HASHERY_RETURN_IF_ERROR(Deliver(request, *answer));
  return answer;
}

void Connection::RunInOrder(std::span<Request> requests, bool is_chain,
                            absl::FunctionRef<void(absl::StatusOr<Answer>)> take) const {
  RequestId id = shared_->ids.Take();
  OrderedRun run(requests, id, is_chain);
  const auto settle = [&](absl::StatusOr<Answer> answer) {
    Request& request = run.pending().front();
    // It cannot go again by itself and keep its place, so it fails even for a loss that is known.
    request.NoteOutcome(answer);
    if (!request.was_sent && IsUnanswered(answer.status())) {
      answer = NotSent(answer.status());
    } else if (!answer.ok()) {
      answer = retrier_.Explain(request.effect(), answer.status(), run.is_repeat());
    } else if (const absl::Status delivered = Deliver(request, *answer); !delivered.ok()) {
      answer = delivered;
    }
    take(run.Settle(std::move(answer)));
  };
  const auto attempt = [&](Timeout timeout) {
    const size_t before = run.pending().size();
    run.Prepare();
    // These can be sent again, in order, only if nothing after them has run.
    std::vector<absl::Status> unavailable;
    absl::Status write_refusal;
    const auto take_answer = [&](absl::StatusOr<Answer> answer) {
      const Request& request = run.pending()[unavailable.size()];
      const bool is_read = request.effect() != Effect::kWrite &&
                           request.declared().traits.effect() == v1::CallTraits::READ;
      // A primary that is stopping still answers reads, which must follow the write's retry.
      if (is_read && !write_refusal.ok()) answer = write_refusal;
      if (absl::IsUnavailable(answer.status())) {
        if (!is_read) write_refusal = answer.status();
        unavailable.push_back(answer.status());
        return !is_chain;
      }
      write_refusal = absl::OkStatus();
      for (const absl::Status& earlier : std::exchange(unavailable, {})) settle(earlier);
      // A stream that has given its last answer ends by itself.
      const bool is_last = run.pending().size() == 1;
      settle(std::move(answer));
      return is_last || !run.pending().empty();
    };
    absl::Status status = group() != nullptr
                              ? group()->CallInOrder(run.pending(), timeout, take_answer)
                              : transport().CallInOrder(run.pending(), timeout, take_answer);
    if (status.ok() && !unavailable.empty()) status = unavailable.front();
    if (!absl::IsUnavailable(status)) return status;
    run.NoteLoss();
    // After progress, the time for retries starts anew.
    return run.pending().size() < before ? absl::OkStatus() : status;
  };
  while (!run.pending().empty()) {
    const absl::Status status = retrier_.Repeat(attempt);
    if (status.ok() || run.pending().empty()) continue;
    // The calls behind one that timed out get their turn, unless nothing could even be sent.
    const bool spares_unsent = absl::IsDeadlineExceeded(status) && run.pending().front().was_sent;
    while (!run.pending().empty() && (run.pending().front().was_sent || !spares_unsent)) {
      settle(status);
    }
  }
  id.sequence += requests.size() - 1;
  shared_->ids.Release(id);
}

absl::StatusOr<v1::ServerInfo> Connection::GetServerInfo() const {
  Request request;
  request.operation.mutable_get_server_info();
  HASHERY_ASSIGN_OR_RETURN(const Answer answer, Run(request));
  return answer.outcome.get_server_info();
}

absl::Status Connection::OnPrimary(absl::FunctionRef<absl::Status(GrpcChannels&)> attempt) const {
  const auto over_grpc = [&](Transport& server) -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(GrpcChannels* const channels, server.grpc());
    return attempt(*channels);
  };
  return group() != nullptr ? group()->OnPrimary(over_grpc) : over_grpc(transport());
}

absl::Status Connection::ProbePrimary(Timeout timeout) const {
  return group() != nullptr ? group()->ProbePrimary(timeout) : AskAbout(transport(), timeout);
}

absl::Status Connection::NotSent(const absl::Status& cause) const {
  return WithContext(retrier_.Explain(Effect::kRepeatable, cause), "the call was not sent");
}

}  // namespace hashery::internal

#include "client/cpp/transport/transport.h"

#include <algorithm>
#include <utility>

#include "client/cpp/transport/in_process_calls.h"
#include "client/cpp/transport/same_host_calls.h"
#include "engine/core/status.h"

namespace hashery::internal {
namespace {

// A refusal soon passes, and a client on another host should not keep asking.
constexpr std::chrono::milliseconds kShortestTimeBetweenLooks(250);
constexpr std::chrono::milliseconds kLongestTimeBetweenLooks = std::chrono::seconds(30);

// A channel that cannot be opened may be of a server that has stopped since it offered it. That is
// worth a retry, while a server on another host is not.
absl::Status CheckStillOffered(Transport& transport, const v1::SameHost& channel,
                               const Deadline& deadline) {
  const absl::StatusOr<v1::ServerInfo> info = transport.Probe(deadline.left());
  if (!info.ok()) return absl::IsUnavailable(info.status()) ? info.status() : absl::OkStatus();
  if (info->same_host().key() == channel.key()) return absl::OkStatus();
  return absl::UnavailableError("the server has restarted");
}

}  // namespace

Transport::Transport(const std::string& address, const ConnectOptions& options,
                     const Credentials& credentials)
    : address_(address),
      options_(options),
      local_([max_idle_bytes = options.max_idle_bytes] {
        auto local = std::make_unique<Local>();
        local->private_memory = std::make_shared<BufferPool>(max_idle_bytes);
        return local;
      }),
      // The last connection is for probes.
      grpc_(std::make_unique<GrpcChannels>(address, credentials, options.channels + 1,
                                           local_->private_memory)) {}

bool Transport::is_in_process() const {
  return options_.in_process != nullptr && !options_.in_process->is_inherited();
}

absl::StatusOr<Answer> Transport::CallWithinProcess(Request& request, Timeout timeout) {
  absl::StatusOr<Answer> answer =
      CallInProcess(*options_.in_process, request, max_message_bytes_, private_memory(), timeout);
  if (answer.ok() && answer->outcome.has_get_server_info()) {
    NoteServer(answer->outcome.get_server_info());
  }
  return answer;
}

absl::StatusOr<Answer> Transport::Call(Request& request, Timeout timeout) {
  request.WriteExpectations();
  if (is_in_process()) return CallWithinProcess(request, timeout);
  const Deadline deadline(timeout);
  absl::StatusOr<Answer> answer;
  HASHERY_ASSIGN_OR_RETURN(const bool was_sent, OnLine(deadline, [&](auto& line) {
                             answer = CallOnLine(*line, request, max_message_bytes_, workers(),
                                                 deadline);
                             return answer.status();
                           }));
  if (!was_sent) {
    HASHERY_ASSIGN_OR_RETURN(GrpcChannels* const channels, grpc());
    answer = channels->Call(request, deadline.left());
    Watch(answer.status());
  }
  if (answer.ok() && answer->outcome.has_get_server_info()) {
    max_message_bytes_ = answer->outcome.get_server_info().max_message_bytes();
  }
  return answer;
}

absl::Status Transport::CallInOrder(std::span<Request> requests, Timeout timeout, TakeAnswer take) {
  bool is_over_grpc = false;
  if (!is_in_process()) {
    HASHERY_ASSIGN_OR_RETURN(const auto link, Link(Deadline(timeout)));
    is_over_grpc = link == nullptr;
  }
  if (is_over_grpc && requests.size() > 1) {
    HASHERY_ASSIGN_OR_RETURN(GrpcChannels* const channels, grpc());
    absl::Status status = channels->CallInOrder(requests, timeout, take);
    Watch(status);
    return status;
  }
  for (Request& request : requests) {
    // The caller stops at a failure, and the call before this one may have used another socket.
    request.operation.clear_after_success();
    absl::StatusOr<Answer> answer = Call(request, timeout);
    if (IsUnanswered(answer.status())) return answer.status();
    if (!take(std::move(answer))) break;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Download<Answer>>> Transport::Scan(const ScanRequest& request,
                                                                  Timeout timeout) {
  if (is_in_process()) return ScanInProcess(options_.in_process, request, local_->private_memory);
  const Deadline deadline(timeout);
  std::unique_ptr<Download<Answer>> pages;
  HASHERY_ASSIGN_OR_RETURN(const bool was_sent, OnLine(deadline, [&](auto& line) -> absl::Status {
                             HASHERY_ASSIGN_OR_RETURN(pages, ScanOnLine(line, request, deadline));
                             return absl::OkStatus();
                           }));
  if (was_sent) return pages;
  HASHERY_ASSIGN_OR_RETURN(GrpcChannels* const channels, grpc());
  return channels->Scan(request, timeout);
}

absl::StatusOr<std::unique_ptr<Download<google::protobuf::Message>>> Transport::Replies(
    const google::protobuf::Message& request, Timeout timeout) const {
  HASHERY_ASSIGN_OR_RETURN(GrpcChannels* const channels, grpc());
  return channels->Replies(request, timeout);
}

absl::StatusOr<std::shared_ptr<std::byte>> Transport::Allocate(int64_t bytes, const Gpu* gpu,
                                                               Timeout timeout) {
  if (is_in_process()) return AllocatePrivate(bytes, gpu);
  const Deadline deadline(timeout);
  std::shared_ptr<Buffer> buffer;
  const auto take = [&](auto& line) -> absl::Status {
    if (gpu != nullptr && gpu->uuid() != line->link().server().gpu_uuid()) return absl::OkStatus();
    HASHERY_ASSIGN_OR_RETURN(buffer, line->TakeBuffer(bytes, gpu, deadline));
    return absl::OkStatus();
  };
  HASHERY_RETURN_IF_ERROR(OnLine(deadline, take).status());
  if (buffer != nullptr) return std::shared_ptr<std::byte>(buffer, buffer->bytes.data());
  return AllocatePrivate(bytes, gpu);
}

absl::StatusOr<std::shared_ptr<std::byte>> Transport::AllocatePrivate(int64_t bytes,
                                                                      const Gpu* gpu) const {
  if (gpu == nullptr) return private_memory().TakePrivate(bytes);
  HASHERY_ASSIGN_OR_RETURN(auto memory, gpu->Allocate(bytes));
  HASHERY_RETURN_IF_ERROR(gpu->Wait());
  return memory;
}

absl::StatusOr<std::unique_ptr<SameHostLine>> Transport::OpenLine(const Deadline& deadline) {
  Request request;
  request.operation.mutable_get_server_info();
  HASHERY_ASSIGN_OR_RETURN(const Answer answer, Call(request, deadline.left()));
  const v1::ServerInfo& info = answer.outcome.get_server_info();
  absl::StatusOr<std::shared_ptr<SameHostLink>> link =
      absl::FailedPreconditionError("the server's --same-host-socket is off");
  if (info.has_same_host()) link = SameHostLink::Open(info.same_host(), 0, deadline);
  if (link.ok()) return (*link)->TakeLine(deadline);
  HASHERY_RETURN_IF_ERROR(CheckStillOffered(*this, info.same_host(), deadline));
  const absl::Status reason = WithContext(link.status(), "cannot use the same-host channel");
  return absl::IsUnavailable(reason) ? absl::FailedPreconditionError(reason.message()) : reason;
}

absl::StatusOr<v1::ServerInfo> Transport::Probe(Timeout timeout) {
  HASHERY_ASSIGN_OR_RETURN(GrpcChannels* const channels, grpc());
  Request request{.channel = options_.channels};
  request.operation.mutable_get_server_info();
  HASHERY_ASSIGN_OR_RETURN(const Answer answer, channels->Call(request, timeout));
  max_message_bytes_ = answer.outcome.get_server_info().max_message_bytes();
  return answer.outcome.get_server_info();
}

absl::StatusOr<GrpcChannels*> Transport::grpc() const {
  if (!grpc_.is_inherited()) return grpc_.get();
  return absl::FailedPreconditionError(
      "this call needs gRPC, which does not work in a forked child; there a client has only the "
      "same-host channel, until the server restarts");
}

bool Transport::AwaitConnection(std::chrono::milliseconds patience) const {
  return !grpc_.is_inherited() && grpc_->AwaitConnection(patience);
}

absl::StatusOr<std::shared_ptr<SameHostLink>> Transport::Link(const Deadline& deadline) {
  Local& local = *local_;
  std::shared_ptr<SameHostLink> old;
  {
    const MutexLock lock(local.mutex);
    const bool is_stale =
        local.link != nullptr ? local.link->is_broken() : Clock::now() >= local.next_look;
    if (local.is_current && !is_stale) return local.link;
    // Other threads go on over gRPC meanwhile.
    local.next_look = Clock::now() + local.pause;
    old = local.link;
  }
  HASHERY_ASSIGN_OR_RETURN(const std::optional<v1::SameHost> channel, FindChannel(deadline));
  absl::StatusOr<std::shared_ptr<SameHostLink>> link = old;
  if (!channel) {
    link = absl::FailedPreconditionError("the server's --same-host-socket is off");
  } else if (old == nullptr || old->is_broken() || old->server().key() != channel->key()) {
    link = SameHostLink::Open(*channel, options_.max_idle_bytes, deadline);
  }
  if (absl::IsDeadlineExceeded(link.status())) return link;
  if (!link.ok() && options_.transport == TransportKind::kSameHost) {
    if (channel) HASHERY_RETURN_IF_ERROR(CheckStillOffered(*this, *channel, deadline));
    absl::Status reason = WithContext(link.status(), "cannot use the same-host channel");
    if (absl::IsResourceExhausted(reason) || absl::IsUnauthenticated(reason)) return reason;
    return absl::FailedPreconditionError(reason.message());
  }

  const MutexLock lock(local.mutex);
  // Another thread may have got here first, and have buffers on its link.
  if (local.link == old || local.link == nullptr) local.link = link.value_or(nullptr);
  local.is_current = true;
  local.pause = local.link != nullptr ? std::chrono::milliseconds(0)
                                      : std::clamp(2 * local.pause, kShortestTimeBetweenLooks,
                                                   kLongestTimeBetweenLooks);
  local.next_look = channel ? Clock::now() + local.pause : Clock::time_point::max();
  kind_ = local.link != nullptr ? TransportKind::kSameHost : TransportKind::kGrpc;
  return local.link;
}

absl::StatusOr<std::optional<v1::SameHost>> Transport::FindChannel(const Deadline& deadline) {
  if (grpc_.is_inherited()) {
    const MutexLock lock(ForkMutex());
    return channel_;
  }
  Request request;
  request.operation.mutable_get_server_info();
  HASHERY_ASSIGN_OR_RETURN(const Answer answer, grpc_->Call(request, deadline.left()));
  return NoteServer(answer.outcome.get_server_info());
}

std::optional<v1::SameHost> Transport::NoteServer(const v1::ServerInfo& info) {
  max_message_bytes_ = info.max_message_bytes();
  const MutexLock lock(ForkMutex());
  channel_.reset();
  if (info.has_same_host() && options_.transport != TransportKind::kGrpc) {
    channel_ = info.same_host();
  }
  return channel_;
}

absl::StatusOr<bool> Transport::OnLine(
    const Deadline& deadline, absl::FunctionRef<absl::Status(std::unique_ptr<SameHostLine>&)> use) {
  // An idle socket shows that its server has gone only when it is used.
  for (int links = 0; links < 2; ++links) {
    HASHERY_ASSIGN_OR_RETURN(const auto link, Link(deadline));
    if (link == nullptr) break;
    HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<SameHostLine> line, link->TakeLine(deadline));
    if (line == nullptr) break;
    absl::Status status = use(line);
    if (status.ok()) return true;
    if (!absl::IsUnavailable(status) || line->has_sent_call()) return status;
  }
  return false;
}

void Transport::Watch(const absl::Status& status) {
  if (!absl::IsUnavailable(status)) return;
  const MutexLock lock(local_->mutex);
  local_->is_current = false;
}

}  // namespace hashery::internal

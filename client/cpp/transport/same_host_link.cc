#include "client/cpp/transport/same_host_link.h"

#include <algorithm>
#include <utility>

#include "client/cpp/calls/messages.h"
#include "engine/core/status.h"
#include "proto/attachments.h"
#include "proto/same_host_proof.h"
#include "proto/same_host_terms.h"

namespace hashery::internal {
namespace {

// Each has a thread in the server, and counts against its --max-sockets.
constexpr size_t kMostIdleSockets = 64;
// A small call on each idle socket has two buffers of 64 KiB.
constexpr int64_t kIdleBytesForSmallCalls = kMostIdleSockets * (int64_t{128} << 10);
constexpr std::chrono::seconds kPauseAfterRefusal(1);
constexpr std::chrono::milliseconds kPatienceForProof = std::chrono::seconds(2);
constexpr int32_t kLongestProofReply = 4096;

absl::StatusOr<std::string> AskForProof(SameHostSocket& socket, const v1::SameHostRequest& request,
                                        const Deadline& deadline) {
  // A server that is at its limit of sockets may say so and close the socket without reading.
  socket.Send(request, deadline).IgnoreError();
  v1::SameHostReply reply;
  Descriptor none;
  HASHERY_RETURN_IF_ERROR(socket.Receive(reply, none, deadline, kLongestProofReply));
  HASHERY_RETURN_IF_ERROR(StatusOf(reply.outcome()));
  return reply.proof();
}

// Anyone on this host may have taken the socket's name, above all if the server is on another. So
// no failure here is the caller's timeout, and time is left to go over gRPC.
absl::Status Challenge(SameHostSocket& socket, const v1::SameHost& server,
                       const Deadline& deadline) {
  const std::string nonce = NewSecret();
  v1::SameHostRequest request;
  request.mutable_challenge()->set_nonce(nonce);
  request.mutable_challenge()->set_signature(Sign(server.key(), nonce));
  const Timeout left = deadline.left();
  const absl::StatusOr<std::string> proof = AskForProof(
      socket, request, Deadline(left ? std::min(*left / 2, kPatienceForProof) : kPatienceForProof));
  if (absl::IsDeadlineExceeded(proof.status())) {
    return absl::FailedPreconditionError("what listens at its socket does not answer");
  }
  HASHERY_RETURN_IF_ERROR(proof.status());
  if (AreSameSecret(*proof, AnswerToChallenge(server, nonce))) return absl::OkStatus();
  return absl::FailedPreconditionError("what listens at its socket is not the server");
}

}  // namespace

SameHostLink::SameHostLink(v1::SameHost server, int64_t max_idle_bytes)
    : server_(std::move(server)),
      secret_(NewSecret()),
      keeps_small_buffers_(max_idle_bytes >= kIdleBytesForSmallCalls) {}

absl::StatusOr<std::shared_ptr<SameHostLink>> SameHostLink::Open(const v1::SameHost& server,
                                                                 int64_t max_idle_bytes,
                                                                 const Deadline& deadline) {
  std::shared_ptr<SameHostLink> link(new SameHostLink(server, max_idle_bytes));
  const BufferPool::OnDrop free = [weak = std::weak_ptr(link)](uint64_t buffer) {
    if (const auto alive = weak.lock()) alive->Free(buffer);
  };
  link->host_ = std::make_shared<BufferPool>(max_idle_bytes, free);
  link->gpu_ = std::make_shared<BufferPool>(max_idle_bytes, free);
  HASHERY_ASSIGN_OR_RETURN(auto socket, link->Greet(deadline));
  const MutexLock lock(link->mutex_);
  link->idle_.push_back(std::move(socket));
  return link;
}

absl::StatusOr<std::unique_ptr<SameHostSocket>> SameHostLink::Greet(
    const Deadline& deadline) const {
  HASHERY_ASSIGN_OR_RETURN(auto socket, SameHostSocket::Connect(server_.socket()));
  HASHERY_RETURN_IF_ERROR(Challenge(*socket, server_, deadline));
  v1::SameHostRequest request;
  request.mutable_hello()->set_key(server_.key());
  request.mutable_hello()->set_client(secret_);
  HASHERY_RETURN_IF_ERROR(AskForProof(*socket, request, deadline).status());
  return socket;
}

// A buffer saves a small call microseconds, and takes a millisecond to make.
int64_t SameHostLink::SmallestStagedForNextCall() const {
  constexpr int kCallsThatRepayABuffer = 128;
  constexpr int64_t kSmallestStaged = int64_t{4} << 10;
  if (calls_ >= kCallsThatRepayABuffer) return kSmallestStaged;
  if (keeps_small_buffers_) ++calls_;
  return kSmallestAttachment;
}

std::unique_ptr<SameHostLine> SameHostLink::TakeIdleLine() {
  const MutexLock lock(mutex_);
  if (idle_.empty()) return nullptr;
  auto line = std::make_unique<SameHostLine>(shared_from_this(), std::move(idle_.back()));
  idle_.pop_back();
  return line;
}

absl::StatusOr<std::unique_ptr<SameHostLine>> SameHostLink::TakeLine(const Deadline& deadline) {
  if (auto line = TakeIdleLine()) return line;
  if (std::chrono::steady_clock::now() < refused_until_.load()) return nullptr;
  absl::StatusOr<std::unique_ptr<SameHostSocket>> socket = Greet(deadline);
  if (socket.ok()) return std::make_unique<SameHostLine>(shared_from_this(), *std::move(socket));
  if (absl::IsDeadlineExceeded(socket.status())) return socket.status();
  refused_until_ = std::chrono::steady_clock::now() + kPauseAfterRefusal;
  return nullptr;
}

void SameHostLink::Free(uint64_t buffer) {
  if (is_broken_) return;
  {
    const MutexLock lock(mutex_);
    to_free_.push_back(buffer);
  }
  // The next line to be destroyed tells the server.
  TakeIdleLine();
}

void SameHostLink::Break() {
  is_broken_ = true;
  // Before the last socket closes, which frees the buffers.
  host_->Close();
  gpu_->Close();
  const MutexLock lock(mutex_);
  idle_.clear();
}

SameHostLine::~SameHostLine() {
  while (socket_ != nullptr) {
    {
      const MutexLock lock(link_->mutex_);
      if (link_->is_broken_) return;
      if (link_->to_free_.empty()) {
        if (link_->idle_.size() < kMostIdleSockets) link_->idle_.push_back(std::move(socket_));
        return;
      }
    }
    SendFrees();
  }
}

absl::Status SameHostLine::Exchange(const v1::SameHostRequest& request, v1::SameHostReply& reply,
                                    const Deadline& deadline) {
  if (socket_ == nullptr) return absl::UnavailableError("the same-host socket is lost");
  passed_.Reset(-1);
  absl::Status status = socket_->Send(request, deadline);
  if (status.ok()) {
    if (!request.has_allocate() && !request.has_free()) has_sent_call_ = true;
    status = socket_->Receive(reply, passed_, deadline);
  }
  if (!status.ok()) {
    link_->Break();
    socket_.reset();
  }
  return status;
}

absl::StatusOr<std::shared_ptr<Buffer>> SameHostLine::TakeBuffer(int64_t bytes, const Gpu* gpu,
                                                                 const Deadline& deadline) {
  BufferPool& pool = link_->pool(gpu != nullptr ? Memory::kGpu : Memory::kHost);
  std::shared_ptr<Buffer> buffer = pool.TakeIdle(bytes, gpu != nullptr ? gpu->stream() : nullptr);
  if (buffer != nullptr) {
    HASHERY_RETURN_IF_ERROR(buffer->AwaitLastUse());
    return buffer;
  }
  HASHERY_ASSIGN_OR_RETURN(buffer, Allocate(SizeClass(bytes), gpu, deadline));
  if (buffer != nullptr || !pool.DropIdle()) return buffer;
  // Buffers of other sizes may have been what was in the way.
  SendFrees();
  return Allocate(SizeClass(bytes), gpu, deadline);
}

absl::StatusOr<std::shared_ptr<Buffer>> SameHostLine::Allocate(int64_t bytes, const Gpu* gpu,
                                                               const Deadline& deadline) {
  v1::SameHostRequest request;
  request.mutable_allocate()->set_kind(gpu != nullptr ? v1::BUFFER_KIND_GPU : v1::BUFFER_KIND_HOST);
  request.mutable_allocate()->set_bytes(bytes);
  v1::SameHostReply reply;
  HASHERY_RETURN_IF_ERROR(Exchange(request, reply, deadline));
  if (!reply.has_buffer()) {
    link_->calls_ = 0;
    return nullptr;
  }

  const v1::StagingBuffer& made = reply.buffer();
  absl::StatusOr<std::unique_ptr<Buffer>> buffer = nullptr;
  // A process that has run out of descriptors gets none.
  if (passed_.get() >= 0 && made.bytes() >= bytes) {
    buffer = gpu != nullptr ? gpu->Import(passed_.get(), made.bytes())
                            : MapHostBuffer(passed_.get(), made.bytes());
  }
  passed_.Reset(-1);
  if (!buffer.ok() || *buffer == nullptr) {
    link_->Free(made.buffer());
    HASHERY_RETURN_IF_ERROR(buffer.status());
    return nullptr;
  }
  (*buffer)->number = made.buffer();
  if (gpu != nullptr) return link_->gpu_->Adopt(*std::move(buffer), gpu->stream());
  return link_->host_->Adopt(*std::move(buffer));
}

void SameHostLine::SendFrees() {
  std::vector<uint64_t> buffers;
  {
    const MutexLock lock(link_->mutex_);
    buffers.swap(link_->to_free_);
  }
  for (const uint64_t buffer : buffers) {
    v1::SameHostRequest request;
    request.set_free(buffer);
    v1::SameHostReply reply;
    Exchange(request, reply, Deadline(kTidyingTime)).IgnoreError();
  }
}

}  // namespace hashery::internal

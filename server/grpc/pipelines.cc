#include "server/grpc/pipelines.h"

#include <deque>
#include <optional>
#include <string>
#include <utility>

#include "proto/grpc_bytes.h"
#include "proto/operations.h"
#include "server/grpc/bearer_token.h"
#include "server/grpc/grpc_call.h"
#include "server/grpc/grpc_status.h"

namespace hashery {
namespace {

constexpr size_t kMostOperationsAhead = 256;
constexpr int64_t kMostBytesAhead = int64_t{64} << 20;

// Operations that name the same queue keep their order in it. One that has none runs alone.
std::optional<std::string> QueueOf(const v1::Operation& operation) {
  if (operation.has_voxelize()) return "";  // No session has this name.
  return std::optional<std::string>(SessionOf(operation));
}

}  // namespace

// Every event changes the state under the mutex, and then one thread at a time acts on it.
class Pipelines::Stream final : public std::enable_shared_from_this<Stream> {
 public:
  Stream(Pipelines& pipelines, std::shared_ptr<PipelineRpc> rpc)
      : pipelines_(pipelines),
        rpc_(std::move(rpc)),
        credential_(CredentialOf(pipelines.context_.tokens, rpc_->context())),
        arrival_(pipelines.context_.arrivals, rpc_->context(), Arrivals::Kind::kStream) {}

  void Start(bool is_stopping) {
    absl::StatusOr<Allowance::Share> share = is_stopping ? ShuttingDown() : Admit();
    Update([&] { share.ok() ? share_.swap(*share) : EndWith(share.status()); });
  }

  void Stop() {
    Update([this] { EndWith(ShuttingDown()); });
  }

  void OnReadDone(bool has_read) {
    std::shared_ptr<Slot> slot;
    Update([&] {
      is_reading_ = false;
      if (!has_read) EndWith(absl::OkStatus());
      if (ending_) return;
      slot = slots_.emplace_back(std::make_shared<Slot>());
      slot->share = pipelines_.context_.admission.CountCall();
      unstarted_ = slot;
      Resize(*slot, static_cast<int64_t>(rpc_->request.Length()));
    });
    if (slot == nullptr) return;
    const auto call = std::make_shared<GrpcCall>(pipelines_.context_, *rpc_, credential_,
                                                 GrpcCall::Form::kOutcome);
    call->Receive(
        rpc_->request, call->operation(),
        [self = shared_from_this(), slot, call](const absl::Status& read, Caller::Lends /*lends*/) {
          self->Update([&] {
            slot->call = call;
            slot->refusal = read;
          });
        });
  }

  void OnWriteDone(bool sent) {
    Update([&] {
      is_writing_ = false;
      has_lost_caller_ |= !sent;
      if (!sent) EndWith(CallerHasGone());
      DropFirstSlot();
    });
  }

  void OnFinished(bool /*sent*/) {
    const std::lock_guard lock(pipelines_.mutex_);
    pipelines_.open_.erase(this);
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Slot {
    // From when it has been read until it starts.
    std::shared_ptr<GrpcCall> call;
    absl::Status refusal;
    std::optional<grpc::ByteBuffer> outcome;
    bool has_failed = false;
    int64_t bytes = 0;
    Allowance::Share share;
  };

  EventLoop::Handler* Then(void (Stream::*react)(bool)) {
    return EventLoop::Then([self = shared_from_this(), react](bool ok) { (*self.*react)(ok); });
  }

  absl::StatusOr<Allowance::Share> Admit() const {
    HASHERY_RETURN_IF_ERROR(pipelines_.context_.tokens.Authenticate(credential_).status());
    return pipelines_.context_.admission.AdmitStream();
  }

  void Update(absl::FunctionRef<void()> change) {
    // The stream may go as soon as another thread has finished it.
    const std::shared_ptr<Stream> self = shared_from_this();
    Lock lock(mutex_);
    change();
    if (std::exchange(is_acting_, true)) return;
    while (Write(lock) || StartOperation(lock) || Read(lock)) lock.lock();
    // It stays set once the stream is finished.
    is_acting_ = ending_ && slots_.empty();
    if (!is_acting_) return;
    share_.reset();
    const grpc::Status status = ToGrpc(ending_.value_or(absl::OkStatus()));
    lock.unlock();
    rpc_->stream.Finish(status, Then(&Stream::OnFinished));
  }

  void EndWith(const absl::Status& status) {
    if (!ending_) ending_ = status;
  }

  void Resize(Slot& slot, int64_t bytes) {
    bytes_ahead_ += bytes - std::exchange(slot.bytes, bytes);
  }

  void DropFirstSlot() {
    Resize(*slots_.front(), 0);
    slots_.front()->outcome.reset();
    slots_.front()->share.reset();
    slots_.pop_front();
  }

  // Each of these three says whether it did anything, and if so has released the lock.
  bool Write(Lock& lock) {
    if (is_writing_ || slots_.empty()) return false;
    const std::optional<grpc::ByteBuffer>& outcome = slots_.front()->outcome;
    if (!outcome) return false;
    if (has_lost_caller_) {
      DropFirstSlot();
      lock.unlock();
      return true;
    }
    // With gRPC's buffer hint, outcomes would share packets, but 1.51 then stalls for 40 ms.
    is_writing_ = true;
    lock.unlock();
    rpc_->stream.Write(*outcome, Then(&Stream::OnWriteDone));
    return true;
  }

  bool StartOperation(Lock& lock) {
    if (unstarted_ == nullptr || !unstarted_->call) return false;
    const std::shared_ptr<GrpcCall> call = unstarted_->call;
    absl::Status refusal = unstarted_->refusal;
    if (refusal.ok()) {
      const v1::Operation& operation = call->operation();
      std::optional<std::string> queue = QueueOf(operation);
      if (running_ > 0 && (operation.after_success() || !queue || queue != queue_)) return false;
      queue_ = std::move(queue);
      if (operation.after_success() && previous_ && previous_->has_failed) {
        refusal = absl::AbortedError("the operation before this one failed");
      }
    }
    const std::shared_ptr<Slot> slot = previous_ = std::exchange(unstarted_, nullptr);
    slot->call.reset();
    ++running_;
    lock.unlock();
    const auto finish = [self = shared_from_this(), slot](absl::StatusOr<grpc::ByteBuffer> reply) {
      self->Answer(*slot, std::move(reply));
    };
    // Running it here would keep the next operation from joining it.
    refusal.ok() ? call->Run(Caller::Lends::kNoThread, finish) : call->Refuse(refusal, finish);
    lock.lock();
    if (!slot->outcome) Resize(*slot, call->expected_bytes());
    lock.unlock();
    return true;
  }

  bool Read(Lock& lock) {
    if (is_reading_ || ending_ || unstarted_ != nullptr) return false;
    if (slots_.size() >= kMostOperationsAhead || bytes_ahead_ >= kMostBytesAhead) return false;
    if (!slots_.empty() && !pipelines_.context_.admission.HasCallsToSpare()) return false;
    is_reading_ = true;
    lock.unlock();
    rpc_->stream.Read(&rpc_->request, Then(&Stream::OnReadDone));
    return true;
  }

  void Answer(Slot& slot, absl::StatusOr<grpc::ByteBuffer> reply) {
    const bool has_failed = !reply.ok();
    if (has_failed) {
      v1::Outcome failure;
      WriteFailure(reply.status(), failure);
      reply = ToByteBuffer(failure, {});
    }
    Update([&] {
      --running_;
      slot.has_failed = has_failed;
      Resize(slot, static_cast<int64_t>(reply->Length()));
      slot.outcome.emplace().Swap(&*reply);
    });
  }

  Pipelines& pipelines_;
  const std::shared_ptr<PipelineRpc> rpc_;
  const Credential credential_;
  Arrivals::Arrival arrival_;

  std::mutex mutex_;
  // All guarded by mutex_.
  Allowance::Share share_;
  std::deque<std::shared_ptr<Slot>> slots_;  // Read, and not yet sent back.
  std::shared_ptr<Slot> unstarted_;
  std::shared_ptr<Slot> previous_;
  std::optional<std::string> queue_;  // Of those that are running.
  int running_ = 0;
  int64_t bytes_ahead_ = 0;
  std::optional<absl::Status> ending_;
  bool is_acting_ = false;
  bool is_reading_ = false;
  bool is_writing_ = false;
  bool has_lost_caller_ = false;
};

void Pipelines::Open(std::shared_ptr<PipelineRpc> rpc) {
  const auto stream = std::make_shared<Stream>(*this, std::move(rpc));
  std::unique_lock lock(mutex_);
  open_.emplace(stream.get(), stream);
  const bool stopping = stopping_;
  lock.unlock();
  stream->Start(stopping);
}

void Pipelines::Stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  const auto open = open_;
  lock.unlock();
  for (const auto& [address, stream] : open) stream->Stop();
}

}  // namespace hashery

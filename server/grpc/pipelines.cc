#include <deque>
#include <optional>
#include <string>
#include <utility>

#include "proto/grpc_bytes.h"
#include "proto/operations.h"
#include "server/grpc/grpc_call.h"
#include "server/grpc/services.h"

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

// Every event changes the state under the mutex, and then calls Act. Whoever calls a method must
// hold a reference to the stream, since another thread may finish it meanwhile.
class Pipelines::Stream final : public std::enable_shared_from_this<Stream> {
 public:
  Stream(Pipelines& pipelines, std::shared_ptr<PipelineRpc> rpc)
      : pipelines_(pipelines),
        rpc_(std::move(rpc)),
        credential_(CredentialOf(pipelines.context_.tokens, rpc_->context())),
        arrival_(pipelines.context_.arrivals, rpc_->context(), Arrivals::Kind::kStream) {}

  void Start(bool is_stopping) {
    absl::StatusOr<Allowance::Share> share = is_stopping ? ShuttingDown() : Admit();
    const MutexLock lock(mutex_);
    share.ok() ? share_.swap(*share) : EndWith(share.status());
    Act();
  }

  void Stop() {
    const MutexLock lock(mutex_);
    EndWith(ShuttingDown());
    Act();
  }

  void OnReadDone(bool has_read) {
    MutexLock lock(mutex_);
    is_reading_ = false;
    if (!has_read) EndWith(absl::OkStatus());
    if (ending_) return Act();
    const std::shared_ptr<Slot> slot = unstarted_ = slots_.emplace_back(std::make_shared<Slot>());
    slot->share = pipelines_.context_.admission.CountCall();
    Resize(*slot, static_cast<int64_t>(rpc_->request.Length()));
    Act();
    lock.Unlock();
    const auto call = std::make_shared<GrpcCall>(pipelines_.context_, *rpc_, credential_,
                                                 GrpcCall::Form::kOutcome);
    call->Receive(
        rpc_->request, call->operation(),
        [self = shared_from_this(), slot, call](const absl::Status& read, Caller::Lends /*lends*/) {
          const MutexLock received(self->mutex_);
          slot->call = call;
          slot->refusal = read;
          self->Act();
        });
  }

  void OnWriteDone(bool sent) {
    const MutexLock lock(mutex_);
    is_writing_ = false;
    has_lost_caller_ |= !sent;
    if (!sent) EndWith(CallerHasGone());
    DropFirstSlot();
    Act();
  }

  void OnFinished(bool /*sent*/) {
    const MutexLock lock(pipelines_.mutex_);
    pipelines_.open_.erase(this);
  }

 private:
  // One operation, from when it is read until its outcome has been sent.
  struct Slot {
    // Set from when the operation has been parsed until it starts.
    std::shared_ptr<GrpcCall> call ABSL_GUARDED_BY(&Stream::mutex_);
    absl::Status refusal ABSL_GUARDED_BY(&Stream::mutex_);
    std::optional<grpc::ByteBuffer> outcome ABSL_GUARDED_BY(&Stream::mutex_);
    bool has_failed ABSL_GUARDED_BY(&Stream::mutex_) = false;
    int64_t bytes ABSL_GUARDED_BY(&Stream::mutex_) = 0;
    Allowance::Share share ABSL_GUARDED_BY(&Stream::mutex_);
  };

  EventLoop::Handler* Then(void (Stream::*react)(bool)) {
    return EventLoop::Then([self = shared_from_this(), react](bool ok) { (*self.*react)(ok); });
  }

  absl::StatusOr<Allowance::Share> Admit() const {
    HASHERY_RETURN_IF_ERROR(pipelines_.context_.tokens.Authenticate(credential_).status());
    return pipelines_.context_.admission.AdmitStream();
  }

  // Does all that the state allows. One thread at a time acts, and it releases the mutex around
  // each call into gRPC or the runtime.
  void Act() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (std::exchange(is_acting_, true)) return;
    while (Write() || StartOperation() || Read()) continue;
    // is_acting_ stays set once the stream is finished.
    is_acting_ = ending_ && slots_.empty();
    if (!is_acting_) return;
    share_.reset();
    const grpc::Status status = ToGrpc(ending_.value_or(absl::OkStatus()));
    mutex_.Unlock();
    rpc_->stream.Finish(status, Then(&Stream::OnFinished));
    mutex_.Lock();
  }

  void EndWith(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!ending_) ending_ = status;
  }

  void Resize(Slot& slot, int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    bytes_ahead_ += bytes - std::exchange(slot.bytes, bytes);
  }

  void DropFirstSlot() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Resize(*slots_.front(), 0);
    slots_.front()->outcome.reset();
    slots_.front()->share.reset();
    slots_.pop_front();
  }

  // Each of these three says whether it did anything.
  bool Write() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (is_writing_ || slots_.empty()) return false;
    std::optional<grpc::ByteBuffer>& outcome = slots_.front()->outcome;
    if (!outcome) return false;
    if (has_lost_caller_) {
      DropFirstSlot();
      return true;
    }
    // With gRPC's buffer hint, outcomes would share packets, but 1.51 then stalls for 40 ms.
    is_writing_ = true;
    grpc::ByteBuffer bytes;
    bytes.Swap(&*outcome);
    mutex_.Unlock();
    rpc_->stream.Write(bytes, Then(&Stream::OnWriteDone));
    mutex_.Lock();
    return true;
  }

  bool StartOperation() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (unstarted_ == nullptr || !unstarted_->call) return false;
    absl::Status refusal = unstarted_->refusal;
    if (refusal.ok()) {
      const v1::Operation& operation = unstarted_->call->operation();
      std::optional<std::string> queue = QueueOf(operation);
      if (running_ > 0 && (operation.after_success() || !queue || queue != queue_)) return false;
      queue_ = std::move(queue);
      if (operation.after_success() && previous_ && previous_->has_failed) {
        refusal = absl::AbortedError("the operation before this one failed");
      }
    }
    const std::shared_ptr<Slot> slot = previous_ = std::exchange(unstarted_, nullptr);
    std::shared_ptr<GrpcCall> call = std::move(slot->call);
    ++running_;
    mutex_.Unlock();
    const auto finish = [self = shared_from_this(), slot](absl::StatusOr<grpc::ByteBuffer> reply) {
      self->Answer(*slot, std::move(reply));
    };
    // Running it here would keep the next operation from joining it.
    refusal.ok() ? call->Run(Caller::Lends::kNoThread, finish) : call->Refuse(refusal, finish);
    const int64_t expected_bytes = call->expected_bytes();
    call.reset();  // Without the mutex, since freeing pinned memory may wait for the GPU.
    mutex_.Lock();
    if (!slot->outcome) Resize(*slot, expected_bytes);
    return true;
  }

  bool Read() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (is_reading_ || ending_ || unstarted_ != nullptr) return false;
    if (slots_.size() >= kMostOperationsAhead || bytes_ahead_ >= kMostBytesAhead) return false;
    if (!slots_.empty() && !pipelines_.context_.admission.HasCallsToSpare()) return false;
    is_reading_ = true;
    mutex_.Unlock();
    rpc_->stream.Read(&rpc_->request, Then(&Stream::OnReadDone));
    mutex_.Lock();
    return true;
  }

  void Answer(Slot& slot, absl::StatusOr<grpc::ByteBuffer> reply) {
    const bool has_failed = !reply.ok();
    if (has_failed) {
      v1::Outcome failure;
      WriteFailure(reply.status(), failure);
      reply = ToByteBuffer(failure, {});
    }
    const MutexLock lock(mutex_);
    --running_;
    slot.has_failed = has_failed;
    Resize(slot, static_cast<int64_t>(reply->Length()));
    slot.outcome.emplace().Swap(&*reply);
    Act();
  }

  Pipelines& pipelines_;
  const std::shared_ptr<PipelineRpc> rpc_;
  const Credential credential_;
  Arrivals::Arrival arrival_;

  Mutex mutex_;
  Allowance::Share share_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::shared_ptr<Slot>> slots_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Slot> unstarted_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Slot> previous_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::string> queue_ ABSL_GUARDED_BY(mutex_);  // That of the running operations.
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t bytes_ahead_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<absl::Status> ending_ ABSL_GUARDED_BY(mutex_);
  bool is_acting_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_lost_caller_ ABSL_GUARDED_BY(mutex_) = false;
};

void Pipelines::Open(std::shared_ptr<PipelineRpc> rpc) {
  const auto stream = std::make_shared<Stream>(*this, std::move(rpc));
  MutexLock lock(mutex_);
  open_.emplace(stream.get(), stream);
  const bool stopping = stopping_;
  lock.Unlock();
  stream->Start(stopping);
}

void Pipelines::Stop() {
  MutexLock lock(mutex_);
  stopping_ = true;
  const auto open = open_;
  lock.Unlock();
  for (const auto& [address, stream] : open) stream->Stop();
}

}  // namespace hashery

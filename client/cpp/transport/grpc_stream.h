#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "client/cpp/calls/messages.h"
#include "client/cpp/retry/retrier.h"
#include "client/cpp/transport/early_end.h"

namespace hashery::internal {

inline std::chrono::system_clock::time_point GrpcDeadline(Timeout timeout) {
  if (!timeout) return std::chrono::system_clock::time_point::max();
  return std::chrono::system_clock::now() + std::min(*timeout, kLongestWait);
}

// False if the deadline, or the thread's EarlyEnd, comes before an event.
inline bool AwaitEvent(grpc::CompletionQueue& queue, std::chrono::system_clock::time_point deadline,
                       void*& tag, bool& succeeded) {
  for (;;) {
    const auto until = std::min(deadline, GrpcDeadline(EarlyEnd::Slice(std::nullopt)));
    if (queue.AsyncNext(&tag, &succeeded, until) != grpc::CompletionQueue::TIMEOUT) return true;
    if (until == deadline || EarlyEnd::HasCome()) return false;
  }
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  std::string message = status.error_message();
  // gRPC wraps the system's words in several layers of its own.
  if (absl::StartsWith(message, "failed to connect") && absl::StrContains(message, ": ")) {
    // Current gRPC adds a last part, which says why a certificate was refused.
    message.erase(0, std::min(message.rfind(": ") + 2, message.find("certificate verify failed")));
  }
  return ServersStatus(status.error_code(), message);
}

inline void AddToken(const std::string& token, grpc::ClientContext& context) {
  if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
}

// What gRPC uses for as long as a step of a call is under way.
template <typename Call>
struct GrpcCall {
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  std::unique_ptr<Call> call;
  grpc::ByteBuffer reply;
  grpc::Status status;
};

// Cancels a call without waiting. Behind bytes that a stalled connection has yet to send, gRPC does
// not end a step, whatever its deadline.
template <typename Call>
void Abandon(std::unique_ptr<GrpcCall<Call>> state, int steps) {
  state->context.TryCancel();
  std::thread([state = std::move(state), steps] {
    void* tag = nullptr;
    bool succeeded = false;
    for (int i = 0; i < steps; ++i) state->queue.Next(&tag, &succeeded);
  }).detach();
}

// A streaming call of any kind, in raw bytes, with at most one read and one write under way. It
// waits on a queue of its own, so that the timeout holds for each step and not for the whole call.
// Destroying it before Finish cancels it.
class GrpcStream {
 public:
  GrpcStream(grpc::GenericStub stub, const std::string& token, const std::string& method,
             Timeout timeout)
      : timeout_(timeout) {
    AddToken(token, state_->context);
    state_->call = stub.PrepareCall(&state_->context, method, &state_->queue);
    state_->call->StartCall(Begin(writer_));
  }
  GrpcStream(const GrpcStream&) = delete;
  GrpcStream& operator=(const GrpcStream&) = delete;
  ~GrpcStream() {
    if (!outcome_) state_->context.TryCancel();
    Finish().IgnoreError();
  }

  void set_timeout(Timeout timeout) { timeout_ = timeout; }
  bool is_writing() const { return writer_.is_pending; }
  bool is_reading() const { return reader_.is_pending; }
  bool has_write_failed() const { return writer_.has_failed; }
  // Also at the end of the replies.
  bool has_read_failed() const { return reader_.has_failed; }

  void StartWrite(const grpc::ByteBuffer& message, grpc::WriteOptions options) {
    state_->call->Write(message, options, Begin(writer_));
  }
  void StartWritesDone() { state_->call->WritesDone(Begin(writer_)); }
  void StartRead() { state_->call->Read(&state_->reply, Begin(reader_)); }
  // After a read that succeeded.
  grpc::ByteBuffer& reply() { return state_->reply; }

  // Waits until a step that is under way ends.
  void AwaitStep() {
    void* tag = nullptr;
    bool succeeded = false;
    if (AwaitEvent(state_->queue, GrpcDeadline(timeout_), tag, succeeded)) {
      *static_cast<Step*>(tag) = {.has_failed = !succeeded};
      return;
    }
    Abandon(std::move(state_), is_writing() && is_reading() ? 2 : 1);
    writer_ = reader_ = {.has_failed = true};
    outcome_ = absl::DeadlineExceededError("timed out");
  }

  // These wait, and return false if the call is over. Finish then says why.
  bool Write(const grpc::ByteBuffer& message, grpc::WriteOptions options = {}) {
    if (!Await(writer_)) return false;
    StartWrite(message, options);
    return Await(writer_);
  }
  void WritesDone() {
    if (Await(writer_)) StartWritesDone();
  }
  bool Read() {
    if (!reader_.has_failed) StartRead();
    return Await(reader_);
  }

  absl::Status Finish() {
    Await(writer_);
    Await(reader_);
    if (!outcome_) {
      state_->call->Finish(&state_->status, Begin(reader_));
      Await(reader_);
    }
    if (!outcome_) outcome_ = FromGrpc(state_->status);
    return *outcome_;
  }

 private:
  using State = GrpcCall<grpc::GenericClientAsyncReaderWriter>;
  struct Step {
    bool is_pending = false;
    bool has_failed = false;
  };

  static Step* Begin(Step& step) {
    step.is_pending = true;
    return &step;
  }
  bool Await(const Step& step) {
    while (step.is_pending) AwaitStep();
    return !step.has_failed;
  }

  Timeout timeout_;
  std::unique_ptr<State> state_ = std::make_unique<State>();  // Null after a timeout.
  Step writer_;
  Step reader_;
  std::optional<absl::Status> outcome_;
};

}  // namespace hashery::internal

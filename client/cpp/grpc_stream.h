#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "client/cpp/retrier.h"

namespace hashery::internal {

inline std::chrono::system_clock::time_point GrpcDeadline(Timeout timeout) {
  if (!timeout) return std::chrono::system_clock::time_point::max();
  return std::chrono::system_clock::now() + std::min(*timeout, kLongestWait);
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  std::string message = status.error_message();
  // gRPC wraps the system's words in several layers of its own.
  if (absl::StartsWith(message, "failed to connect") && absl::StrContains(message, ": ")) {
    message.erase(0, message.rfind(": ") + 2);
  }
  return {static_cast<absl::StatusCode>(status.error_code()), message};
}

// A streaming call of any kind, in raw bytes, with at most one read and one write under way. It
// waits on a queue of its own, so that the timeout holds for each step and not for the whole call.
// Destroying it before Finish cancels it.
class GrpcStream {
 public:
  GrpcStream(grpc::GenericStub stub, const std::string& method, Timeout timeout)
      : timeout_(timeout), call_(stub.PrepareCall(&context_, method, &queue_)) {
    call_->StartCall(Begin(writer_));
  }
  GrpcStream(const GrpcStream&) = delete;
  GrpcStream& operator=(const GrpcStream&) = delete;
  ~GrpcStream() {
    if (!outcome_) context_.TryCancel();
    Finish().IgnoreError();
  }

  void set_timeout(Timeout timeout) { timeout_ = timeout; }
  bool is_writing() const { return writer_.is_pending; }
  bool is_reading() const { return reader_.is_pending; }
  bool has_write_failed() const { return writer_.has_failed; }
  // Also at the end of the replies.
  bool has_read_failed() const { return reader_.has_failed; }

  void StartWrite(const grpc::ByteBuffer& message, grpc::WriteOptions options) {
    call_->Write(message, options, Begin(writer_));
  }
  void StartWritesDone() { call_->WritesDone(Begin(writer_)); }
  void StartRead(grpc::ByteBuffer& message) { call_->Read(&message, Begin(reader_)); }

  // Waits until a step that is under way ends.
  void AwaitStep() {
    void* tag = nullptr;
    bool succeeded = false;
    if (queue_.AsyncNext(&tag, &succeeded, GrpcDeadline(timeout_)) ==
        grpc::CompletionQueue::TIMEOUT) {
      timed_out_ = true;
      context_.TryCancel();
      queue_.Next(&tag, &succeeded);
    }
    *static_cast<Step*>(tag) = {.has_failed = !succeeded || timed_out_};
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
  bool Read(grpc::ByteBuffer& message) {
    StartRead(message);
    return Await(reader_);
  }

  absl::Status Finish() {
    if (outcome_) return *outcome_;
    Await(writer_);
    Await(reader_);
    grpc::Status status;
    call_->Finish(&status, Begin(reader_));
    Await(reader_);
    outcome_ = timed_out_ ? absl::DeadlineExceededError("timed out") : FromGrpc(status);
    return *outcome_;
  }

 private:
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
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  Step writer_;
  Step reader_;
  bool timed_out_ = false;
  std::optional<absl::Status> outcome_;
};

}  // namespace hashery::internal

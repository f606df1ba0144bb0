#pragma once

#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/support/async_stream.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "absl/strings/match.h"
#include "client/cpp/transport.h"
#include "engine/core/status.h"
#include "hashery/v1/storage.grpc.pb.h"

namespace hashery::internal {

inline std::chrono::system_clock::time_point Deadline(Timeout timeout) {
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

// One stream's steps, taken one at a time. They wait on a queue of their own, so that the timeout
// holds for each step and not for the whole stream.
class GrpcSteps {
 public:
  explicit GrpcSteps(Timeout timeout) : timeout_(timeout) {}

  void set_timeout(Timeout timeout) { timeout_ = timeout; }
  grpc::ClientContext* context() { return &context_; }
  grpc::CompletionQueue* queue() { return &queue_; }
  const std::optional<absl::Status>& outcome() const { return outcome_; }

  // Whether the pending step succeeded in time.
  bool Wait() {
    void* tag = nullptr;
    bool succeeded = false;
    if (queue_.AsyncNext(&tag, &succeeded, Deadline(timeout_)) != grpc::CompletionQueue::TIMEOUT) {
      return succeeded;
    }
    timed_out_ = true;
    context_.TryCancel();
    queue_.Next(&tag, &succeeded);
    return false;
  }

  // Learns the outcome, unless it is known.
  template <typename Stream>
  void Finish(Stream& stream) {
    if (outcome_) return;
    grpc::Status status;
    stream.Finish(&status, this);
    Wait();
    outcome_ = timed_out_ ? absl::DeadlineExceededError("timed out") : FromGrpc(status);
  }

  template <typename Stream>
  void Abandon(Stream& stream) {
    if (!outcome_) context_.TryCancel();
    Finish(stream);
  }

 private:
  Timeout timeout_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  bool timed_out_ = false;
  std::optional<absl::Status> outcome_;
};

template <typename Message>
class GrpcDownload final : public Download<Message> {
 public:
  template <typename Stub, typename Method, typename Request>
  GrpcDownload(Stub& stub, Method start, const Request& request, Timeout timeout)
      : steps_(timeout), reader_((stub.*start)(steps_.context(), request, steps_.queue(), this)) {
    if (!steps_.Wait()) steps_.Finish(*reader_);
  }
  ~GrpcDownload() override { steps_.Abandon(*reader_); }

  absl::StatusOr<bool> Next(Message& message, Timeout timeout) override {
    if (!steps_.outcome()) {
      steps_.set_timeout(timeout);
      reader_->Read(&message, this);
      if (steps_.Wait()) return true;
      steps_.Finish(*reader_);
    }
    HASHERY_RETURN_IF_ERROR(*steps_.outcome());
    return false;
  }

 private:
  GrpcSteps steps_;
  const std::unique_ptr<grpc::ClientAsyncReader<Message>> reader_;
};

class GrpcUpload final : public Upload {
 public:
  GrpcUpload(v1::StorageService::Stub& stub, Timeout timeout)
      : steps_(timeout),
        writer_(stub.AsyncRestore(steps_.context(), &session_, steps_.queue(), this)) {
    if (!steps_.Wait()) steps_.Finish(*writer_);
  }
  ~GrpcUpload() override { steps_.Abandon(*writer_); }

  bool Write(const v1::RestoreRequest& piece) override {
    if (steps_.outcome()) return false;
    writer_->Write(piece, this);
    if (steps_.Wait()) return true;
    steps_.Finish(*writer_);
    return false;
  }

  absl::StatusOr<v1::Session> Finish() override {
    if (!steps_.outcome()) {
      writer_->WritesDone(this);
      steps_.Wait();
      steps_.Finish(*writer_);
    }
    HASHERY_RETURN_IF_ERROR(*steps_.outcome());
    return session_;
  }

 private:
  GrpcSteps steps_;
  v1::Session session_;
  const std::unique_ptr<grpc::ClientAsyncWriter<v1::RestoreRequest>> writer_;
};

}  // namespace hashery::internal

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "client/cpp/request_ids.h"
#include "client/cpp/retrier.h"
#include "client/cpp/transport.h"
#include "engine/core/limits.h"
#include "engine/core/names.h"
#include "proto/convert.h"

namespace hashery::internal {

// A write that the server applies once, however often it is sent.
template <typename Request>
concept HasRequestId = requires(Request request) { request.mutable_request_id(); };

// Calls to one server, with request ids and retries, over any transport. Thread-safe.
class Connection {
 public:
  // Succeeds once the server has answered.
  static absl::StatusOr<std::shared_ptr<const Connection>> Open(absl::string_view address,
                                                                const ConnectOptions& options);

  // Refuses a request of this size if the server would, so that its bytes are never copied.
  absl::Status CheckRequestSize(int64_t bytes) const;

  // For a read, or a call that changes nothing more the second time.
  template <typename Request>
    requires(!HasRequestId<Request>)
  auto Call(const Request& request) const {
    return Retry(Effect::kRepeatable, request);
  }

  template <HasRequestId Request>
  auto Write(Request& request) const {
    const RequestId id = ids_.Take();
    ToProto(id, request.mutable_request_id());
    auto reply = Retry(Effect::kWrite, request);
    ids_.Release(id);
    return reply;
  }

  // For a write that has no id. It waits for the server as others do, and is then sent once.
  template <typename Request>
  absl::Status WriteOnce(const Request& request) const {
    return RunOnce([&](Timeout timeout) { return transport_->Send(request, timeout).status(); });
  }

  // The same for a restore. `send` gets the most bytes that a piece may carry, and writes them all.
  absl::StatusOr<v1::Session> Restore(
      absl::FunctionRef<absl::Status(Upload&, int64_t piece_bytes)> send) const;

  // The replies to a request, which is sent again until the first of them has come. It keeps the
  // connection open, and destroying it cancels the rest.
  template <typename Request, typename Message>
  class Stream {
   public:
    Stream(std::shared_ptr<const Connection> connection, Request request)
        : connection_(std::move(connection)),
          request_(std::move(request)),
          replies_(connection_->transport_->Start(request_, connection_->retrier_.timeout())) {}

    // Returns false at the end. After that or an error, it gives the same again.
    absl::StatusOr<bool> Next(Message& message) {
      if (!more_.ok()) return more_;
      const Retrier& retrier = connection_->retrier_;
      const auto attempt = [&](Timeout timeout) {
        if (!more_.ok()) replies_ = connection_->transport_->Start(request_, timeout);
        more_ = replies_->Next(message, timeout);
        return more_.status();
      };
      const absl::Status status =
          std::exchange(has_begun_, true)
              ? retrier.Explain(Effect::kRepeatable, attempt(retrier.timeout()))
              : retrier.Run(Effect::kRepeatable, attempt);
      if (!status.ok()) more_ = status;
      return more_;
    }

   private:
    const std::shared_ptr<const Connection> connection_;
    const Request request_;
    std::unique_ptr<Download<Message>> replies_;
    bool has_begun_ = false;
    absl::StatusOr<bool> more_ = true;
  };

 private:
  Connection(absl::string_view address, const ConnectOptions& options);

  static absl::Status TooLargeToEncode(int64_t bytes);
  absl::Status LearnLimit(Timeout timeout) const;
  absl::Status AwaitServer() const;
  absl::Status RunOnce(Retrier::Attempt attempt) const;

  template <typename Request>
  auto Retry(Effect effect, const Request& request) const {
    decltype(transport_->Send(request, Timeout())) reply;
    // Past 2 GiB, gRPC ends the process when it serialises a message.
    const auto bytes = static_cast<int64_t>(request.ByteSizeLong());
    const auto attempt = [&](Timeout timeout) {
      reply = transport_->Send(request, timeout);
      return reply.status();
    };
    const absl::Status status =
        bytes > kLargestMessageBytes ? TooLargeToEncode(bytes) : retrier_.Run(effect, attempt);
    if (!status.ok()) reply = status;
    return reply;
  }

  const std::unique_ptr<Transport> transport_;
  const Retrier retrier_;
  mutable RequestIds ids_;
  mutable std::atomic<int64_t> server_limit_ = 0;
};

}  // namespace hashery::internal

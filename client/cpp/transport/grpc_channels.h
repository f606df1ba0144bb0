#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/calls/messages.h"
#include "client/cpp/transport/buffer_pool.h"
#include "client/cpp/transport/credentials.h"
#include "client/cpp/transport/local_token.h"
#include "engine/core/internal/mutex.h"
#include "hashery/v1/storage.pb.h"
#include "proto/attachments.h"

namespace grpc {
class ByteBuffer;
class Channel;
}  // namespace grpc

namespace hashery::internal {

class ReplyWaiter;

// `named` is the address as the user gave it, whose host a certificate must be for.
std::shared_ptr<grpc::Channel> OpenChannel(absl::string_view address, absl::string_view named,
                                           const std::optional<Credentials::Tls>& tls);

// Sends the next piece of a restore. Returns false if the call is over.
using WritePiece = absl::FunctionRef<bool(const v1::RestoreRequest&)>;

// Takes the answer to each request in turn, and says whether to go on.
using TakeAnswer = absl::FunctionRef<bool(absl::StatusOr<Answer>)>;

// Calls a server over gRPC, on connections that it opens as they are needed. Each call is sent
// once. When a method returns, gRPC has let go of the caller's tensors. Thread-safe.
class GrpcChannels {
 public:
  // `address` has come from ParseAddresses. Large replies go into private memory from `pool`.
  GrpcChannels(std::string address, Credentials credentials, int count,
               std::shared_ptr<BufferPool> pool);
  GrpcChannels(const GrpcChannels&) = delete;
  GrpcChannels& operator=(const GrpcChannels&) = delete;
  ~GrpcChannels();

  // Whether the first channel has a connection, or comes to have one in this time.
  bool AwaitConnection(std::chrono::milliseconds patience);

  absl::StatusOr<Answer> Call(Request& request, Timeout timeout);

  // The timeout holds for each step of a stream, and not for all of it.

  // On one stream of PipelineService. An error is that of the stream, for the requests unanswered.
  absl::Status CallInOrder(std::span<Request> requests, Timeout timeout, TakeAnswer take);
  absl::StatusOr<std::unique_ptr<Download<Answer>>> Scan(const ScanRequest& request,
                                                         Timeout timeout);

  absl::StatusOr<v1::Session> Snapshot(const v1::SnapshotRequest& request, Timeout timeout);
  // For a backup or a hold, whose replies have no tensors.
  absl::StatusOr<std::unique_ptr<Download<google::protobuf::Message>>> Replies(
      const google::protobuf::Message& request, Timeout timeout);
  // `send` writes all the pieces. Its error cancels the restore.
  absl::StatusOr<v1::Session> Restore(absl::FunctionRef<absl::Status(WritePiece)> send,
                                      Timeout timeout);

 private:
  // A connection, and the token that may go over it.
  struct Route {
    std::shared_ptr<grpc::Channel> channel;
    std::string token;
  };

  // Once a server has had a local token, this fails while no server at the address has one.
  absl::StatusOr<Route> RouteOn(int number);
  // Moves to the local token of the server that runs now. False if there is none.
  bool FindLocalToken() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // After a refusal: whether the server is not the one that this token was chosen for.
  bool IsOutdated(const std::string& token);
  // Later calls open another connection in its place.
  void Forget(int number);
  // `bytes` is about what the request and its reply hold.
  absl::Status CallUnary(int channel, const google::protobuf::Message& request,
                         const Attachments& attachments, int64_t bytes, Timeout timeout,
                         grpc::ByteBuffer& reply);

  const std::string address_;
  const Credentials credentials_;
  const std::shared_ptr<BufferPool> pool_;
  const std::unique_ptr<ReplyWaiter> waiter_;
  Mutex mutex_;
  std::shared_ptr<const LocalToken> local_token_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<grpc::Channel>> channels_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hashery::internal

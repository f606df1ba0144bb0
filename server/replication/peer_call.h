#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/transport/credentials.h"
#include "grpcpp/client_context.h"
#include "grpcpp/support/sync_stream.h"
#include "hashery/v1/replication.pb.h"

namespace hashery::replication {

// One call of ReplicationService.Follow, on a connection of its own, made as any client's would be.
// One thread may read while another writes, and any may cancel.
class PeerCall {
 public:
  // `dial` has the token and the TLS settings. With a `timeout`, the whole call ends by then.
  PeerCall(std::string address, const ConnectOptions& dial,
           std::optional<std::chrono::milliseconds> timeout = std::nullopt);
  PeerCall(const PeerCall&) = delete;
  PeerCall& operator=(const PeerCall&) = delete;
  ~PeerCall();

  // Sends the hello, and gives the server's standing.
  absl::StatusOr<v1::Standing> Greet(const v1::FollowRequest& hello);
  bool Write(const v1::FollowRequest& message) { return stream_->Write(message); }
  bool Read(grpc::ByteBuffer& buffer) { return stream_->Read(&buffer); }
  void Cancel() { context_.TryCancel(); }
  // After a read has failed, while nobody writes: why.
  absl::Status Finish();

 private:
  const std::string address_;
  const absl::StatusOr<internal::Credentials> credentials_;
  grpc::ClientContext context_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::FollowRequest, grpc::ByteBuffer>> stream_;
};

}  // namespace hashery::replication

#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "grpcpp/support/byte_buffer.h"
#include "server/dispatch.h"
#include "server/grpc/rpc.h"

namespace hashery {

// From the metadata "authorization: Bearer TOKEN".
Credential CredentialOf(const Tokens& tokens, const grpc::ServerContextBase& rpc);

// Cuts a long message short. It travels as metadata, and a client that finds that too long reports
// another error in its place.
grpc::Status ToGrpc(const absl::Status& status);

// Parses a request within the server's bounds. Its large tensors go to pinned memory.
absl::StatusOr<Attachments> ParseRequest(Device& device, grpc::ByteBuffer& request,
                                         google::protobuf::Message& message);

// One request and its reply on their way through gRPC, alone or in a stream. Each large tensor is
// copied once into pinned memory, and gRPC sends the reply's straight from there.
class GrpcCall : public std::enable_shared_from_this<GrpcCall> {
 public:
  // What a reply is encoded as.
  enum class Form : uint8_t { kOutcome, kOwnMessage };
  // An invalid buffer stands for the end of a scan.
  using Finish = std::function<void(absl::StatusOr<grpc::ByteBuffer>)>;

  // `rpc` must stay until the call has finished.
  GrpcCall(ServerContext& context, const Rpc& rpc, const Credential& credential, Form form)
      : context_(context),
        rpc_(rpc),
        credential_(credential),
        form_(form),
        queued_(context.admission) {}

  // Reads the request into `message`, which is operation() or one of its fields, and frees it. A
  // long one is read on a thread that can wait. `then` follows on the same thread, and is told what
  // work that thread may be lent for.
  void Receive(grpc::ByteBuffer& request, google::protobuf::Message& message,
               const std::function<void(const absl::Status&, Caller::Lends)>& then);
  v1::Operation& operation() { return operation_; }

  // Use one of these, once. They never call `finish` on the device's or the disk's threads.
  void Run(Caller::Lends lends, Finish finish);
  void RunForPage(absl::string_view scan_name, const NextPage& next_page, Finish finish);
  void Refuse(const absl::Status& reason, const Finish& finish);
  // After Run: what the request and its reply are expected to take.
  int64_t expected_bytes() const { return queued_.job_bytes(); }

 private:
  void Start(Caller::Lends lends, Finish finish,
             absl::FunctionRef<void(const Caller&, const Answer&)> submit);
  absl::Status Read(grpc::ByteBuffer& request, google::protobuf::Message& message);
  absl::Status CheckStillWaiting(Caller::Wait wait) const;
  bool HasSmallJob() const;
  void Deliver();
  absl::StatusOr<grpc::ByteBuffer> Encode();

  ServerContext& context_;
  const Rpc& rpc_;
  const Credential credential_;
  const Form form_;
  const Metrics::Clock::time_point arrival_ = Metrics::Clock::now();
  absl::string_view scan_name_;
  int64_t request_bytes_ = 0;
  QueuedBytes queued_;
  v1::Operation operation_;
  Attachments attachments_;
  Deadline deadline_;
  // From the start until the reply is delivered.
  std::shared_ptr<GrpcCall> self_;
  Finish finish_;
  absl::StatusOr<Reply> reply_;
  // Whichever comes first sets it: the answer, or the return from submitting. The other delivers.
  std::atomic_flag is_half_done_;
};

}  // namespace hashery

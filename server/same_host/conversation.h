#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "server/same_host/call_handler.h"
#include "server/same_host/framed_socket.h"
#include "server/same_host/staging_buffers.h"
#include "server/same_host/table_offer.h"

namespace hashery {

// Answers the requests of one socket of the same-host channel, on the calling thread. When the
// device is free, that thread runs them too, so that a call wakes nobody else.
class Conversation final : public CallHandler {
 public:
  // Gives a client's buffers.
  using Greet = absl::FunctionRef<absl::StatusOr<std::shared_ptr<StagingBuffers>>(
      const v1::Hello&, const Credential&)>;

  // `spinners` bounds the threads that poll for a moment before they sleep.
  Conversation(ServerContext& context, FramedSocket& socket, Allowance& spinners)
      : CallHandler(context, /*is_guest=*/false), socket_(socket), spinners_(spinners) {}

  // Returns when the socket is of no more use.
  void Run(Greet greet);

  static void SendStatus(const FramedSocket& socket, const absl::Status& status);

 private:
  // A call to dozens of tables has hundreds of small messages, which an arena allocates at once.
  struct Messages {
    google::protobuf::Arena arena;
    v1::SameHostRequest& received = *v1::SameHostRequest::default_instance().New(&arena);
    v1::SameHostReply& to_send = *v1::SameHostReply::default_instance().New(&arena);
  };

  struct Exchange : Messages, Call {
    explicit Exchange(Admission& admission) : Call(admission, received, to_send) {}

    Attachments reply_attachments;
    FileDescriptor passed;
  };

  // Answers the hello, and any challenge before it.
  absl::Status Welcome(Greet greet);
  absl::StatusOr<v1::SameHostRequest> ReadOpening();
  void SendProof(const std::string& proof) const;
  bool AnswerNext();
  absl::Status Read(int64_t length, Exchange& exchange);
  absl::Status Handle(Exchange& exchange);
  absl::Status Map(Exchange& exchange);

  absl::StatusOr<SharedRange> FindBuffer(uint64_t buffer, int64_t offset,
                                         int64_t bytes) const override {
    return buffers_->Find(buffer, offset, bytes);
  }
  bool HasCaller() const override { return socket_.HasPeer(); }
  void Spin(absl::FunctionRef<bool()> is_ready, std::chrono::microseconds time) const override;

  FramedSocket& socket_;
  Allowance& spinners_;
  std::shared_ptr<StagingBuffers> buffers_;
  TableOffer offer_;
};

}  // namespace hashery

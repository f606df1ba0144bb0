#pragma once

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "server/dispatch.h"
#include "server/same_host/framed_socket.h"
#include "server/same_host/staging_buffers.h"

namespace hashery {

// Answers the requests of one socket of the same-host channel, on the calling thread. When the
// device is free, that thread runs them too, so that a call wakes nobody else.
class Conversation {
 public:
  // Gives a client's buffers.
  using Greet = absl::FunctionRef<absl::StatusOr<std::shared_ptr<StagingBuffers>>(
      const v1::Hello&, const Credential&)>;

  // `spinners` bounds the threads that poll for a moment before they sleep.
  Conversation(ServerContext& context, FramedSocket& socket, Allowance& spinners)
      : context_(context), socket_(socket), spinners_(spinners) {}

  // Returns when the socket is of no more use.
  void Run(Greet greet);

  static void SendStatus(const FramedSocket& socket, const absl::Status& status);

 private:
  // One request and its reply.
  struct Exchange {
    explicit Exchange(Admission& admission) : queued(admission) {}

    const Metrics::Clock::time_point arrival = Metrics::Clock::now();
    QueuedBytes queued;
    // A call to dozens of tables has hundreds of small messages, which this allocates at once.
    google::protobuf::Arena arena;
    v1::SameHostRequest& request = *v1::SameHostRequest::default_instance().New(&arena);
    Attachments request_attachments;
    SharedRange reply_buffer;
    v1::SameHostReply reply;
    Attachments reply_attachments;
    FileDescriptor passed;
  };

  // Answers the hello, and any challenge before it.
  absl::Status Welcome(Greet greet);
  absl::StatusOr<v1::SameHostRequest> ReadOpening();
  void SendProof(const std::string& proof) const;
  bool AnswerNext();
  void CountCall(const Exchange& exchange, const absl::Status& status);
  absl::Status Read(int64_t length, Exchange& exchange);
  absl::Status Handle(Exchange& exchange);
  absl::Status RunOperation(Exchange& exchange);
  absl::Status ReadPage(NextPage scan, Exchange& exchange);
  absl::Status SubmitAndWait(Exchange& exchange, const Deadline& deadline,
                             absl::FunctionRef<void(const Caller&, const Answer&)> submit);
  absl::Status Place(ReplyTensors tensors, Exchange& exchange) const;
  void SpinIfCoreIsFree(absl::FunctionRef<bool()> is_ready) const;

  ServerContext& context_;
  FramedSocket& socket_;
  Allowance& spinners_;
  std::shared_ptr<StagingBuffers> buffers_;
  Credential credential_;
  NextPage scan_;
  // The last scan's name in the metrics, which its later pages count under.
  absl::string_view scan_name_ = "scan";
};

}  // namespace hashery

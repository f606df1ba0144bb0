#pragma once

#include <chrono>
#include <span>

#include "absl/functional/function_ref.h"
#include "hashery/v1/same_host.pb.h"
#include "server/dispatch.h"

namespace hashery {

// Runs one caller's operations and scans, in the messages of same_host.proto, on the calling
// thread. A subclass carries them: on a socket, or within the process.
class CallHandler {
 public:
  CallHandler(const CallHandler&) = delete;
  CallHandler& operator=(const CallHandler&) = delete;
  virtual ~CallHandler() = default;

 protected:
  // One request and its reply.
  struct Call {
    Call(Admission& admission, const v1::SameHostRequest& request, v1::SameHostReply& reply)
        : queued(admission), request(request), reply(reply) {}

    const Metrics::Clock::time_point arrival = Metrics::Clock::now();
    QueuedBytes queued;
    const v1::SameHostRequest& request;
    int64_t message_bytes = 0;
    Attachments request_attachments;
    SharedRange reply_buffer;
    std::span<const SharedRange> rooms;
    v1::SameHostReply& reply;
    // The reply's tensors that are not in the reply buffer. Their messages are still empty.
    ReplyTensors unplaced;
    // Whether the answer came from another thread, which may hold the results for a moment longer.
    bool has_shared_results = false;
  };

  CallHandler(ServerContext& context, bool is_guest) : context_(context), is_guest_(is_guest) {}

  ServerContext& context() const { return context_; }
  const Credential& credential() const { return credential_; }
  void SetCredential(const Credential& credential) { credential_ = credential; }

  absl::Status CheckRequestSize(int64_t bytes) const;
  // For an operation, a scan or its next page. Any other request ends the scan, and is refused.
  absl::Status Run(Call& call);
  absl::Status SubmitAndWait(Call& call, const Deadline& deadline,
                             absl::FunctionRef<void(const Caller&, const Answer&)> submit);
  void Count(const Call& call, const absl::Status& status);

 private:
  // A checked part of one of the caller's buffers.
  virtual absl::StatusOr<SharedRange> FindBuffer(uint64_t buffer, int64_t offset,
                                                 int64_t bytes) const = 0;
  virtual bool HasCaller() const = 0;
  // May poll for this long, before the thread sleeps.
  virtual void Spin(absl::FunctionRef<bool()> is_ready, std::chrono::microseconds time) const = 0;

  absl::Status RunOperation(Call& call);
  absl::Status ReadPage(NextPage scan, Call& call);
  absl::Status Place(ReplyTensors tensors, Call& call) const;

  ServerContext& context_;
  const bool is_guest_;
  Credential credential_;
  NextPage scan_;
  // The last scan's name in the metrics, which its later pages count under.
  absl::string_view scan_name_ = "scan";
};

// Refuses a part that is not within the buffer of this number.
absl::StatusOr<std::span<std::byte>> PartOfBuffer(std::span<std::byte> whole, uint64_t buffer,
                                                  int64_t offset, int64_t bytes);
// Describes a tensor whose elements are in one of the caller's buffers.
void SetStaged(const ReplyTensor& tensor, uint64_t buffer, int64_t offset);

}  // namespace hashery

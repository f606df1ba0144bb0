#include "server/grpc/grpc_call.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "engine/device/trace_range.h"
#include "engine/transfer/outputs.h"
#include "proto/grpc_bytes.h"
#include "proto/spinning.h"

namespace hashery {

Credential CredentialOf(const Tokens& tokens, const grpc::ServerContextBase& rpc) {
  constexpr absl::string_view kScheme = "Bearer ";
  if (!tokens.are_needed()) return std::nullopt;
  const auto entry = rpc.client_metadata().find("authorization");
  if (entry == rpc.client_metadata().end()) return std::nullopt;
  const absl::string_view value(entry->second.data(), entry->second.size());
  if (!absl::StartsWithIgnoreCase(value, kScheme)) return std::nullopt;
  return tokens.CredentialOf(absl::StripAsciiWhitespace(value.substr(kScheme.size())));
}

grpc::Status ToGrpc(const absl::Status& status) {
  constexpr size_t kLongestMessage = 2048;
  std::string message(status.message().substr(0, kLongestMessage));
  if (status.message().size() > kLongestMessage) message += "...";
  return {static_cast<grpc::StatusCode>(status.code()), message};  // Abseil's codes are gRPC's.
}

absl::StatusOr<Attachments> ParseRequest(Device& device, grpc::ByteBuffer& request,
                                         google::protobuf::Message& message) {
  const auto allocate = [&](int64_t bytes) { return NewAttachment(device, bytes); };
  return FromByteBuffer(request, message, allocate, kRequestBounds);
}

void GrpcCall::Receive(grpc::ByteBuffer& request, google::protobuf::Message& message,
                       const std::function<void(const absl::Status&, Caller::Lends)>& then) {
  const auto bytes = static_cast<int64_t>(request.Length());
  // A stranger's message is neither counted nor parsed.
  absl::Status admitted = context_.tokens.Authenticate(credential_).status();
  if (admitted.ok()) admitted = queued_.AdmitMessage(bytes);
  if (!admitted.ok()) {
    request.Clear();
    return then(admitted, Caller::Lends::kNoThread);
  }
  const auto read = [self = shared_from_this(), &request, &message, then](Caller::Lends lends) {
    then(self->Read(request, message), lends);
  };
  request_bytes_ = bytes;
  const bool is_long = bytes > kLongestShortMessage;
  if (is_long) rpc_.loop().ExpectLoad();
  if (!is_long || !context_.receivers.Post([read] { read(Caller::Lends::kThreadForAnyWork); })) {
    // The thread is then of more use to the next call, and queued requests share a launch.
    read(rpc_.loop().IsBehind() ? Caller::Lends::kNoThread : Caller::Lends::kThreadForBriefWork);
  }
}

absl::Status GrpcCall::Read(grpc::ByteBuffer& request, google::protobuf::Message& message) {
  const TraceRange range("receive");
  HASHERY_ASSIGN_OR_RETURN(attachments_, ParseRequest(context_.runtime.device(), request, message));
  deadline_ = Deadline(operation_);
  return absl::OkStatus();
}

void GrpcCall::Run(Caller::Lends lends, Finish finish) {
  Start(lends, std::move(finish), [this](const Caller& caller, const Answer& answer) {
    // From here on the runtime keeps only those that it still needs.
    const Attachments attachments = std::move(attachments_);
    const auto read = [&](const v1::Tensor& tensor) { return FromProto(tensor, attachments); };
    Dispatch(context_, credential_, operation_, read, caller, answer);
  });
}

void GrpcCall::Refuse(const absl::Status& reason, const Finish& finish) {
  queued_.Release();
  context_.metrics.CountCall(NameOf(operation_), reason, arrival_);
  finish(reason);
}

void GrpcCall::RunForPage(absl::string_view scan_name, const NextPage& next_page, Finish finish) {
  scan_name_ = scan_name;
  Start(Caller::Lends::kNoThread, std::move(finish), next_page);
}

void GrpcCall::Start(Caller::Lends lends, Finish finish,
                     absl::FunctionRef<void(const Caller&, const Answer&)> submit) {
  finish_ = std::move(finish);
  // The runtime may keep copies of its callbacks for a while, and those keep nothing alive.
  self_ = shared_from_this();
  const Caller caller{
      .admit = [this](int64_t bytes) { return queued_.AdmitJob(bytes); },
      .check_still_waiting = [this](Caller::Wait wait) { return CheckStillWaiting(wait); },
      .lends = lends,
      .fetches = Caller::Fetches::kLargeResults};
  const bool is_brief = lends == Caller::Lends::kThreadForBriefWork;
  submit(caller, [this, is_brief](absl::StatusOr<Reply> reply) {
    reply_ = std::move(reply);
    if (!is_half_done_.test_and_set()) return;
    const auto deliver = [this] { Deliver(); };
    if (is_brief && HasSmallJob() && rpc_.loop().OfferToLeader(deliver)) return;
    if (!context_.repliers.Post(deliver)) Deliver();
  });
  // A small find is answered sooner than another thread would wake to deliver it.
  static const bool has_core_to_spare = MostSpinners() > 0;
  if (has_core_to_spare && is_brief && operation_.has_find()) {
    SpinUntil([this] { return is_half_done_.test(); });
  }
  if (is_brief && HasSmallJob() && !is_half_done_.test()) rpc_.loop().ExpectOffer();
  if (is_half_done_.test_and_set()) Deliver();
}

// Such a job leaves no results on the GPU. A call without a job may have a reply of any size.
bool GrpcCall::HasSmallJob() const {
  return expected_bytes() > 0 && expected_bytes() < kLargeTensorBytes;
}

absl::Status GrpcCall::CheckStillWaiting(Caller::Wait wait) const {
  context_.metrics.CountWait(wait);
  if (rpc_.context().deadline() <= std::chrono::system_clock::now()) return DeadlineHasPassed();
  return rpc_.has_ended() ? CallerHasGone() : deadline_.Check();
}

void GrpcCall::Deliver() {
  const std::shared_ptr<GrpcCall> self = std::move(self_);
  const TraceRange range("reply");
  absl::StatusOr<grpc::ByteBuffer> encoded = Encode();
  context_.metrics.CountCall(scan_name_.empty() ? NameOf(operation_) : scan_name_, encoded.status(),
                             arrival_);
  const auto reply_bytes = static_cast<int64_t>(encoded.ok() ? encoded->Length() : 0);
  rpc_.loop().ExpectCallsLike(std::max(request_bytes_, reply_bytes));
  // So that a caller who has its answer finds its queued bytes given back.
  queued_.Release();
  std::exchange(finish_, nullptr)(std::move(encoded));
}

absl::StatusOr<grpc::ByteBuffer> GrpcCall::Encode() {
  HASHERY_ASSIGN_OR_RETURN(Reply reply, std::move(reply_));
  if (reply == nullptr) return grpc::ByteBuffer();
  v1::Outcome outcome;
  ReplyTensors tensors;
  std::exchange(reply, nullptr)(outcome, tensors);
  HASHERY_ASSIGN_OR_RETURN(const Attachments attachments,
                           AttachTensors(context_.runtime.device(), std::move(tensors)));
  const google::protobuf::Message* message = &outcome;
  if (form_ == Form::kOwnMessage) {
    message = &v1::Outcome::GetReflection()->GetMessage(
        outcome, v1::Outcome::descriptor()->FindFieldByNumber(outcome.reply_case()));
  }
  return ToByteBuffer(EncodeReply(context_.admission, *message, attachments));
}

}  // namespace hashery

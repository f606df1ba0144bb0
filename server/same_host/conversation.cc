#include "server/same_host/conversation.h"

#include <chrono>
#include <utility>

#include "engine/device/trace_range.h"
#include "proto/spinning.h"

namespace hashery {
namespace {

constexpr std::chrono::seconds kHelloPatience(10);
constexpr int64_t kLongestHello = 4096;

}  // namespace

void Conversation::SendStatus(const FramedSocket& socket, const absl::Status& status) {
  v1::SameHostReply reply;
  WriteFailure(status, *reply.mutable_outcome());
  socket.Send(EncodeWithAttachments(reply, {}));
}

void Conversation::Run(Greet greet) {
  socket_.SetPatience(kHelloPatience);
  if (const absl::Status status = Welcome(greet); !status.ok()) return SendStatus(socket_, status);
  socket_.SetPatience({});
  while (AnswerNext()) Spin([this] { return socket_.HasInput(); }, kSpinTime);
}

absl::Status Conversation::Welcome(Greet greet) {
  HASHERY_ASSIGN_OR_RETURN(v1::SameHostRequest request, ReadOpening());
  if (request.has_challenge()) {
    HASHERY_ASSIGN_OR_RETURN(const std::string proof,
                             context().invitations.Answer(request.challenge()));
    SendProof(proof);
    HASHERY_ASSIGN_OR_RETURN(request, ReadOpening());
  }
  if (!request.has_hello()) {
    return absl::UnauthenticatedError("the first request on a socket must be a hello");
  }
  HASHERY_ASSIGN_OR_RETURN(const Invitations::Guest guest,
                           context().invitations.Admit(request.hello().key()));
  SetCredential(guest.credential);
  HASHERY_RETURN_IF_ERROR(context().tokens.Authenticate(credential()).status());
  HASHERY_ASSIGN_OR_RETURN(buffers_, greet(request.hello(), credential()));
  SendProof(guest.proof);
  return absl::OkStatus();
}

// A message that is too long or malformed comes back empty.
absl::StatusOr<v1::SameHostRequest> Conversation::ReadOpening() {
  const std::optional<int64_t> length = socket_.StartMessage();
  if (!length) return absl::UnavailableError("no hello came before the server stopped waiting");
  v1::SameHostRequest request;
  if (*length > kLongestHello || !request.ParseFromZeroCopyStream(&socket_) ||
      socket_.ByteCount() != *length) {
    request.Clear();
  }
  return request;
}

void Conversation::SendProof(const std::string& proof) const {
  v1::SameHostReply reply;
  reply.mutable_outcome();
  reply.set_proof(proof);
  socket_.Send(EncodeWithAttachments(reply, {}));
}

bool Conversation::AnswerNext() {
  const std::optional<int64_t> length = socket_.StartMessage();
  if (!length) return false;
  Exchange exchange(context().admission);
  absl::Status status = CheckRequestSize(*length);
  bool goes_on = status.ok();
  if (goes_on) {
    status = Read(*length, exchange);
    goes_on = !absl::IsInvalidArgument(status) && socket_.SkipRest();
  }
  if (status.ok()) status = Handle(exchange);
  Count(exchange, status);
  const TraceRange range("reply");
  std::vector<SharedBytes> reply;
  if (status.ok())
    reply = EncodeReply(context().admission, exchange.reply, exchange.reply_attachments);
  exchange.queued.Release();
  if (status.ok()) return socket_.Send(reply, exchange.passed);
  SendStatus(socket_, status);
  return goes_on;
}

absl::Status Conversation::Read(int64_t length, Exchange& exchange) {
  const TraceRange range("receive");
  exchange.message_bytes = length;
  HASHERY_RETURN_IF_ERROR(context().tokens.Authenticate(credential()).status());
  HASHERY_RETURN_IF_ERROR(exchange.queued.AdmitMessage(length));
  const auto allocate = [this](int64_t bytes) {
    return NewAttachment(context().runtime.device(), bytes);
  };
  HASHERY_ASSIGN_OR_RETURN(
      exchange.request_attachments,
      DecodeWithAttachments(socket_, length, exchange.received, allocate, kRequestBounds));
  return absl::OkStatus();
}

absl::Status Conversation::Handle(Exchange& exchange) {
  using Request = v1::SameHostRequest;
  const Request& request = exchange.request;
  exchange.reply.mutable_outcome();
  if (request.has_next_piece()) {
    HASHERY_ASSIGN_OR_RETURN(exchange.passed, offer_.NextPiece());
    return absl::OkStatus();
  }
  offer_.End();
  if (request.has_map()) return Map(exchange);
  if (request.has_allocate()) {
    HASHERY_ASSIGN_OR_RETURN(
        exchange.passed, buffers_->Allocate(request.allocate(), *exchange.reply.mutable_buffer()));
    return absl::OkStatus();
  }
  if (request.request_case() == Request::kFree) return buffers_->Free(request.free());

  HASHERY_RETURN_IF_ERROR(CallHandler::Run(exchange));
  HASHERY_ASSIGN_OR_RETURN(exchange.reply_attachments,
                           AttachTensors(context().runtime.device(), std::move(exchange.unplaced)));
  return absl::OkStatus();
}

absl::Status Conversation::Map(Exchange& exchange) {
  context().freed_buffers.Sweep();
  HASHERY_ASSIGN_OR_RETURN(Admission::BufferShares shares, context().admission.AdmitBuffer(0));
  verbs::Map::Result table;
  const auto submit = [&](const Caller& caller, const Answer& answer) {
    StartMap(context(), credential(), exchange.request.map(), caller,
             [&table, answer](absl::StatusOr<verbs::Map::Result> result) {
               if (!result.ok()) return answer(result.status());
               table = *std::move(result);
               answer(Reply());
             });
  };
  HASHERY_RETURN_IF_ERROR(SubmitAndWait(exchange, Deadline(), submit));
  HASHERY_ASSIGN_OR_RETURN(
      exchange.passed,
      offer_.Begin(context(), std::move(table), std::move(shares), *exchange.reply.mutable_map()));
  return absl::OkStatus();
}

void Conversation::Spin(absl::FunctionRef<bool()> is_ready, std::chrono::microseconds time) const {
  if (is_ready()) return;
  if (const Allowance::Share core = spinners_.Take(1)) SpinUntil(is_ready, time);
}

}  // namespace hashery

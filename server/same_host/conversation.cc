#include "server/same_host/conversation.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <iterator>
#include <utility>

#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/byte_size.h"
#include "engine/device/trace_range.h"
#include "engine/transfer/outputs.h"
#include "proto/convert.h"
#include "proto/same_host_terms.h"
#include "proto/spinning.h"

namespace hashery {
namespace {

constexpr std::chrono::seconds kHelloPatience(10);
constexpr int64_t kLongestHello = 4096;

// A result that is made in the reply buffer must start where the protocol says that it does.
static_assert(kArrayAlignment % kStagedAlignment == 0);

absl::Status CheckRequestSize(int64_t bytes, int64_t limit) {
  if (bytes <= limit) return absl::OkStatus();
  return ResourceExhausted("the request holds ", bytes, " bytes, over the message size limit of ",
                           limit, " (", FormatByteSize(limit), ") that --max-message-size sets");
}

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
  while (AnswerNext()) SpinIfCoreIsFree([this] { return socket_.HasInput(); });
}

absl::Status Conversation::Welcome(Greet greet) {
  HASHERY_ASSIGN_OR_RETURN(v1::SameHostRequest request, ReadOpening());
  if (request.has_challenge()) {
    HASHERY_ASSIGN_OR_RETURN(const std::string proof,
                             context_.invitations.Answer(request.challenge()));
    SendProof(proof);
    HASHERY_ASSIGN_OR_RETURN(request, ReadOpening());
  }
  if (!request.has_hello()) {
    return absl::UnauthenticatedError("the first request on a socket must be a hello");
  }
  HASHERY_ASSIGN_OR_RETURN(const Invitations::Guest guest,
                           context_.invitations.Admit(request.hello().key()));
  credential_ = guest.credential;
  HASHERY_RETURN_IF_ERROR(context_.tokens.Authenticate(credential_).status());
  HASHERY_ASSIGN_OR_RETURN(buffers_, greet(request.hello(), credential_));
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
  Exchange exchange(context_.admission);
  absl::Status status = CheckRequestSize(*length, context_.runtime.options().max_message_bytes);
  bool goes_on = status.ok();
  if (goes_on) {
    status = Read(*length, exchange);
    goes_on = !absl::IsInvalidArgument(status) && socket_.SkipRest();
  }
  if (status.ok()) status = Handle(exchange);
  CountCall(exchange, status);
  const TraceRange range("reply");
  std::vector<SharedBytes> reply;
  if (status.ok())
    reply = EncodeReply(context_.admission, exchange.reply, exchange.reply_attachments);
  exchange.queued.Release();
  if (status.ok()) return socket_.Send(reply, exchange.passed);
  SendStatus(socket_, status);
  return goes_on;
}

void Conversation::CountCall(const Exchange& exchange, const absl::Status& status) {
  const v1::SameHostRequest& request = exchange.request;
  if (request.has_scan()) scan_name_ = "scan";
  if (request.has_scan_voxels()) scan_name_ = "scan_voxels";
  if (request.has_operation()) {
    context_.metrics.CountCall(NameOf(request.operation()), status, exchange.arrival);
  } else if (request.has_scan() || request.has_scan_voxels() || request.has_next_page()) {
    context_.metrics.CountCall(scan_name_, status, exchange.arrival);
  }
}

absl::Status Conversation::Read(int64_t length, Exchange& exchange) {
  const TraceRange range("receive");
  HASHERY_RETURN_IF_ERROR(context_.tokens.Authenticate(credential_).status());
  HASHERY_RETURN_IF_ERROR(exchange.queued.AdmitMessage(length));
  const auto allocate = [this](int64_t bytes) {
    return NewAttachment(context_.runtime.device(), bytes);
  };
  HASHERY_ASSIGN_OR_RETURN(
      exchange.request_attachments,
      DecodeWithAttachments(socket_, length, exchange.request, allocate, kRequestBounds));
  return absl::OkStatus();
}

absl::Status Conversation::Handle(Exchange& exchange) {
  using Request = v1::SameHostRequest;
  const Request& request = exchange.request;
  exchange.reply.mutable_outcome();
  if (request.has_allocate()) {
    HASHERY_ASSIGN_OR_RETURN(
        exchange.passed, buffers_->Allocate(request.allocate(), *exchange.reply.mutable_buffer()));
    return absl::OkStatus();
  }
  if (request.request_case() == Request::kFree) return buffers_->Free(request.free());

  // An open scan ends here, unless this request reads its next page.
  NextPage scan = std::exchange(scan_, nullptr);
  if (!request.has_next_page()) scan = nullptr;
  if (const v1::BufferRange& asked = request.reply_room(); request.has_reply_room()) {
    HASHERY_ASSIGN_OR_RETURN(
        exchange.reply_buffer,
        WithContext(buffers_->Find(asked.buffer(), asked.offset(), asked.bytes()), "reply_room"));
  }
  if (request.has_operation()) return RunOperation(exchange);
  if (request.has_scan()) scan = StartScan(context_, credential_, request.scan());
  if (request.has_scan_voxels()) scan = StartScan(context_, credential_, request.scan_voxels());
  if (scan != nullptr) return ReadPage(std::move(scan), exchange);
  if (request.has_next_page()) return absl::FailedPreconditionError("the socket has no open scan");
  if (request.has_hello() || request.has_challenge()) {
    return absl::FailedPreconditionError("the socket has had its hello");
  }
  return InvalidArgument("the message has no request that this server knows");
}

absl::Status Conversation::RunOperation(Exchange& exchange) {
  int64_t total = socket_.ByteCount();
  const auto read = [&](const v1::Tensor& tensor) -> absl::StatusOr<TensorView> {
    const v1::Tensor::Staged& place = tensor.staged();
    if (!tensor.has_staged()) return FromProto(tensor);
    if (place.buffer() == kAttachmentBuffer && !exchange.request_attachments.empty()) {
      return FromProto(tensor, exchange.request_attachments);
    }
    HASHERY_ASSIGN_OR_RETURN(TensorType type, TypeOf(tensor));
    HASHERY_ASSIGN_OR_RETURN(const int64_t bytes, type.CheckedBytes());
    HASHERY_ASSIGN_OR_RETURN(SharedRange range,
                             buffers_->Find(place.buffer(), place.offset(), bytes));
    HASHERY_RETURN_IF_ERROR(
        CheckRequestSize(total += bytes, context_.runtime.options().max_message_bytes));
    return TensorView{std::move(type), range.bytes, range.memory, std::move(range.owner),
                      /*is_shared=*/true};
  };
  const v1::Operation& operation = exchange.request.operation();
  return SubmitAndWait(exchange, Deadline(operation),
                       [&](const Caller& caller, const Answer& answer) {
                         Dispatch(context_, credential_, operation, read, caller, answer);
                       });
}

absl::Status Conversation::ReadPage(NextPage scan, Exchange& exchange) {
  HASHERY_RETURN_IF_ERROR(SubmitAndWait(exchange, Deadline(), scan));
  v1::Outcome& outcome = *exchange.reply.mutable_outcome();
  if (outcome.reply_case() != v1::Outcome::REPLY_NOT_SET) scan_ = std::move(scan);
  if (outcome.has_read_rows()) exchange.reply.set_allocated_rows(outcome.release_read_rows());
  if (outcome.has_find_voxels()) exchange.reply.set_allocated_voxels(outcome.release_find_voxels());
  return absl::OkStatus();
}

absl::Status Conversation::SubmitAndWait(
    Exchange& exchange, const Deadline& deadline,
    absl::FunctionRef<void(const Caller&, const Answer&)> submit) {
  struct Awaited {
    absl::StatusOr<Reply> reply;
    std::atomic<int> has_come = 0;
  };
  const auto awaited = std::make_shared<Awaited>();
  const Caller caller{
      .admit = [&exchange](int64_t bytes) { return exchange.queued.AdmitJob(bytes); },
      .check_still_waiting =
          [this, &deadline](Caller::Wait wait) {
            context_.metrics.CountWait(wait);
            // Asking the socket is not worth it for a request that has only just come.
            return wait > Caller::Wait::zero() && !socket_.HasPeer() ? CallerHasGone()
                                                                     : deadline.Check();
          },
      .lends = Caller::Lends::kThreadForAnyWork,
      .fetches = exchange.reply_buffer.memory == Memory::kGpu ? Caller::Fetches::kAllResults
                                                              : Caller::Fetches::kLargeResults,
      .reply_buffer = exchange.reply_buffer};
  submit(caller, [awaited](absl::StatusOr<Reply> reply) {
    awaited->reply = std::move(reply);
    awaited->has_come = 1;
    awaited->has_come.notify_one();
  });
  SpinIfCoreIsFree([&] { return awaited->has_come != 0; });
  awaited->has_come.wait(0);

  HASHERY_ASSIGN_OR_RETURN(const Reply reply, std::move(awaited->reply));
  ReplyTensors tensors;
  if (reply != nullptr) reply(*exchange.reply.mutable_outcome(), tensors);
  return Place(std::move(tensors), exchange);
}

absl::Status Conversation::Place(ReplyTensors tensors, Exchange& exchange) const {
  Device& device = context_.runtime.device();
  const OnLane lane(Lane::kCopies);
  const SharedRange& buffer = exchange.reply_buffer;
  const v1::BufferRange& asked = exchange.request.reply_room();
  ReplyTensors unplaced;
  int64_t used = 0;
  bool has_queued_copies = false;
  for (ReplyTensor& tensor : tensors) {
    const std::span<const std::byte> bytes = tensor.values.data;
    // A reply is made in the reply buffer wholly or not at all.
    const bool is_in_place = buffer.owner != nullptr && tensor.values.owner == buffer.owner;
    const int64_t start = is_in_place
                              ? bytes.data() - buffer.bytes.data()
                              : RoundUp(asked.offset() + used, kStagedAlignment) - asked.offset();
    if (bytes.empty() || start + std::ssize(bytes) > std::ssize(buffer.bytes)) {
      unplaced.push_back(std::move(tensor));
      continue;
    }
    if (!is_in_place && buffer.memory == Memory::kHost && tensor.values.memory == Memory::kHost) {
      std::ranges::copy(bytes, &buffer.bytes[start]);
    } else if (!is_in_place) {
      device.Copy(&buffer.bytes[start], bytes.data(), std::ssize(bytes));
      has_queued_copies = true;
    }
    ToProto(tensor.values.type, tensor.message);
    tensor.message->mutable_staged()->set_buffer(asked.buffer());
    tensor.message->mutable_staged()->set_offset(asked.offset() + start);
    used = start + std::ssize(bytes);
  }
  if (has_queued_copies) HASHERY_RETURN_IF_ERROR(device.Wait());
  HASHERY_ASSIGN_OR_RETURN(exchange.reply_attachments, AttachTensors(device, std::move(unplaced)));
  return absl::OkStatus();
}

void Conversation::SpinIfCoreIsFree(absl::FunctionRef<bool()> is_ready) const {
  if (is_ready()) return;
  if (const Allowance::Share core = spinners_.Take(1)) SpinUntil(is_ready);
}

}  // namespace hashery

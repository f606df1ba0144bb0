#include "tests/fuzz/request_routes.h"

#include <sys/socket.h>

#include <array>
#include <future>

#include "engine/storage/encoding.h"
#include "google/protobuf/unknown_field_set.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/support/sync_stream.h"
#include "hashery/v1/storage.pb.h"
#include "proto/convert.h"
#include "proto/grpc_bytes.h"
#include "server/grpc/grpc_call.h"
#include "server/grpc/services.h"
#include "server/same_host/conversation.h"
#include "tests/fuzz/fuzz_target.h"

namespace hashery::fuzz {
namespace {

using google::protobuf::UnknownFieldSet;
using Request = v1::SameHostRequest;

const char* TokenOf(Sender sender) { return kTokens[static_cast<size_t>(sender)]; }

// Replaces a message by the bytes of its first length-delimited field, and gives that one's number.
int Unwrap(std::string& message) {
  UnknownFieldSet fields;
  if (!fields.ParseFromString(message)) return 0;
  for (int i = 0; i < fields.field_count(); ++i) {
    if (fields.field(i).type() != google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED) continue;
    message = fields.field(i).length_delimited();
    return fields.field(i).number();
  }
  return 0;
}

std::string Padded(const std::string& message, const Step& step) {
  constexpr int kUnusedNumber = 999;
  if (!step.is_padded) return message;
  UnknownFieldSet padding;
  padding.AddLengthDelimited(kUnusedNumber, std::string(kSmallestAttachment, '\0'));
  std::string encoded;
  padding.SerializeToString(&encoded);
  return message + encoded;
}

// Each slice is an allocation of its own, so that a read past its end is seen.
grpc::ByteBuffer Sliced(const std::string& message, const Step& step) {
  const std::string whole = Padded(message, step);
  std::vector<SharedBytes> slices;
  for (Bytes rest = BytesIn(whole); !rest.empty();) {
    const size_t length = 1 + step.slice_bytes + (whole.size() - rest.size()) / 8;
    const Bytes taken = rest.first(std::min(length, rest.size()));
    const auto copy = std::make_shared<std::vector<std::byte>>(taken.begin(), taken.end());
    slices.push_back({*copy, copy});
    rest = rest.subspan(taken.size());
  }
  return ToByteBuffer(std::move(slices));
}

std::string Joined(const grpc::ByteBuffer& buffer) {
  std::vector<grpc::Slice> slices;
  std::string joined;
  if (!buffer.Dump(&slices).ok()) return joined;
  for (const grpc::Slice& slice : slices) joined.append(slice.begin(), slice.end());
  return joined;
}

void RequireSoundTensors(google::protobuf::Message& reply, bool may_be_staged) {
  for (const v1::Tensor* tensor : PartsOfType<v1::Tensor>(reply)) {
    if (may_be_staged && tensor->staged().buffer() != kAttachmentBuffer) continue;
    const absl::StatusOr<TensorView> view = FromProto(*tensor);
    RequireOk(view.ok() ? view->Validate() : view.status());
  }
}

void RequireSoundReply(const std::string& encoded, google::protobuf::Message& reply) {
  Require(reply.ParseFromString(encoded), "a reply parses");
  RequireSoundTensors(reply, /*may_be_staged=*/false);
}

// A call that is never answered ends the run by libFuzzer's timeout.
absl::StatusOr<std::string> Await(absl::FunctionRef<void(const GrpcCall::Finish&)> start) {
  const auto answer = std::make_shared<std::promise<absl::StatusOr<std::string>>>();
  const auto answers = std::make_shared<std::atomic<int>>(0);
  auto future = answer->get_future();
  start([answer, answers](absl::StatusOr<grpc::ByteBuffer> reply) {
    Require(++*answers == 1, "a call has one answer");
    if (!reply.ok()) return answer->set_value(reply.status());
    std::string joined = Joined(*reply);
    reply->Clear();
    answer->set_value(std::move(joined));
  });
  return future.get();
}

std::shared_ptr<GrpcCall> NewCall(ServerContext& context, Sender sender, GrpcCall::Form form) {
  // A call that no server has, on a loop that never starts.
  static const Rpc* const rpc = new Rpc(*new EventLoop(grpc::ServerBuilder().AddCompletionQueue()));
  return std::make_shared<GrpcCall>(context, *rpc, DigestOf(TokenOf(sender)), form);
}

template <typename Scan, typename Page>
absl::StatusOr<std::string> ScanByGrpc(ServerContext& context, const std::string& message,
                                       const Step& step) {
  grpc::ByteBuffer request = Sliced(message, step);
  const auto allocate = [&](int64_t size) { return NewAttachment(context.runtime.device(), size); };
  Scan scan;
  HASHERY_RETURN_IF_ERROR(FromByteBuffer(request, scan, allocate).status());
  const NextPage next_page = StartScan(context, DigestOf(TokenOf(step.sender)), scan);
  const auto start = [&](const GrpcCall::Finish& finish) {
    NewCall(context, step.sender, GrpcCall::Form::kOwnMessage)
        ->RunForPage("scan", next_page, finish);
  };
  for (std::string pages;;) {
    HASHERY_ASSIGN_OR_RETURN(const std::string encoded, Await(start));
    if (encoded.empty()) return pages;
    Page page;
    RequireSoundReply(encoded, page);
    pages += encoded;
  }
}

absl::StatusOr<std::string> OperateByGrpc(ServerContext& context, std::string message,
                                          const Step& step) {
  const bool is_unary = step.route == Route::kUnaryCall;
  const int number = is_unary ? Unwrap(message) : 0;
  const auto* field = v1::Operation::descriptor()->FindFieldByNumber(number);
  const bool has_method = field != nullptr && field->message_type() != nullptr;
  const auto call = NewCall(context, step.sender,
                            has_method ? GrpcCall::Form::kOwnMessage : GrpcCall::Form::kOutcome);
  v1::Outcome outcome;
  google::protobuf::Message* request = &call->operation();
  google::protobuf::Message* reply = &outcome;
  if (has_method) {
    request = v1::Operation::GetReflection()->MutableMessage(request, field);
    reply = v1::Outcome::GetReflection()->MutableMessage(
        reply, v1::Outcome::descriptor()->FindFieldByNumber(number));
  }
  grpc::ByteBuffer bytes = Sliced(message, step);
  const auto start = [&](const GrpcCall::Finish& finish) {
    call->Receive(bytes, *request, [call, finish](const absl::Status& read, Caller::Lends lends) {
      read.ok() ? call->Run(lends, finish) : call->Refuse(read, finish);
    });
  };
  HASHERY_ASSIGN_OR_RETURN(std::string encoded, Await(start));
  RequireSoundReply(encoded, *reply);
  Require(int{outcome.reply_case()} == int{call->operation().request_case()},
          "a reply is of its request's kind");
  return encoded;
}

}  // namespace

absl::StatusOr<std::string> CallByGrpc(ServerContext& context, const Step& step) {
  std::string message = step.message;
  switch (Unwrap(message)) {
    case Request::kScanFieldNumber:
      return ScanByGrpc<v1::ScanRequest, v1::RowBatch>(context, message, step);
    case Request::kScanVoxelsFieldNumber:
      return ScanByGrpc<v1::ScanVoxelsRequest, v1::VoxelBatch>(context, message, step);
    default:
      return OperateByGrpc(context, std::move(message), step);
  }
}

// These handlers need real calls, so a gRPC server without an address runs them.
absl::StatusOr<std::string> CallStorage(ServerContext& context, const Step& step,
                                        const std::string& backup) {
  const std::unique_ptr<grpc::Service> service = NewStorageService(context);
  const std::unique_ptr<grpc::Server> server =
      grpc::ServerBuilder().RegisterService(service.get()).BuildAndStart();
  const std::shared_ptr<grpc::Channel> channel = server->InProcessChannel({});
  grpc::ClientContext call;
  call.AddMetadata("authorization", absl::StrCat("Bearer ", TokenOf(step.sender)));
  const std::string path =
      absl::StrCat("/hashery.v1.StorageService/", StorageMethod(step.route)->name());
  using Method = grpc::internal::RpcMethod;
  const std::unique_ptr<grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>> stream(
      grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>::Create(
          channel.get(), Method(path.c_str(), Method::BIDI_STREAMING), &call));
  if (stream->Write(Sliced(step.message, step)) && step.route == Route::kRestore) {
    v1::RestoreRequest rest;
    rest.set_data(backup.substr(0, step.is_padded ? 4 * size_t{step.slice_bytes} : backup.size()));
    stream->Write(Sliced(rest.SerializeAsString(), step));
  }
  stream->WritesDone();
  std::string file;
  bool has_held = false;
  for (grpc::ByteBuffer reply; stream->Read(&reply);) {
    v1::BackupChunk chunk;
    v1::Session session;
    Require(step.route == Route::kBackup ? chunk.ParseFromString(Joined(reply))
                                         : session.ParseFromString(Joined(reply)),
            "a reply parses");
    file += chunk.data();
    has_held = step.route == Route::kHold;
    if (has_held) call.TryCancel();
  }
  const grpc::Status status = stream->Finish();
  server->Shutdown();
  if (status.ok() || has_held) return file;
  return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
}

SameHostCaller::SameHostCaller(ServerContext& context, Sender sender)
    : sender_(sender), buffers_(std::make_shared<StagingBuffers>(context)) {
  v1::AllocateBuffer wanted;
  wanted.set_kind(v1::BUFFER_KIND_HOST);
  wanted.set_bytes(4096);
  v1::StagingBuffer buffer;
  RequireOk(buffers_->Allocate(wanted, buffer).status());
  first_buffer_ = buffer.buffer();
  const std::span<std::byte> bytes = buffers_->Find(first_buffer_, 0, 4096).value().bytes;
  for (size_t i = 0; i < bytes.size(); i += 8) bytes[i] = static_cast<std::byte>(i / 8);

  std::array<int, 2> ends{};
  Require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "a socket pair can be made");
  socket_ = FileDescriptor(ends[0]);
  server_ = std::thread([this, &context, end = ends[1]] {
    FramedSocket socket{FileDescriptor(end)};
    Allowance no_spinners(0);
    Conversation(context, socket, no_spinners)
        .Run([this](const v1::Hello& /*hello*/, const Credential& /*credential*/) {
          return absl::StatusOr<std::shared_ptr<StagingBuffers>>(buffers_);
        });
  });
  Request hello;
  hello.mutable_hello()->set_key(
      context.invitations.Invite(DigestOf(TokenOf(sender))).value().key());
  Require(Exchange(hello.SerializeAsString()).has_proof(), "the hello is taken");
}

SameHostCaller::~SameHostCaller() {
  shutdown(socket_.number(), SHUT_WR);
  char more = 0;
  Require(recv(socket_.number(), &more, 1, MSG_WAITALL) <= 0, "a frame has one answer");
  server_.join();
}

absl::Status SameHostCaller::Call(const Step& step) {
  std::string message = step.message;
  if (Request request; request.ParseFromString(message)) {
    const std::string plain = request.SerializeAsString();
    RenumberBuffers(request);
    // Otherwise it keeps its odd encodings.
    if (request.SerializeAsString() != plain) message = request.SerializeAsString();
  }
  v1::SameHostReply reply = Exchange(Padded(message, step));
  Request next_page;
  next_page.mutable_next_page();
  while (reply.has_rows() || reply.has_voxels()) reply = Exchange(next_page.SerializeAsString());
  Request next_piece;
  next_piece.mutable_next_piece();
  for (int64_t left = reply.map().pieces(); left > 0 && reply.outcome().code() == 0; --left) {
    reply = Exchange(next_piece.SerializeAsString());
  }
  absl::Status status(static_cast<absl::StatusCode>(reply.outcome().code()),
                      reply.outcome().message());
  may_be_closed_ = absl::IsInvalidArgument(status);
  return status;
}

void SameHostCaller::RenumberBuffers(Request& request) const {
  const auto real = [this](uint64_t buffer) { return buffer + (buffer > 0) * (first_buffer_ - 1); };
  for (auto* place : PartsOfType<v1::Tensor::Staged>(request)) {
    place->set_buffer(real(place->buffer()));
  }
  for (auto* room : PartsOfType<v1::BufferRange>(request)) room->set_buffer(real(room->buffer()));
  if (request.request_case() == Request::kFree) request.set_free(real(request.free()));
}

v1::SameHostReply SameHostCaller::Exchange(const std::string& message) const {
  std::string frame;
  AppendNumbers(frame, static_cast<uint32_t>(message.size()));
  frame += message;
  // The server may answer and close before it has read it all.
  send(socket_.number(), frame.data(), frame.size(), MSG_NOSIGNAL);
  const auto receive = [this](size_t count) {
    std::string bytes(count, '\0');
    for (size_t done = 0; done < count;) {
      const ssize_t more = recv(socket_.number(), &bytes[done], count - done, 0);
      // libFuzzer's timer interrupts.
      Require(more > 0 || (more < 0 && errno == EINTR), "a frame is answered");
      done += std::max<ssize_t>(more, 0);
    }
    return bytes;
  };
  const auto length = NumberAt<uint32_t>(BytesIn(receive(sizeof(uint32_t))), 0);
  v1::SameHostReply reply;
  Require(reply.ParseFromString(receive(length)) && reply.has_outcome(), "a frame's reply parses");
  RequireSoundTensors(reply, /*may_be_staged=*/true);
  return reply;
}

}  // namespace hashery::fuzz

// The one source of the client that includes gRPC, which is slow to compile.

#include "client/cpp/transport/grpc_channels.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <map>
#include <vector>

#include "client/cpp/transport/address.h"
#include "client/cpp/transport/grpc_messages.h"
#include "client/cpp/transport/grpc_stream.h"
#include "client/cpp/transport/reply_waiter.h"
#include "engine/core/internal/limits.h"
#include "proto/grpc_target.h"

namespace hashery::internal {
namespace {

constexpr std::chrono::milliseconds kReconnectGlance(5);

int64_t BytesOf(const Request& request) { return request.tensor_bytes() + request.reply_bytes; }

// The path of the one method that takes this request.
const std::string& MethodFor(const google::protobuf::Message& request) {
  using Paths = std::map<const google::protobuf::Descriptor*, std::string>;
  static const Paths* const paths = [] {
    auto* all = new Paths;
    // The file of Operation imports that of each of its calls.
    const google::protobuf::FileDescriptor* operations = v1::Operation::descriptor()->file();
    std::vector files = {operations, v1::BackupChunk::descriptor()->file()};
    for (int i = 0; i < operations->dependency_count(); ++i) {
      files.push_back(operations->dependency(i));
    }
    for (const google::protobuf::FileDescriptor* file : files) {
      if (file->service_count() == 0) continue;
      const auto& service = *file->service(0);
      for (int i = 0; i < service.method_count(); ++i) {
        const auto& method = *service.method(i);
        (*all)[method.input_type()] = absl::StrCat("/", service.full_name(), "/", method.name());
      }
    }
    return all;
  }();
  return paths->at(request.GetDescriptor());
}

template <typename Message>
class GrpcDownload final : public Download<Message> {
 public:
  using Read = std::function<absl::Status(grpc::ByteBuffer&, Message&)>;

  GrpcDownload(const std::shared_ptr<grpc::Channel>& channel, const std::string& token,
               const google::protobuf::Message& request, Timeout timeout, Read read)
      : stream_(grpc::GenericStub(channel), token, MethodFor(request), timeout),
        read_(std::move(read)) {
    stream_.Write(ToByteBuffer(request, {}), grpc::WriteOptions().set_last_message());
  }

  absl::StatusOr<bool> Next(Message& message, Timeout timeout) override {
    stream_.set_timeout(timeout);
    const bool has_more = stream_.Read();
    HASHERY_RETURN_IF_ERROR(has_more ? read_(stream_.reply(), message) : stream_.Finish());
    return has_more;
  }

 private:
  GrpcStream stream_;
  const Read read_;
};

}  // namespace

std::shared_ptr<grpc::Channel> OpenChannel(absl::string_view address, absl::string_view named,
                                           const std::optional<Credentials::Tls>& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kLargestMessageBytes);
  arguments.SetMaxSendMessageSize(kLargestMessageBytes);
  // Otherwise every channel of this process to one address shares one socket.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's own ceiling of two minutes would hide a restarted server for that long.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  // A restarted server may have the same name at another address, as a pod does.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // A host that vanishes closes no socket, so a call that waits for it sends pings.
  constexpr int kKeepaliveMilliseconds = 20'000;
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMilliseconds);
  arguments.SetInt("grpc.http2.ping_timeout_ms", kKeepaliveMilliseconds);  // For newer gRPC.
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (IsOnThisHost(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const std::string target =
      absl::StrCat(IsUnixSocket(address) ? "" : "dns:///", EscapeSocketPath(address));
  if (!tls || IsUnixSocket(address)) {
    return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
  }
  if (!tls->server_name.empty()) {
    arguments.SetSslTargetNameOverride(tls->server_name);
  } else if (address != named) {
    arguments.SetSslTargetNameOverride(BareHostOf(named));
  }
  return grpc::CreateCustomChannel(target,
                                   grpc::SslCredentials({.pem_root_certs = tls->roots,
                                                         .pem_private_key = tls->key,
                                                         .pem_cert_chain = tls->certificate}),
                                   arguments);
}

GrpcChannels::GrpcChannels(std::string address, Credentials credentials, int count,
                           std::shared_ptr<BufferPool> pool)
    : address_(std::move(address)),
      credentials_(std::move(credentials)),
      pool_(std::move(pool)),
      waiter_(std::make_unique<ReplyWaiter>()),
      local_token_(LocalToken::Find(address_)),
      channels_(count) {}

GrpcChannels::~GrpcChannels() = default;

absl::StatusOr<GrpcChannels::Route> GrpcChannels::RouteOn(int number) {
  MutexLock lock(mutex_);
  if (local_token_ != nullptr && !local_token_->IsLive() && !FindLocalToken()) {
    return absl::UnavailableError("it has stopped, and no other has left a token for this user");
  }
  if (channels_[number] == nullptr) {
    channels_[number] = OpenChannel(local_token_ != nullptr ? local_token_->address() : address_,
                                    address_, credentials_.tls);
  }
  Route route{channels_[number],
              local_token_ != nullptr ? local_token_->text() : credentials_.token};
  lock.Unlock();
  // A call on a failed channel ends at once, and unless somebody waits on the channel, gRPC 1.51
  // takes one step of connecting again in five seconds.
  if (route.channel->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    route.channel->WaitForConnected(GrpcDeadline(kReconnectGlance));
  }
  return route;
}

bool GrpcChannels::FindLocalToken() {
  std::shared_ptr<const LocalToken> found = LocalToken::Find(address_);
  if (found == nullptr) return false;
  local_token_ = std::move(found);
  // gRPC may have connected them to whatever listened at the address meanwhile.
  std::ranges::fill(channels_, nullptr);
  return true;
}

bool GrpcChannels::IsOutdated(const std::string& token) {
  const MutexLock lock(mutex_);
  if (local_token_ == nullptr) return FindLocalToken();
  return local_token_->text() != token || !local_token_->IsLive();
}

void GrpcChannels::Forget(int number) {
  const MutexLock lock(mutex_);
  channels_[number] = nullptr;
}

absl::Status GrpcChannels::CallUnary(int channel, const google::protobuf::Message& request,
                                     const Attachments& attachments, int64_t bytes, Timeout timeout,
                                     grpc::ByteBuffer& reply) {
  constexpr std::chrono::milliseconds kGrace(100);
  HASHERY_ASSIGN_OR_RETURN(const Route route, RouteOn(channel));
  const CallInFlight in_flight(bytes);
  auto state = std::make_unique<GrpcCall<grpc::GenericClientAsyncResponseReader>>();
  const auto deadline = GrpcDeadline(timeout);
  state->context.set_deadline(deadline);
  AddToken(route.token, state->context);
  state->call = grpc::GenericStub(route.channel)
                    .PrepareUnaryCall(&state->context, MethodFor(request),
                                      ToByteBuffer(request, attachments), &state->queue);
  state->call->StartCall();
  state->call->Finish(&state->reply, &state->status, state.get());
  if (!waiter_->Await(in_flight, state->queue, timeout ? deadline + kGrace : deadline)) {
    Abandon(std::move(state), 1);
    Forget(channel);
    return absl::DeadlineExceededError("timed out");
  }
  reply.Swap(&state->reply);
  absl::Status status = FromGrpc(state->status);
  if (absl::IsUnauthenticated(status) && IsOutdated(route.token)) {
    return absl::UnavailableError("it has just started");
  }
  // Retries wait for the first channel to connect again. A new one is sooner had than the others.
  if (absl::IsUnavailable(status) && channel != 0) Forget(channel);
  return status;
}

bool GrpcChannels::AwaitConnection(std::chrono::milliseconds patience) {
  const absl::StatusOr<Route> route = RouteOn(0);
  return route.ok() && route->channel->WaitForConnected(GrpcDeadline(patience));
}

absl::StatusOr<Answer> GrpcChannels::Call(Request& request, Timeout timeout) {
  const int number = request.operation.request_case();
  Loan loan;
  HASHERY_ASSIGN_OR_RETURN(const Attachments attachments,
                           AttachTensors(request, timeout, *pool_, loan));
  grpc::ByteBuffer reply;
  request.was_sent = true;
  HASHERY_RETURN_IF_ERROR(CallUnary(request.channel, RequestIn(request.operation), attachments,
                                    BytesOf(request), timeout, reply));
  return ReadAnswer(reply, number, /*is_whole=*/false, request.places, *pool_);
}

absl::Status GrpcChannels::CallInOrder(std::span<Request> requests, Timeout timeout,
                                       TakeAnswer take) {
  std::vector<Loan> loans(requests.size());
  int64_t bytes = 0;
  for (const Request& request : requests) bytes += BytesOf(request);
  const CallInFlight in_flight(bytes);
  HASHERY_ASSIGN_OR_RETURN(const Route route, RouteOn(0));
  GrpcStream stream(grpc::GenericStub(route.channel), route.token, MethodFor(v1::Operation()),
                    timeout);
  size_t end = requests.size();  // Lowered to a request that cannot be sent.
  absl::Status unsendable;
  size_t sent = 0;
  const auto send_next = [&] {
    Request& request = requests[sent];
    const auto attachments = AttachTensors(request, timeout, *pool_, loans[sent]);
    if (!attachments.ok()) {
      unsendable = attachments.status();
      end = sent;
      return stream.StartWritesDone();
    }
    request.was_sent = true;
    // Small operations share a packet. The last one sends all that waits.
    grpc::WriteOptions options;
    if (++sent == end) options.set_last_message();
    stream.StartWrite(ToByteBuffer(request.operation, *attachments), options.set_buffer_hint());
  };

  stream.StartRead();
  for (size_t answered = 0; answered < end;) {
    if (sent < end && !stream.is_writing() && !stream.has_write_failed()) send_next();
    // A write holds its bytes until its end has been seen, which may be after its reply.
    if (stream.is_reading() || (stream.is_writing() && sent == answered + 1)) {
      stream.AwaitStep();
      continue;
    }
    if (stream.has_read_failed()) {
      if (absl::IsDeadlineExceeded(stream.Finish())) Forget(0);
      HASHERY_RETURN_IF_ERROR(stream.Finish());
      return absl::InternalError("the server ended the pipeline before its last reply");
    }
    absl::StatusOr<Answer> answer =
        ReadAnswer(stream.reply(), requests[answered].operation.request_case(),
                   /*is_whole=*/true, {}, *pool_);
    loans[answered++].AwaitReturn();
    if (!take(std::move(answer))) return absl::OkStatus();
    if (answered < end) stream.StartRead();
  }
  stream.Finish().IgnoreError();
  if (!unsendable.ok()) take(unsendable);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Download<Answer>>> GrpcChannels::Scan(const ScanRequest& request,
                                                                     Timeout timeout) {
  HASHERY_ASSIGN_OR_RETURN(const Route route, RouteOn(0));
  const bool is_table = request.message.has_scan();
  const google::protobuf::Message* scan = &request.message.scan_voxels();
  if (is_table) scan = &request.message.scan();
  const int number = is_table ? v1::Outcome::kReadRows : v1::Outcome::kFindVoxels;
  return std::make_unique<GrpcDownload<Answer>>(
      route.channel, route.token, *scan, timeout,
      [number, pool = pool_](grpc::ByteBuffer& bytes, Answer& page) -> absl::Status {
        HASHERY_ASSIGN_OR_RETURN(page, ReadAnswer(bytes, number, /*is_whole=*/false, {}, *pool));
        return absl::OkStatus();
      });
}

absl::StatusOr<v1::Session> GrpcChannels::Snapshot(const v1::SnapshotRequest& request,
                                                   Timeout timeout) {
  grpc::ByteBuffer reply;
  HASHERY_RETURN_IF_ERROR(CallUnary(0, request, {}, /*bytes=*/0, timeout, reply));
  v1::Session session;
  HASHERY_RETURN_IF_ERROR(ReadMessage(reply, session));
  return session;
}

absl::StatusOr<std::unique_ptr<Download<google::protobuf::Message>>> GrpcChannels::Replies(
    const google::protobuf::Message& request, Timeout timeout) {
  HASHERY_ASSIGN_OR_RETURN(const Route route, RouteOn(0));
  return std::make_unique<GrpcDownload<google::protobuf::Message>>(route.channel, route.token,
                                                                   request, timeout, ReadMessage);
}

absl::StatusOr<v1::Session> GrpcChannels::Restore(absl::FunctionRef<absl::Status(WritePiece)> send,
                                                  Timeout timeout) {
  HASHERY_ASSIGN_OR_RETURN(const Route route, RouteOn(0));
  GrpcStream stream(grpc::GenericStub(route.channel), route.token, MethodFor(v1::RestoreRequest()),
                    timeout);
  HASHERY_RETURN_IF_ERROR(
      send([&](const v1::RestoreRequest& piece) { return stream.Write(ToByteBuffer(piece, {})); }));
  stream.WritesDone();
  stream.Read();
  HASHERY_RETURN_IF_ERROR(stream.Finish());
  v1::Session session;
  HASHERY_RETURN_IF_ERROR(ReadMessage(stream.reply(), session));
  return session;
}

}  // namespace hashery::internal

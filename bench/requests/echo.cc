#include "bench/requests/echo.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/grpcpp.h"
#include "hashery/v1/storage.grpc.pb.h"  // For the parts of gRPC that generated code uses.
#include "proto/grpc_target.h"
#include "proto/spinning.h"
#include "server/grpc/rpc.h"

namespace hashery::bench {
namespace {

using grpc::ByteBuffer;
using EchoRpc = RpcWith<grpc::ServerAsyncResponseWriter<ByteBuffer>>;

constexpr const char* kEchoMethod = "/bench.Echo/Echo";

// The request's bytes again and again, up to the length that its first eight give.
ByteBuffer ReplyTo(const ByteBuffer& request) {
  std::vector<grpc::Slice> received;
  size_t left = 0;
  if (request.Length() < sizeof(left) || !request.Dump(&received).ok()) return {};
  std::string start;
  for (auto slice = received.begin(); start.size() < sizeof(left); ++slice) {
    start.append(slice->begin(), slice->begin() + std::min(slice->size(), sizeof(left)));
  }
  std::memcpy(&left, start.data(), sizeof(left));
  std::vector<grpc::Slice> reply;
  for (size_t i = 0; left > 0; left -= reply.back().size()) {
    const grpc::Slice& slice = received[i++ % received.size()];
    reply.push_back(slice.sub(0, std::min(slice.size(), left)));
  }
  return {reply.data(), reply.size()};
}

grpc::ServerUnaryReactor* AnswerCallback(grpc::CallbackServerContext* rpc,
                                         const ByteBuffer* request, ByteBuffer* response) {
  *response = ReplyTo(*request);
  grpc::ServerUnaryReactor* reactor = rpc->DefaultReactor();
  reactor->Finish(grpc::Status::OK);
  return reactor;
}

class EchoService final : public grpc::Service {
 public:
  explicit EchoService(EchoKind kind) {
    AddMethod(new grpc::internal::RpcServiceMethod(kEchoMethod,
                                                   grpc::internal::RpcMethod::NORMAL_RPC, nullptr));
    if (kind == EchoKind::kEventLoop) {
      MarkMethodRaw(0);
    } else {
      MarkMethodRawCallback(
          0, new grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>(AnswerCallback));
    }
  }

  void ServeOn(EventLoop& loop) {
    const auto request = [this, queue = loop.queue()](EchoRpc& rpc, void* tag) {
      RequestAsyncUnary(0, &rpc.context(), &rpc.request, &rpc.stream, queue, queue, tag);
    };
    const auto serve = [](const std::shared_ptr<EchoRpc>& rpc) {
      const ByteBuffer reply = ReplyTo(rpc->request);
      rpc->loop().ExpectCallsLike(
          static_cast<int64_t>(std::max(rpc->request.Length(), reply.Length())));
      rpc->stream.Finish(reply, grpc::Status::OK, Keeping(rpc));
    };
    Serve<EchoRpc>(loop, {request, serve});
    loop.Start();
  }
};

// As in the client, a process's only call polls for a moment before it sleeps, given enough cores.
void AwaitEcho(grpc::CompletionQueue& queue, EchoKind kind) {
  static std::atomic<int> waiting = 0;
  const bool polls = ++waiting == 1 && kind == EchoKind::kEventLoop && MostSpinners() > 0;
  void* tag = nullptr;
  bool succeeded = false;
  const auto has_come = [&] {
    return queue.AsyncNext(&tag, &succeeded, gpr_time_0(GPR_CLOCK_MONOTONIC)) ==
           grpc::CompletionQueue::GOT_EVENT;
  };
  if (!polls || !SpinUntil(has_come)) queue.Next(&tag, &succeeded);
  --waiting;
}

absl::Status CallEcho(const std::shared_ptr<grpc::Channel>& channel, const grpc::Slice& bytes,
                      size_t reply_bytes, EchoKind kind) {
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  ByteBuffer reply;
  grpc::Status status;
  const auto call = grpc::GenericStub(channel).PrepareUnaryCall(&context, kEchoMethod,
                                                                ByteBuffer(&bytes, 1), &queue);
  call->StartCall();
  call->Finish(&reply, &status, &context);
  AwaitEcho(queue, kind);
  if (status.ok() && reply.Length() == reply_bytes) return absl::OkStatus();
  return absl::InternalError("the echo failed: " + status.error_message());
}

}  // namespace

absl::Status ServeEcho(EchoKind kind) {
  EchoService service(kind);
  int port = 0;
  grpc::ServerBuilder builder;
  builder.RegisterService(&service).SetMaxReceiveMessageSize(-1);
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.AddListeningPort("unix:socket", grpc::InsecureServerCredentials());
  std::optional<EventLoop> loop;
  if (kind == EchoKind::kEventLoop) loop.emplace(builder.AddCompletionQueue());
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return absl::FailedPreconditionError("the echo cannot listen");
  if (loop) service.ServeOn(*loop);
  std::cout << "listening on 127.0.0.1:" << port << '\n' << std::flush;
  server->Wait();
  return absl::OkStatus();
}

absl::StatusOr<Echo> Echo::Start(const Run& run, EchoKind kind) {
  const char* word = kind == EchoKind::kEventLoop ? "event_loop" : "callback";
  HASHERY_ASSIGN_OR_RETURN(Daemon daemon, Daemon::Start(run, {BesideThisProgram("hashery-bench"),
                                                              "--serve-echo", word}));
  return Echo(kind, std::move(daemon));
}

NewCaller Echo::Caller(Route route, size_t request_bytes, size_t reply_bytes) const {
  return [=, this](int /*number*/) -> absl::StatusOr<Action> {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    const auto channel =
        grpc::CreateCustomChannel(absl::StrCat(route == Route::kTcp ? "dns:///" : "",
                                               EscapeSocketPath(daemon_.address(route))),
                                  grpc::InsecureChannelCredentials(), arguments);
    std::string request(std::max(request_bytes, sizeof(reply_bytes)), 'k');
    std::memcpy(request.data(), &reply_bytes, sizeof(reply_bytes));
    return [=, bytes = grpc::Slice(request), kind = kind_] {
      return CallEcho(channel, bytes, reply_bytes, kind);
    };
  };
}

}  // namespace hashery::bench

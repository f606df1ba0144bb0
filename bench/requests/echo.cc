#include "bench/requests/echo.h"

#include <iostream>
#include <memory>
#include <vector>

#include "grpcpp/grpcpp.h"
#include "grpcpp/impl/client_unary_call.h"
#include "hashery/v1/storage.grpc.pb.h"  // For the parts of gRPC that generated code uses.
#include "proto/grpc_target.h"

namespace hashery::bench {
namespace {

using grpc::ByteBuffer;

constexpr const char* kEchoMethod = "/bench.Echo/Echo";
constexpr auto kUnary = grpc::internal::RpcMethod::NORMAL_RPC;

grpc::ServerUnaryReactor* Echo(grpc::CallbackServerContext* rpc, const ByteBuffer* request,
                               ByteBuffer* response) {
  std::vector<grpc::Slice> once;
  const grpc::Status status = request->Dump(&once);
  std::vector<grpc::Slice> twice = once;
  twice.insert(twice.end(), once.begin(), once.end());
  *response = ByteBuffer(twice.data(), twice.size());
  grpc::ServerUnaryReactor* reactor = rpc->DefaultReactor();
  reactor->Finish(status);
  return reactor;
}

class EchoService final : public grpc::Service {
 public:
  EchoService() {
    AddMethod(new grpc::internal::RpcServiceMethod(kEchoMethod, kUnary, nullptr));
    MarkMethodRawCallback(0,
                          new grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>(Echo));
  }
};

}  // namespace

absl::Status ServeEcho() {
  EchoService service;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.RegisterService(&service).SetMaxReceiveMessageSize(-1);
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.AddListeningPort("unix:socket", grpc::InsecureServerCredentials());
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return absl::FailedPreconditionError("the echo cannot listen");
  std::cout << "listening on 127.0.0.1:" << port << '\n' << std::flush;
  server->Wait();
  return absl::OkStatus();
}

NewCaller EchoCaller(const std::string& address, int64_t keys) {
  return [=](int /*number*/) -> absl::StatusOr<Action> {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    const auto channel = grpc::CreateCustomChannel(EscapeSocketPath(address),
                                                   grpc::InsecureChannelCredentials(), arguments);
    const grpc::internal::RpcMethod method(kEchoMethod, kUnary, channel);
    const grpc::Slice bytes(std::string(keys * sizeof(uint64_t), 'k'));
    return [channel, method, bytes] {
      grpc::ClientContext context;
      context.set_wait_for_ready(true);
      ByteBuffer reply;
      const grpc::Status status = grpc::internal::BlockingUnaryCall<ByteBuffer, ByteBuffer>(
          channel.get(), method, &context, ByteBuffer(&bytes, 1), &reply);
      if (status.ok() && reply.Length() == 2 * bytes.size()) return absl::OkStatus();
      return absl::InternalError("the echo failed: " + status.error_message());
    };
  };
}

}  // namespace hashery::bench

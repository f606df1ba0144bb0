// Generated services would parse and copy whole messages. These take raw bytes, as gRPC's generated
// "raw" methods do, and find their methods in the protocol's descriptors.
#include <string>
#include <utility>

#include "grpcpp/impl/rpc_service_method.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/support/server_callback.h"
#include "hashery/v1/storage.grpc.pb.h"  // For the handlers, whose own header moves between releases.
#include "proto/grpc_bytes.h"
#include "server/grpc/bearer_token.h"
#include "server/grpc/grpc_call.h"
#include "server/grpc/grpc_status.h"
#include "server/grpc/pipelines.h"
#include "server/grpc/services.h"

namespace hashery {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::MethodDescriptor;
using grpc::ByteBuffer;
using Rpc = grpc::CallbackServerContext;

// The request is the call's own, and reading it frees its memory early.
ByteBuffer& Consumable(const ByteBuffer* request) { return *const_cast<ByteBuffer*>(request); }

grpc::ServerUnaryReactor* RunOperation(ServerContext& context, const FieldDescriptor* field,
                                       Rpc* rpc, ByteBuffer& request, ByteBuffer* response) {
  grpc::ServerUnaryReactor* reactor = rpc->DefaultReactor();
  const auto finish = [reactor, response](absl::StatusOr<ByteBuffer> reply) {
    if (reply.ok()) response->Swap(&*reply);
    reactor->Finish(ToGrpc(reply.status()));
  };
  const auto call = std::make_shared<GrpcCall>(context, *rpc, CredentialOf(context.tokens, *rpc),
                                               GrpcCall::Form::kOwnMessage);
  auto* message = v1::Operation::GetReflection()->MutableMessage(&call->operation(), field);
  call->Receive(request, *message, [=](const absl::Status& read, Caller::Lends lends) {
    read.ok() ? call->Run(lends, finish) : call->Refuse(read, finish);
  });
  return reactor;
}

// Asks for a page only when the last one has been sent. gRPC calls OnDone once the call has ended.
class ScanStream final : public grpc::ServerWriteReactor<ByteBuffer> {
 public:
  ScanStream(ServerContext& context, const Rpc& rpc, absl::string_view name, NextPage next_page)
      : context_(context), rpc_(rpc), name_(name), next_page_(std::move(next_page)) {
    SendNextPage();
  }

  void OnWriteDone(bool sent) override { sent ? SendNextPage() : End(CallerHasGone()); }
  void OnDone() override { delete this; }

 private:
  void SendNextPage() {
    page_.Clear();
    const auto call =
        std::make_shared<GrpcCall>(context_, rpc_, Credential(), GrpcCall::Form::kOwnMessage);
    call->RunForPage(name_, next_page_, [this](absl::StatusOr<ByteBuffer> page) {
      if (!page.ok() || !page->Valid()) return End(page.status());
      page_.Swap(&*page);
      StartWrite(&page_);
    });
  }

  void End(const absl::Status& status) {
    next_page_ = nullptr;
    Finish(ToGrpc(status));
  }

  ServerContext& context_;
  const Rpc& rpc_;
  const absl::string_view name_;
  NextPage next_page_;
  ByteBuffer page_;
};

template <typename Request>
NextPage ReadScan(ServerContext& context, const Credential& credential, ByteBuffer& request) {
  Request message;
  const auto allocate = [&](int64_t bytes) {
    return NewAttachment(context.runtime.device(), bytes);
  };
  absl::Status status = context.tokens.Authenticate(credential).status();
  if (status.ok()) status = FromByteBuffer(request, message, allocate).status();
  return status.ok() ? StartScan(context, credential, message) : FailedScan(status);
}

const FieldDescriptor* FieldFor(const MethodDescriptor& method) {
  const auto* requests = v1::Operation::descriptor()->FindOneofByName("request");
  for (int i = 0; i < requests->field_count(); ++i) {
    if (requests->field(i)->message_type() == method.input_type()) return requests->field(i);
  }
  return nullptr;
}

class OperationService final : public grpc::Service {
 public:
  OperationService(ServerContext& context, Pipelines& pipelines,
                   const google::protobuf::ServiceDescriptor& service)
      : context_(context), pipelines_(pipelines), paths_(service.method_count()) {
    for (int i = 0; i < service.method_count(); ++i) {
      const MethodDescriptor& method = *service.method(i);
      paths_[i] = absl::StrCat("/", service.full_name(), "/", method.name());
      AddMethod(new grpc::internal::RpcServiceMethod(paths_[i].c_str(), TypeOf(method), nullptr));
      MarkMethodRawCallback(i, NewHandler(method));
    }
  }

 private:
  using Type = grpc::internal::RpcMethod::RpcType;

  static Type TypeOf(const MethodDescriptor& method) {
    if (method.client_streaming()) return Type::BIDI_STREAMING;
    return method.server_streaming() ? Type::SERVER_STREAMING : Type::NORMAL_RPC;
  }

  grpc::internal::MethodHandler* NewHandler(const MethodDescriptor& method) {
    if (method.client_streaming()) {
      return new grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(
          [this](Rpc* rpc) { return pipelines_.Open(*rpc); });
    }
    if (method.server_streaming()) {
      const bool is_of_table = method.input_type() == v1::ScanRequest::descriptor();
      const auto read = is_of_table ? ReadScan<v1::ScanRequest> : ReadScan<v1::ScanVoxelsRequest>;
      return new grpc::internal::CallbackServerStreamingHandler<ByteBuffer, ByteBuffer>(
          [this, read, name = is_of_table ? "scan" : "scan_voxels"](Rpc* rpc,
                                                                    const ByteBuffer* request) {
            return new ScanStream(
                context_, *rpc, name,
                read(context_, CredentialOf(context_.tokens, *rpc), Consumable(request)));
          });
    }
    return new grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>(
        [this, field = FieldFor(method)](Rpc* rpc, const ByteBuffer* request,
                                         ByteBuffer* response) {
          return RunOperation(context_, field, rpc, Consumable(request), response);
        });
  }

  ServerContext& context_;
  Pipelines& pipelines_;
  std::vector<std::string> paths_;
};

}  // namespace

std::vector<std::unique_ptr<grpc::Service>> NewOperationServices(ServerContext& context,
                                                                 Pipelines& pipelines) {
  std::vector<std::unique_ptr<grpc::Service>> services;
  for (const auto* in_file :
       {v1::GridSpec::descriptor(), v1::Operation::descriptor(), v1::Session::descriptor(),
        v1::TableSpec::descriptor(), v1::VoxelizeRequest::descriptor()}) {
    services.push_back(
        std::make_unique<OperationService>(context, pipelines, *in_file->file()->service(0)));
  }
  return services;
}

}  // namespace hashery

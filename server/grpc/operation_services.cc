// Generated services would parse and copy whole messages. These take raw bytes, as gRPC's generated
// "raw" methods do, and find their methods in the protocol's descriptors.
#include <optional>
#include <string>
#include <utility>

#include "grpcpp/impl/rpc_service_method.h"
#include "proto/grpc_bytes.h"
#include "server/grpc/bearer_token.h"
#include "server/grpc/grpc_call.h"
#include "server/grpc/grpc_status.h"
#include "server/grpc/pipelines.h"
#include "server/grpc/rpc.h"
#include "server/grpc/services.h"

namespace hashery {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::MethodDescriptor;
using grpc::ByteBuffer;

// It is served as a stream of one request, which is the same on the wire. gRPC would otherwise take
// in the whole message before the call could be counted or refused.
template <typename Stream>
struct OneRequestRpc : RpcWith<Stream> {
  using RpcWith<Stream>::RpcWith;

  Admission::CallShare share;
  std::optional<Arrivals::Arrival> arrival;
};

using UnaryRpc = OneRequestRpc<grpc::ServerAsyncReader<ByteBuffer, ByteBuffer>>;
using ScanRpc = OneRequestRpc<grpc::ServerAsyncReaderWriter<ByteBuffer, ByteBuffer>>;

void RunOperation(ServerContext& context, const Credential& credential,
                  const FieldDescriptor* field, const std::shared_ptr<UnaryRpc>& rpc) {
  const auto finish = [rpc](absl::StatusOr<ByteBuffer> reply) {
    reply.ok() ? rpc->stream.Finish(*reply, grpc::Status::OK, Keeping(rpc))
               : rpc->stream.FinishWithError(ToGrpc(reply.status()), Keeping(rpc));
  };
  const auto call =
      std::make_shared<GrpcCall>(context, *rpc, credential, GrpcCall::Form::kOwnMessage);
  auto* message = v1::Operation::GetReflection()->MutableMessage(&call->operation(), field);
  call->Receive(rpc->request, *message, [=](const absl::Status& read, Caller::Lends lends) {
    read.ok() ? call->Run(lends, finish) : call->Refuse(read, finish);
  });
}

// Unless the call is refused, `run` gets its credential once its request has come.
template <typename Call, typename Run>
void ReceiveRequest(ServerContext& context, absl::string_view name,
                    const std::shared_ptr<Call>& rpc, Run run) {
  const auto count_refusal = [&context, name](const absl::Status& reason) {
    context.metrics.CountCall(name, reason, Metrics::Clock::now());
  };
  const Credential credential = CredentialOf(context.tokens, rpc->context());
  const absl::Status admitted = [&]() -> absl::Status {
    HASHERY_RETURN_IF_ERROR(context.tokens.Authenticate(credential).status());
    HASHERY_ASSIGN_OR_RETURN(rpc->share,
                             context.admission.AdmitCall([&] { return rpc->context().peer(); }));
    return absl::OkStatus();
  }();
  if (!admitted.ok()) {
    count_refusal(admitted);
    return EndAtOnce(rpc->context(), admitted);
  }
  rpc->arrival.emplace(context.arrivals, rpc->context(), Arrivals::Kind::kRequest);
  rpc->stream.Read(&rpc->request, EventLoop::Then([=](bool has_read) {
    if (!rpc->arrival->End()) return count_refusal(absl::ResourceExhaustedError(""));
    has_read ? run(credential)
             : EndAtOnce(rpc->context(), InvalidArgument("the call has no request"));
  }));
}

// Asks for a page only when the last one has been sent.
class ScanStream : public std::enable_shared_from_this<ScanStream> {
 public:
  ScanStream(ServerContext& context, std::shared_ptr<ScanRpc> rpc, absl::string_view name,
             NextPage next_page)
      : context_(context), rpc_(std::move(rpc)), name_(name), next_page_(std::move(next_page)) {}

  void SendNextPage() {
    const auto call =
        std::make_shared<GrpcCall>(context_, *rpc_, Credential(), GrpcCall::Form::kOwnMessage);
    call->RunForPage(name_, next_page_,
                     [self = shared_from_this()](absl::StatusOr<ByteBuffer> page) {
                       if (!page.ok() || !page->Valid()) return self->End(page.status());
                       self->rpc_->stream.Write(*page, EventLoop::Then([self](bool sent) {
                         sent ? self->SendNextPage() : self->End(CallerHasGone());
                       }));
                     });
  }

 private:
  void End(const absl::Status& status) {
    next_page_ = nullptr;
    rpc_->stream.Finish(ToGrpc(status), Keeping(rpc_));
  }

  ServerContext& context_;
  const std::shared_ptr<ScanRpc> rpc_;
  const absl::string_view name_;
  NextPage next_page_;
};

template <typename Request>
NextPage ReadScan(ServerContext& context, const Credential& credential, ByteBuffer& request) {
  Request message;
  const auto allocate = [&](int64_t bytes) {
    return NewAttachment(context.runtime.device(), bytes);
  };
  const absl::Status status = FromByteBuffer(request, message, allocate, kRequestBounds).status();
  return status.ok() ? StartScan(context, credential, message) : FailedScan(status);
}

const FieldDescriptor* FieldFor(const MethodDescriptor& method) {
  const auto* requests = v1::Operation::descriptor()->FindOneofByName("request");
  for (int i = 0; i < requests->field_count(); ++i) {
    if (requests->field(i)->message_type() == method.input_type()) return requests->field(i);
  }
  return nullptr;
}

grpc::internal::RpcMethod::RpcType RpcTypeOf(const MethodDescriptor& method) {
  using Kinds = grpc::internal::RpcMethod;
  return method.server_streaming() ? Kinds::BIDI_STREAMING : Kinds::CLIENT_STREAMING;
}

}  // namespace

std::vector<std::unique_ptr<OperationService>> OperationService::All() {
  std::vector<std::unique_ptr<OperationService>> services;
  for (const auto* in_file :
       {v1::GridSpec::descriptor(), v1::Operation::descriptor(), v1::Session::descriptor(),
        v1::TableSpec::descriptor(), v1::VoxelizeRequest::descriptor()}) {
    services.push_back(std::make_unique<OperationService>(*in_file->file()->service(0)));
  }
  return services;
}

OperationService::OperationService(const google::protobuf::ServiceDescriptor& service)
    : service_(service), paths_(service.method_count()) {
  for (int i = 0; i < service.method_count(); ++i) {
    const MethodDescriptor& method = *service.method(i);
    paths_[i] = absl::StrCat("/", service.full_name(), "/", method.name());
    AddMethod(new grpc::internal::RpcServiceMethod(paths_[i].c_str(), RpcTypeOf(method), nullptr));
    MarkMethodRaw(i);
  }
}

void OperationService::ServeOn(EventLoop& loop, ServerContext& context, Pipelines& pipelines) {
  for (int i = 0; i < service_.method_count(); ++i) {
    if (service_.method(i)->client_streaming()) {
      ServePipelines(i, loop, pipelines);
    } else if (service_.method(i)->server_streaming()) {
      ServeScan(i, loop, context);
    } else {
      ServeOperation(i, loop, context);
    }
  }
}

void OperationService::ServeOperation(int number, EventLoop& loop, ServerContext& context) {
  const auto request = [this, number, queue = loop.queue()](UnaryRpc& rpc, void* tag) {
    RequestAsyncClientStreaming(number, &rpc.context(), &rpc.stream, queue, queue, tag);
  };
  const auto serve =
      [&context, field = FieldFor(*service_.method(number))](const std::shared_ptr<UnaryRpc>& rpc) {
        ReceiveRequest(context, field->name(), rpc,
                       [&context, field, rpc](const Credential& credential) {
                         RunOperation(context, credential, field, rpc);
                       });
      };
  Serve<UnaryRpc>(loop, {request, serve});
}

void OperationService::ServeScan(int number, EventLoop& loop, ServerContext& context) {
  const auto request = [this, number, queue = loop.queue()](ScanRpc& rpc, void* tag) {
    RequestAsyncBidiStreaming(number, &rpc.context(), &rpc.stream, queue, queue, tag);
  };
  const bool is_of_table = service_.method(number)->input_type() == v1::ScanRequest::descriptor();
  const auto serve = [&context, is_of_table](const std::shared_ptr<ScanRpc>& rpc) {
    const auto read = is_of_table ? ReadScan<v1::ScanRequest> : ReadScan<v1::ScanVoxelsRequest>;
    const absl::string_view name = is_of_table ? "scan" : "scan_voxels";
    ReceiveRequest(context, name, rpc, [&context, read, name, rpc](const Credential& credential) {
      // From here on it counts as a stream.
      rpc->share = {};
      std::make_shared<ScanStream>(context, rpc, name, read(context, credential, rpc->request))
          ->SendNextPage();
    });
  };
  Serve<ScanRpc>(loop, {request, serve});
}

void OperationService::ServePipelines(int number, EventLoop& loop, Pipelines& pipelines) {
  const auto request = [this, number, queue = loop.queue()](PipelineRpc& rpc, void* tag) {
    RequestAsyncBidiStreaming(number, &rpc.context(), &rpc.stream, queue, queue, tag);
  };
  const auto serve = [&pipelines](const std::shared_ptr<PipelineRpc>& rpc) { pipelines.Open(rpc); };
  Serve<PipelineRpc>(loop, {request, serve});
}

}  // namespace hashery

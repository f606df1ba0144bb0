#include <string>
#include <utility>

#include "server/grpc/grpc_call.h"
#include "server/grpc/services.h"

namespace hashery {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::MethodDescriptor;
using grpc::ByteBuffer;

using UnaryRpc = OneRequestRpc<grpc::ServerAsyncReader<ByteBuffer, ByteBuffer>>;

struct ScanRpc : OneRequestRpc<grpc::ServerAsyncReaderWriter<ByteBuffer, ByteBuffer>> {
  using OneRequestRpc::OneRequestRpc;
  NextPage next_page;
};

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
void AdmitAndReceive(ServerContext& context, absl::string_view name,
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
  const auto then = [=](bool has_read) {
    has_read ? run(credential)
             : EndAtOnce(rpc->context(), InvalidArgument("the call has no request"));
  };
  ReceiveRequest(context.arrivals, rpc, then, [=] { count_refusal(ResourceExhausted("")); });
}

// Asks for a page only when the last one has been sent.
void SendPages(ServerContext& context, absl::string_view name,
               const std::shared_ptr<ScanRpc>& rpc) {
  const auto end = [rpc](const absl::Status& status) {
    rpc->next_page = nullptr;
    rpc->stream.Finish(ToGrpc(status), Keeping(rpc));
  };
  const auto send = [=, &context](absl::StatusOr<ByteBuffer> page) {
    if (!page.ok() || !page->Valid()) return end(page.status());
    rpc->stream.Write(*page, EventLoop::Then([=, &context](bool sent) {
      sent ? SendPages(context, name, rpc) : end(CallerHasGone());
    }));
  };
  std::make_shared<GrpcCall>(context, *rpc, Credential(), GrpcCall::Form::kOwnMessage)
      ->RunForPage(name, rpc->next_page, send);
}

const FieldDescriptor* FieldFor(const MethodDescriptor& method) {
  const auto* requests = v1::Operation::descriptor()->FindOneofByName("request");
  for (int i = 0; i < requests->field_count(); ++i) {
    if (requests->field(i)->message_type() == method.input_type()) return requests->field(i);
  }
  return nullptr;
}

auto OperationHandler(ServerContext& context, const FieldDescriptor* field) {
  return [&context, field](const std::shared_ptr<UnaryRpc>& rpc) {
    AdmitAndReceive(context, field->name(), rpc,
                    [&context, field, rpc](const Credential& credential) {
                      RunOperation(context, credential, field, rpc);
                    });
  };
}

template <typename Request>
auto ScanHandler(ServerContext& context, absl::string_view name) {
  return [&context, name](const std::shared_ptr<ScanRpc>& rpc) {
    AdmitAndReceive(context, name, rpc, [&context, name, rpc](const Credential& credential) {
      // From here on it counts as a stream.
      rpc->share = {};
      Request message;
      const absl::Status read =
          ParseRequest(context.runtime.device(), rpc->request, message).status();
      rpc->next_page = read.ok() ? StartScan(context, credential, message) : FailedScan(read);
      SendPages(context, name, rpc);
    });
  };
}

}  // namespace

std::vector<std::unique_ptr<OperationService>> OperationService::All() {
  // The file that lists the operations imports the file of each one's service.
  const google::protobuf::FileDescriptor* pipeline = v1::Operation::descriptor()->file();
  std::vector<std::unique_ptr<OperationService>> services;
  services.push_back(std::make_unique<OperationService>(*pipeline->service(0)));
  for (int i = 0; i < pipeline->dependency_count(); ++i) {
    if (pipeline->dependency(i)->service_count() == 0) continue;
    services.push_back(std::make_unique<OperationService>(*pipeline->dependency(i)->service(0)));
  }
  return services;
}

OperationService::OperationService(const google::protobuf::ServiceDescriptor& service)
    : service_(service) {
  for (int i = 0; i < service.method_count(); ++i) {
    const MethodDescriptor& method = *service.method(i);
    AddRawMethod(absl::StrCat("/", service.full_name(), "/", method.name()),
                 method.server_streaming());
  }
}

void OperationService::ServeOn(EventLoop& loop, ServerContext& context, Pipelines& pipelines) {
  for (int i = 0; i < service_.method_count(); ++i) {
    const MethodDescriptor& method = *service_.method(i);
    if (method.client_streaming()) {
      ServeMethod<PipelineRpc>(loop, i, [&pipelines](const auto& rpc) { pipelines.Open(rpc); });
    } else if (method.input_type() == v1::ScanRequest::descriptor()) {
      ServeMethod<ScanRpc>(loop, i, ScanHandler<v1::ScanRequest>(context, "scan"));
    } else if (method.input_type() == v1::ScanVoxelsRequest::descriptor()) {
      ServeMethod<ScanRpc>(loop, i, ScanHandler<v1::ScanVoxelsRequest>(context, "scan_voxels"));
    } else {
      ServeMethod<UnaryRpc>(loop, i, OperationHandler(context, FieldFor(method)));
    }
  }
}

}  // namespace hashery

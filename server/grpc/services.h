#pragma once

// The parts from which server.cc builds its gRPC server.

#include <grpcpp/server_builder.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/core/internal/mutex.h"
#include "grpcpp/impl/rpc_service_method.h"
#include "grpcpp/impl/service_type.h"
#include "server/access/tls.h"
#include "server/admission.h"
#include "server/grpc/arrivals.h"
#include "server/grpc/rpc.h"
#include "server/listen_address.h"
#include "server/server_context.h"

namespace hashery {

template <typename Stream>
struct OneRequestRpc : RpcWith<Stream> {
  using RpcWith<Stream>::RpcWith;

  Admission::CallShare share;
  std::optional<Arrivals::Arrival> arrival;
};

// Reads the request of a OneRequestRpc, and tells `then` whether there was one. If `arrivals` ends
// the call meanwhile, for lack of memory, `on_refusal` runs instead.
template <typename Call, typename Then, typename OnRefusal>
void ReceiveRequest(Arrivals& arrivals, const std::shared_ptr<Call>& rpc, Then then,
                    OnRefusal on_refusal) {
  rpc->arrival.emplace(arrivals, rpc->context(), Arrivals::Kind::kRequest);
  rpc->stream.Read(&rpc->request, EventLoop::Then([=](bool has_read) {
    rpc->arrival->End() ? then(has_read) : on_refusal();
  }));
}

// The base of the services that run on the event loop. A generated service would take in, parse and
// copy a whole message before the call could be counted or refused. These get raw bytes instead,
// and serve a single request as a stream of one, which is the same on the wire.
class RawService : public grpc::Service {
 protected:
  // Methods are numbered from 0, in the order in which they are added.
  void AddRawMethod(std::string path, bool streams_replies) {
    using Kinds = grpc::internal::RpcMethod;
    AddMethod(new grpc::internal::RpcServiceMethod(
        paths_.emplace_back(std::move(path)).c_str(),
        streams_replies ? Kinds::BIDI_STREAMING : Kinds::CLIENT_STREAMING, nullptr));
    MarkMethodRaw(static_cast<int>(paths_.size()) - 1);
  }

  // Asks gRPC for the next call of a method. Its request is the same for both kinds of stream.
  template <typename Call>
  void RequestCall(int method, Call& rpc, void* tag) {
    grpc::ServerCompletionQueue* const queue = rpc.loop().queue();
    RequestAsyncBidiStreaming(method, &rpc.context(), &rpc.stream, queue, queue, tag);
  }

  template <typename Call, typename Handle>
  void ServeMethod(EventLoop& loop, int method, Handle handle) {
    Serve<Call>(loop, {[=, this](Call& rpc, void* tag) { RequestCall(method, rpc, tag); }, handle});
  }

 private:
  std::deque<std::string> paths_;  // gRPC keeps pointers to them.
};

// The standard health service. gRPC's own starts out serving, and so could vouch for a server that
// has yet to recover its sessions. It needs no token, so it bounds what any stranger can make it
// hold.
class HealthService final : public RawService {
 public:
  // While `is_ready` says no, a check says not serving.
  HealthService(Arrivals& arrivals, std::function<bool()> is_ready);

  void SetServing();
  bool is_serving() const;
  // Tells the watches if `is_ready` has changed its answer.
  void UpdateWatches();
  // Stops serving, and ends the watches, which would otherwise hold up the server's stop.
  void Stop();
  // Once the server has started.
  void ServeOn(EventLoop& loop);

 private:
  class Watcher;

  Arrivals& arrivals_;
  const std::function<bool()> is_ready_;
  mutable Mutex mutex_;
  bool serving_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::set<Watcher*> watchers_ ABSL_GUARDED_BY(mutex_);
};

using PipelineRpc = RpcWith<grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>>;

// The open streams of PipelineService. Any thread may call.
class Pipelines {
 public:
  explicit Pipelines(ServerContext& context) : context_(context) {}

  void Open(std::shared_ptr<PipelineRpc> rpc);
  // Ends each stream once it has answered what it has read. An idle one would otherwise hold up the
  // server's stop.
  void Stop();

 private:
  class Stream;

  ServerContext& context_;
  Mutex mutex_;
  std::map<const Stream*, std::shared_ptr<Stream>> open_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

// A service of hashery.v1 whose calls are operations, scans or pipelines. It finds its methods in
// the protocol's descriptors, so a new operation needs no code here.
class OperationService final : public RawService {
 public:
  static std::vector<std::unique_ptr<OperationService>> All();

  explicit OperationService(const google::protobuf::ServiceDescriptor& service);

  // Once the server has started.
  void ServeOn(EventLoop& loop, ServerContext& context, Pipelines& pipelines);

 private:
  const google::protobuf::ServiceDescriptor& service_;
};

std::unique_ptr<grpc::Service> NewStorageService(ServerContext& context);
std::unique_ptr<grpc::Service> NewReplicationService(ServerContext& context);

// Where the server departs from gRPC's defaults.
void SetTransportOptions(grpc::ServerBuilder& builder, const ServerLimits& limits);
void LeaveOutReflection(grpc::ServerBuilder& builder);
std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const ListenAddress& address,
                                                        const std::optional<TlsFiles>& tls);

}  // namespace hashery

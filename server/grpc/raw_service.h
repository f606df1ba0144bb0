#pragma once

// The base of the services that run on the event loop. A generated service would take in, parse and
// copy a whole message before the call could be counted or refused. These get raw bytes instead,
// and serve a single request as a stream of one, which is the same on the wire.

#include <deque>
#include <optional>
#include <string>

#include "grpcpp/impl/rpc_service_method.h"
#include "grpcpp/impl/service_type.h"
#include "server/admission.h"
#include "server/grpc/arrivals.h"
#include "server/grpc/rpc.h"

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

}  // namespace hashery

#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "grpc/grpc.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_stream.h"
#include "grpcpp/support/async_unary_call.h"
#include "server/grpc/event_loop.h"

namespace hashery {

// One call of a gRPC method. The handler of each step that is under way shares it.
class Rpc {
 public:
  explicit Rpc(EventLoop& loop) : loop_(loop), hold_(loop.NewHold()) {}
  Rpc(const Rpc&) = delete;
  Rpc& operator=(const Rpc&) = delete;
  virtual ~Rpc() = default;

  EventLoop& loop() const { return loop_; }
  grpc::ServerContext& context() { return context_; }
  const grpc::ServerContext& context() const { return context_; }
  // Before the server has finished it, that means cancelled.
  bool has_ended() const { return has_ended_; }
  virtual void End() { has_ended_ = true; }

 private:
  EventLoop& loop_;
  const std::shared_ptr<const void> hold_;
  grpc::ServerContext context_;
  std::atomic<bool> has_ended_ = false;
};

template <typename Stream, typename Request = grpc::ByteBuffer>
struct RpcWith : Rpc {
  using Rpc::Rpc;

  Request request;
  Stream stream{&context()};
};

// Fails a call and frees it, in place of Finish, which would hold it until the caller reads. The
// message must be ASCII.
inline void EndAtOnce(grpc::ServerContext& call, const absl::Status& reason) {
  grpc_call_cancel_with_status(call.c_call(), static_cast<grpc_status_code>(reason.code()),
                               std::string(reason.message()).c_str(), nullptr);
}

// The tag for a last step, which has only to keep the call alive.
inline EventLoop::Handler* Keeping(std::shared_ptr<const Rpc> rpc) {
  return EventLoop::Then([rpc = std::move(rpc)](bool /*succeeded*/) {});
}

// How to take the calls of one method.
template <typename Call>
struct Method {
  std::function<void(Call&, void* tag)> request;
  std::function<void(const std::shared_ptr<Call>&)> serve;
};

template <typename Call>
void AwaitCall(EventLoop& loop, const std::shared_ptr<const Method<Call>>& method) {
  const auto call = std::make_shared<Call>(loop);
  EventLoop::Handler* ending = EventLoop::Then([call](bool /*succeeded*/) { call->End(); });
  call->context().AsyncNotifyWhenDone(ending);
  method->request(*call, EventLoop::Then([&loop, method, call, ending](bool has_started) {
    if (!has_started) {
      // gRPC never reports the end of a call that did not start.
      delete ending;
      return;
    }
    method->serve(call);
    loop.UnlessStopped([&] { AwaitCall(loop, method); });
  }));
}

// Serves the method until the server shuts down, which must have started.
template <typename Call>
void Serve(EventLoop& loop, Method<Call> method) {
  const auto shared = std::make_shared<const Method<Call>>(std::move(method));
  for (int waiting = 0; waiting < EventLoop::kMostThreads; ++waiting) AwaitCall(loop, shared);
}

}  // namespace hashery

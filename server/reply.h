#pragma once

#include <grpcpp/grpcpp.h>

#include <string>
#include <utility>
#include <variant>

#include "engine/runtime/runtime.h"

namespace hashery {

// Abseil's codes are gRPC's. The message travels as metadata, and a client that finds that too long
// reports another error in its place.
inline grpc::Status ToGrpc(const absl::Status& status) {
  constexpr size_t kLongestMessage = 2048;
  std::string message(status.message().substr(0, kLongestMessage));
  if (status.message().size() > kLongestMessage) message += "...";
  return {static_cast<grpc::StatusCode>(status.code()), message};
}

// The answer to one unary call, which may be given later and from another thread.
class Reply {
 public:
  explicit Reply(grpc::CallbackServerContext* context) : reactor_(context->DefaultReactor()) {}

  // What the handler returns to gRPC.
  grpc::ServerUnaryReactor* reactor() const { return reactor_; }

  grpc::ServerUnaryReactor* Finish(const absl::Status& status) const {
    reactor_->Finish(ToGrpc(status));
    return reactor_;
  }

  // A runtime callback that passes a result to `fill`, and finishes the call either way.
  template <typename Result, typename Fill>
  Callback<Result> Then(Fill fill) const {
    return [reply = *this, fill = std::move(fill)](const absl::StatusOr<Result>& result) {
      if (result.ok()) fill(*result);
      reply.Finish(result.status());
    };
  }

  // The same for a result that is the whole response, and for none.
  template <typename Result, typename Response>
  Callback<Result> With(Response* response) const {
    return Then<Result>([response](const Result& result) { ToProto(result, response); });
  }
  Callback<std::monostate> Empty() const {
    return Then<std::monostate>([](std::monostate /*nothing*/) {});
  }

  // Submits a request, or the reason why its message could not be read, and answers with the
  // result.
  template <typename Result, typename Request, typename Response>
  grpc::ServerUnaryReactor* Submit(Runtime& runtime, const absl::StatusOr<Request>& request,
                                   Response* response) const {
    if (!request.ok()) return Finish(request.status());
    runtime.Submit(*request, With<Result>(response));
    return reactor_;
  }

 private:
  grpc::ServerUnaryReactor* reactor_;
};

}  // namespace hashery

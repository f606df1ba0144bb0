#pragma once

#include <grpcpp/grpcpp.h>

#include <string>
#include <utility>

#include "engine/runtime/requests.h"

namespace hashery {

// The answer to one unary call, which may be given later and from another thread.
class Reply {
 public:
  explicit Reply(grpc::CallbackServerContext* context) : reactor_(context->DefaultReactor()) {}

  // What the handler returns to gRPC.
  grpc::ServerUnaryReactor* reactor() const { return reactor_; }

  grpc::ServerUnaryReactor* Finish(const absl::Status& status) const {
    // Abseil's codes are gRPC's.
    reactor_->Finish({static_cast<grpc::StatusCode>(status.code()), std::string(status.message())});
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

 private:
  grpc::ServerUnaryReactor* reactor_;
};

}  // namespace hashery

#pragma once

#include <string>

#include "absl/status/status.h"
#include "grpcpp/support/status.h"

namespace hashery {

// Abseil's codes are gRPC's. The message travels as metadata, and a client that finds that too long
// reports another error in its place.
inline grpc::Status ToGrpc(const absl::Status& status) {
  constexpr size_t kLongestMessage = 2048;
  std::string message(status.message().substr(0, kLongestMessage));
  if (status.message().size() > kLongestMessage) message += "...";
  return {static_cast<grpc::StatusCode>(status.code()), message};
}

}  // namespace hashery

#pragma once

// Between the steps of engine/replication and the messages of ReplicationService.

#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/device/device.h"
#include "engine/replication/steps.h"
#include "grpcpp/support/byte_buffer.h"
#include "hashery/v1/replication.pb.h"

namespace hashery::replication {

inline constexpr const char* kFollowMethod = "/hashery.v1.ReplicationService/Follow";

inline int64_t MicrosOf(Clock::time_point time) {
  return std::chrono::duration_cast<std::chrono::microseconds>(time.time_since_epoch()).count();
}

void ToProto(const HeldCopy& copy, v1::HeldCopy* message);
HeldCopy FromProto(const v1::HeldCopy& message);

// Sends `message` with the step in it, and then the frames' bytes, uncopied, if they are many. A
// mark's time is by the sender's clock plus `clock_offset_micros`.
absl::Status WriteStep(Step step, v1::FollowResponse message, int64_t clock_offset_micros,
                       absl::FunctionRef<absl::Status(const grpc::ByteBuffer&)> write);

// A message, with all the bytes of its frames.
struct Received {
  v1::FollowResponse message;
  std::vector<Bytes> frames;
  Owner owner;
  int64_t bytes = 0;
};

// Frames go to the device's pinned memory.
absl::StatusOr<Received> ReadStep(Device& device,
                                  absl::FunctionRef<absl::Status(grpc::ByteBuffer&)> read);

}  // namespace hashery::replication

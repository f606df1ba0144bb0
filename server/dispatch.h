#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "engine/verbs/upkeep/freeze.h"
#include "hashery/v1/pipeline.pb.h"
#include "hashery/v1/same_host.pb.h"
#include "server/server_context.h"
#include "server/tensors.h"

// Where every transport's calls meet the runtime.

namespace hashery {

// A result, which puts itself in an outcome when it is called. That is left to the transport, so
// that it does not hold up the device.
using Reply = std::function<void(v1::Outcome&, ReplyTensors&)>;
using Answer = Callback<Reply>;

// The operation must stay as it is until it has been answered.
void Dispatch(ServerContext& context, const Credential& credential, const v1::Operation& operation,
              ReadTensor read, const Caller& caller, const Answer& answer);

// Asks for a scan's next page, which comes as the reply of read_rows or find_voxels. After the last
// page the reply is null. A scan that cannot start says why at its first page. It counts as a
// stream for as long as it lives.
using NextPage = std::function<void(const Caller&, const Answer&)>;

NextPage StartScan(ServerContext& context, const Credential& credential,
                   const v1::ScanRequest& message);
NextPage StartScan(ServerContext& context, const Credential& credential,
                   const v1::ScanVoxelsRequest& message);

inline NextPage FailedScan(const absl::Status& failure) {
  return [failure](const Caller& /*caller*/, const Answer& answer) { answer(failure); };
}

// Asks for the memory of a frozen table.
void StartMap(ServerContext& context, const Credential& credential, const v1::MapRequest& message,
              const Caller& caller, const Callback<verbs::Map::Result>& done);

// Makes `outcome` say that its operation failed, and nothing else.
void WriteFailure(const absl::Status& status, v1::Outcome& outcome);

inline absl::Status CallerHasGone() { return absl::CancelledError("the caller has gone"); }

inline absl::Status DeadlineHasPassed() {
  return absl::DeadlineExceededError("the deadline passed before the request's turn");
}

// When an operation that arrives now has to have started.
class Deadline {
 public:
  Deadline() = default;
  explicit Deadline(const v1::Operation& operation) {
    // Longer spans overflow the clock.
    constexpr std::chrono::microseconds kLongest = std::chrono::years(100);
    if (operation.timeout_micros() <= 0) return;
    end_ = Clock::now() + std::min(std::chrono::microseconds(operation.timeout_micros()), kLongest);
  }

  absl::Status Check() const {
    return Clock::now() < end_ ? absl::OkStatus() : DeadlineHasPassed();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point end_ = Clock::time_point::max();
};

}  // namespace hashery

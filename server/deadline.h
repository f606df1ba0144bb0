#pragma once

#include <algorithm>
#include <chrono>

#include "absl/status/status.h"
#include "hashery/v1/pipeline.pb.h"

namespace hashery {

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

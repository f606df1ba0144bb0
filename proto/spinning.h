#pragma once

#include <chrono>
#include <cstdint>

#include "engine/core/internal/cores.h"
#include "proto/same_host_terms.h"

// Most messages come sooner than a sleeping thread would wake, so each end polls for one first.

namespace hashery {

// How many threads of one end may do so at once. The other end and the work need cores too.
inline int MostSpinners() {
  constexpr int kCoresForEachSpinner = 4;
  return UsableCores() / kCoresForEachSpinner;
}

// A gRPC message past this length holds up the thread that moves it for longer than a small call.
inline constexpr int64_t kLongestShortMessage = int64_t{256} << 10;

// How long to poll for the answer to a small call, which may include a fast disk's flush.
inline constexpr std::chrono::microseconds kLongestBriefCall = 5 * kSpinTime;

// Returns whether `has_come` came to hold within the time.
template <typename Poll>
bool SpinUntil(const Poll& has_come, std::chrono::microseconds time = kSpinTime) {
  const auto end = std::chrono::steady_clock::now() + time;
  while (!has_come()) {
    if (std::chrono::steady_clock::now() >= end) return false;
  }
  return true;
}

}  // namespace hashery

#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include "absl/status/status.h"

namespace hashery {

// What the runtime knows of whoever sent a request.
struct Caller {
  using Wait = std::chrono::steady_clock::duration;

  // When nothing is ahead of a request, it can run on the thread that submits it, which saves
  // waking two others.
  enum class Lends : uint8_t { kNoThread, kThreadForBriefWork, kThreadForAnyWork };
  // Which results may stay in a GPU's memory. The caller then copies them, while the device goes
  // on.
  enum class Fetches : uint8_t { kNothing, kLargeResults, kAllResults };

  // Told the bytes that the request and its result take, before it is queued, and any
  // more that turn out to be needed. An error refuses it.
  std::function<absl::Status(int64_t bytes)> admit;
  // Asked just before the launch, and told how long the request was queued. An error, such as a
  // deadline that has passed, drops the request and is its answer.
  std::function<absl::Status(Wait)> check_still_waiting;
  Lends lends = Lends::kNoThread;
  Fetches fetches = Fetches::kNothing;
};

}  // namespace hashery

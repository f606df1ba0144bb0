#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/status.h"

namespace hashery {

// What the runtime knows of whoever sent a request.
struct Caller {
  // When nothing is ahead of a request, it can run on the thread that submits it, which saves
  // waking two others.
  enum class Lends : uint8_t { kNoThread, kThreadForBriefWork, kThreadForAnyWork };
  // Which results may stay in a GPU's memory. The caller then copies them, while the device goes
  // on.
  enum class Fetches : uint8_t { kNothing, kLargeResults, kAllResults };

  // Told the bytes that the request and its result take, just before it is queued. An error
  // refuses it.
  std::function<absl::Status(int64_t bytes)> admit;
  // Asked just before the launch. An error, such as a deadline that has passed, drops the request
  // and is its answer.
  std::function<absl::Status()> check_still_waiting;
  Lends lends = Lends::kNoThread;
  Fetches fetches = Fetches::kNothing;
};

}  // namespace hashery

#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "engine/batching/receipt.h"
#include "engine/core/tensor.h"

namespace hashery {

// Called once, on the caller's thread or on one of the runtime's. It may hold up the device, and so
// must be quick.
template <typename Result>
using Callback = std::function<void(absl::StatusOr<Result>)>;

// Memory that a caller's process maps too, and so may change at any moment.
struct SharedRange {
  std::span<std::byte> bytes;
  Memory memory = Memory::kHost;
  std::shared_ptr<const void> owner;
};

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
  // Set if an earlier job of the same call has found a place in this queue. A call with more jobs
  // than the queue has places could otherwise never run.
  bool has_place_in_queue = false;
  Lends lends = Lends::kNoThread;
  // Set for a thread of the server's own process, whose memory no other process changes. If it is
  // on a stream (engine/device/guest.h), its jobs run there, on this thread, before Submit returns.
  bool is_guest = false;
  Fetches fetches = Fetches::kNothing;
  // Where the caller will put the results. They may be made there, at multiples of kArrayAlignment.
  SharedRange reply_buffer;
  // A guest's memory for one result each, which a verb that knows their order may use. The span
  // is valid until the answer.
  std::span<const SharedRange> rooms;
  Expectation expect;
  // If set, the session fills it in before it answers with a success.
  std::shared_ptr<Receipt> receipt;
};

}  // namespace hashery

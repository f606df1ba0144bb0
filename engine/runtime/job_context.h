#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "engine/core/byte_size.h"
#include "engine/core/limits.h"
#include "engine/core/session_info.h"
#include "engine/device/device.h"
#include "engine/runtime/allowance.h"
#include "engine/runtime/batcher.h"
#include "engine/runtime/log_event.h"
#include "engine/runtime/memory_quotas.h"
#include "engine/storage/request_window.h"
#include "engine/storage/worker_pool.h"

namespace hashery {

struct RuntimeOptions {
  int64_t max_message_bytes = kDefaultMaxMessageBytes;
  int64_t max_sessions = 10000;
  // The most device memory that one session may grow to, or 0.
  int64_t session_memory_limit_bytes = 0;
  BatcherOptions batcher;
  // A snapshot starts by itself when a session's files pass twice its live data by this much.
  int64_t snapshot_slack_bytes = int64_t{64} << 20;
  // What a snapshot reads in one turn on the device, and so how long it holds up a request.
  int64_t snapshot_page_bytes = int64_t{2} << 20;
  // For sessions whose durability is async.
  std::chrono::microseconds flush_interval = std::chrono::seconds(1);
  WindowLimits request_window;
  LogSink log = [](const LogEvent& /*event*/) {};
};

// Counters that some threads add to while others read.
class SharedCounters {
 public:
  void Add(const Counters& more) {
    const std::lock_guard lock(mutex_);
    counters_.requests += more.requests;
    counters_.launches += more.launches;
    counters_.elements += more.elements;
    counters_.log_syncs += more.log_syncs;
    counters_.snapshots += more.snapshots;
    counters_.dropped += more.dropped;
  }

  Counters Read() const {
    const std::lock_guard lock(mutex_);
    return counters_;
  }

 private:
  mutable std::mutex mutex_;
  Counters counters_;  // Guarded by mutex_.
};

// What all the parts of a runtime share.
struct JobContext {
  // Each session that is being written keeps up to two of these busy.
  static constexpr int kDiskThreads = 32;

  JobContext(Device& device, RuntimeOptions options)
      : device(device),
        options(std::move(options)),
        quotas(this->options.session_memory_limit_bytes),
        in_transit(device.budget().limit() / 32),
        batcher(this->options.batcher, [&device] { device.Wait().IgnoreError(); }) {}

  void Count(const Counters& more) { counters.Add(more); }

  // Checks a reply that holds `tensors` tensors of `bytes` in all.
  absl::Status CheckReplySize(int64_t bytes, int64_t tensors) const {
    // More than a tensor's name, dtype, shape and framing take on the wire.
    constexpr int64_t kOverheadPerTensor = 256;
    const int64_t total = bytes + tensors * kOverheadPerTensor;
    const int64_t limit = options.max_message_bytes;
    if (total <= limit) return absl::OkStatus();
    return ResourceExhausted("the reply would be ", total,
                             " bytes, over the message size limit of ", limit, " (",
                             FormatByteSize(limit), "); ask for less in one request");
  }

  Device& device;
  const RuntimeOptions options;
  SharedCounters counters;
  MemoryQuotas quotas;
  // GPU memory for tensors that are copied outside a turn: half of what growth leaves free.
  Allowance in_transit;
  Batcher batcher;
  WorkerPool disk{kDiskThreads};
};

}  // namespace hashery

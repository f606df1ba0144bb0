#pragma once

#include <cstdint>
#include <mutex>

#include "engine/core/byte_size.h"
#include "engine/core/session_info.h"
#include "engine/device/device.h"

namespace hashery {

// Counters that one thread adds to while others read.
class SharedCounters {
 public:
  void CountLaunch(int64_t requests, int64_t elements) {
    const std::lock_guard lock(mutex_);
    counters_.requests += requests;
    counters_.launches += 1;
    counters_.elements += elements;
  }
  Counters Read() const {
    const std::lock_guard lock(mutex_);
    return counters_;
  }

 private:
  mutable std::mutex mutex_;
  Counters counters_;  // Guarded by mutex_.
};

// What all jobs of a runtime share.
struct JobContext {
  Device& device;
  const int64_t max_reply_bytes;
  SharedCounters counters;

  // Checks a reply that holds `tensors` tensors of `bytes` in all.
  absl::Status CheckReplySize(int64_t bytes, int64_t tensors) const {
    // More than a tensor's name, dtype, shape and framing take on the wire.
    constexpr int64_t kOverheadPerTensor = 256;
    const int64_t total = bytes + tensors * kOverheadPerTensor;
    if (total <= max_reply_bytes) return absl::OkStatus();
    return ResourceExhausted("the reply would be ", total,
                             " bytes, over the message size limit of ", max_reply_bytes, " (",
                             FormatByteSize(max_reply_bytes), "); ask for less in one request");
  }
};

}  // namespace hashery

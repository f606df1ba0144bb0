#pragma once

#include <cstdint>

#include "engine/device/device.h"

namespace hashery {

namespace gpu {
uint64_t* ExpectEarlyCount(Device& device);
absl::StatusOr<uint64_t> WaitForEarlyCount(Device& device);
}  // namespace gpu

// A number that one step stores, and that the host gets while the steps queued after it still run.
// So the device is not idle while the host prepares its next work. A lane has one at a time, which
// must be stored once and waited for.
class EarlyCount {
 public:
  explicit EarlyCount(Device& device) : device_(device) {
    if constexpr (HASHERY_WITH_CUDA) {
      if (device.is_cuda()) word_ = gpu::ExpectEarlyCount(device);
    }
  }
  EarlyCount(const EarlyCount&) = delete;
  EarlyCount& operator=(const EarlyCount&) = delete;

  // For AtomicStore.
  uint64_t* for_steps() const { return word_; }

  absl::StatusOr<uint64_t> Wait() const {
    if constexpr (HASHERY_WITH_CUDA) {
      if (device_.is_cuda()) return gpu::WaitForEarlyCount(device_);
    }
    HASHERY_RETURN_IF_ERROR(device_.Fault());
    return on_cpu_;
  }

 private:
  Device& device_;
  uint64_t on_cpu_ = 0;
  uint64_t* word_ = &on_cpu_;
};

}  // namespace hashery

#pragma once

#include <cstdint>
#include <span>

#include "engine/device/device.h"

namespace hashery {

// An array that steps fill with plain stores, for the host to read. A short one is written straight
// to host memory, which saves a copy after the last step. Between queueing such a step and dropping
// this object, the device must be waited for.
template <typename T>
class Readback {
 public:
  static absl::StatusOr<Readback> Create(Device& device, int64_t count) {
    constexpr int64_t kMostDirectBytes = 4096;
    Readback readback(device);
    HASHERY_ASSIGN_OR_RETURN(readback.on_host_, device.Allocate<T>(count, MemoryKind::kPinned));
    if (!device.is_cpu() && readback.on_host_.bytes() > kMostDirectBytes) {
      HASHERY_ASSIGN_OR_RETURN(readback.on_device_, device.Allocate<T>(count));
    }
    return readback;
  }

  T* for_steps() const { return on_device_.size() > 0 ? on_device_.data() : on_host_.data(); }

  absl::StatusOr<std::span<const T>> Wait() const {
    device_->Copy(on_host_.data(), on_device_.data(), on_device_.bytes());
    HASHERY_RETURN_IF_ERROR(device_->Wait());
    return std::span<const T>(on_host_.data(), on_host_.size());
  }

 private:
  explicit Readback(Device& device) : device_(&device) {}

  Device* device_;
  Buffer<T> on_host_;
  Buffer<T> on_device_;
};

}  // namespace hashery

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/device/device.h"

namespace hashery {

// Arrays that each exist on the host and on the device, and cross in one copy. On the CPU device
// the two sides are the same memory.
class Staging {
 public:
  static absl::StatusOr<Staging> Create(Device& device, const std::vector<int64_t>& array_bytes);

  std::byte* on_host(size_t array) const {
    return (device_->is_cpu() ? on_device_ : on_host_).data() + offsets_[array];
  }
  template <typename T = std::byte>
  T* on_device(size_t array) const {
    return reinterpret_cast<T*>(on_device_.data() + offsets_[array]);
  }

  // Both are queued, so the caller waits for the device before it drops this object.
  void Upload() const { device_->Copy(on_device_.data(), on_host_.data(), on_host_.bytes()); }
  void Download() const { device_->Copy(on_host_.data(), on_device_.data(), on_host_.bytes()); }

 private:
  explicit Staging(Device& device) : device_(&device) {}

  Device* device_;
  std::vector<int64_t> offsets_;
  Buffer<std::byte> on_device_;
  Buffer<std::byte> on_host_;  // Empty on the CPU device.
};

}  // namespace hashery

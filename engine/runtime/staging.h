#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/core/tensor.h"
#include "engine/device/device.h"

namespace hashery {

// Arrays that each exist on the host and on the device, and cross in one copy. On the CPU device
// the two sides are the same memory.
class Staging {
 public:
  using Arrays = std::vector<std::span<const std::byte>>;

  // Uninitialised, for outputs.
  static absl::StatusOr<Staging> Create(Device& device, const std::vector<int64_t>& array_bytes);
  // Joins the first array of each part, then the second, and so on, and sends them to the device.
  static absl::StatusOr<Staging> Upload(Device& device, const std::vector<Arrays>& parts);

  template <typename T = std::byte>
  T* on_device(size_t array) const {
    return reinterpret_cast<T*>(device_memory() + offsets_[array]);
  }

  // Pairs column numbers with the device's arrays from `first_array` on.
  template <typename Column>
  std::vector<Column> Columns(const std::vector<int>& numbers, size_t first_array) const {
    std::vector<Column> columns;
    columns.reserve(numbers.size());
    for (const int number : numbers) columns.push_back({number, on_device(first_array++)});
    return columns;
  }

  // Copies are queued, so the caller waits for the device before it reads or drops this object.
  void Download() const { device_->Copy(on_host_->data(), on_device_.data(), on_device_.bytes()); }
  // Keeps the host's side alive, on any thread.
  std::shared_ptr<const void> owner() const { return on_host_; }
  // Part of an array, on the host.
  TensorView View(size_t array, const TensorType& element, int64_t first, int64_t count) const;

 private:
  explicit Staging(Device& device) : device_(&device) {}

  std::byte* device_memory() const { return (device_->is_cpu() ? *on_host_ : on_device_).data(); }
  std::byte* on_host(size_t array) const { return on_host_->data() + offsets_[array]; }

  Device* device_;
  std::vector<int64_t> offsets_;
  Buffer<std::byte> on_device_;  // Empty on the CPU device.
  std::shared_ptr<Buffer<std::byte>> on_host_;
};

}  // namespace hashery

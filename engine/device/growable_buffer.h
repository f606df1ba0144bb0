#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "engine/device/device.h"

namespace hashery {

// Device memory that keeps its contents as it grows. Once it is larger than a mapping's unit it
// grows by mapping more pages, with no copy and no second allocation; until then it lives in the
// device's pool, so that a small table stays small. Growing may change its address.
//
// In the host's memory it is always a mapping, and has a budget of its own.
class GrowableBuffer {
 public:
  explicit GrowableBuffer(Device& device, Placement placement = Placement::kDevice)
      : device_(&device), placement_(placement) {}
  GrowableBuffer(GrowableBuffer&&) = default;
  GrowableBuffer& operator=(GrowableBuffer&&) = delete;
  ~GrowableBuffer();

  // What it would hold after Reserve(bytes).
  int64_t BytesAfterReserving(int64_t bytes) const;
  // Grows to at least `bytes`. New bytes are uninitialised. A failure changes nothing.
  absl::Status Reserve(int64_t bytes);
  // Gives back what it can of the memory past `bytes`.
  void Trim(int64_t bytes);

  template <typename T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(mapping_ ? mapping_->data() : pooled_.data());
  }
  int64_t bytes() const { return mapping_ ? mapping_->bytes() : pooled_.bytes(); }
  Placement placement() const { return placement_; }

 private:
  bool BelongsInPool(int64_t bytes) const {
    return bytes < Mapping::kUnit && placement_ == Placement::kDevice;
  }
  MemoryBudget& budget() const { return device_->budget(placement_); }
  absl::Status MoveToPool(int64_t bytes);
  absl::Status Grow(Mapping& mapping, int64_t bytes);

  Device* device_;
  Placement placement_;
  Buffer<std::byte> pooled_;
  std::unique_ptr<Mapping> mapping_;
};

}  // namespace hashery

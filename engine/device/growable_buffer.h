#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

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
  // Starts as memory from the pool, of any size.
  GrowableBuffer(Device& device, Buffer<std::byte> pooled)
      : device_(&device), pooled_(std::move(pooled)) {}

  // What it would hold after Reserve(bytes).
  int64_t BytesAfterReserving(int64_t bytes) const;
  // Grows to at least `bytes`. New bytes are uninitialised. A failure changes nothing.
  absl::Status Reserve(int64_t bytes);
  // Gives back what it can of the memory past `bytes`.
  void Trim(int64_t bytes);

  // Moves the first `used` bytes to pages that hold nothing else, for other processes to map. Those
  // stay charged to the budget while anyone holds the result. The buffer must not change until
  // Unshare, which is only for one without readers. One with readers is replaced by a copy.
  absl::StatusOr<std::shared_ptr<const Mapping>> Share(int64_t used);
  absl::Status Unshare(int64_t used);
  absl::StatusOr<GrowableBuffer> PrivateCopy(int64_t used) const;
  bool is_shared() const { return private_bytes_.has_value(); }
  bool has_readers() const { return mapping_.use_count() > 1; }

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
  absl::Status MoveToMapping(int64_t bytes);
  absl::Status Grow(Mapping& mapping, int64_t bytes);

  Device* device_;
  Placement placement_ = Placement::kDevice;
  Buffer<std::byte> pooled_;
  // Refunds its bytes as it goes.
  std::shared_ptr<Mapping> mapping_;
  // While it is shared, its size before that.
  std::optional<int64_t> private_bytes_;
};

}  // namespace hashery

#pragma once

#include <cstdint>
#include <span>

#include "engine/core/host_device.h"

namespace hashery {

// The row of each element of a batch, in device memory: 64 bits wide for an insert, and 32 for a
// lookup. An element without a row has a negative number.
class BatchRows {
 public:
  BatchRows() = default;
  // NOLINTBEGIN(google-explicit-constructor): it stands for either pointer.
  BatchRows(const int64_t* rows) : wide_(rows) {}
  BatchRows(const int32_t* rows) : narrow_(rows) {}
  // NOLINTEND(google-explicit-constructor)

  HASHERY_HOST_DEVICE const void* data() const {
    return wide_ != nullptr ? static_cast<const void*>(wide_) : narrow_;
  }
  int width() const { return wide_ != nullptr ? sizeof(int64_t) : sizeof(int32_t); }

  HASHERY_HOST_DEVICE int64_t operator[](int64_t i) const {
    return wide_ != nullptr ? wide_[i] : narrow_[i];
  }

 private:
  const int64_t* wide_ = nullptr;
  const int32_t* narrow_ = nullptr;
};

// The rows that a batch has named.
struct NamedRows {
  BatchRows rows;
  int64_t count;
  // Where each request but the last ends, in device memory.
  std::span<const int64_t> request_ends;
  int64_t padding = 0;  // Elements that are no keys.
};

}  // namespace hashery

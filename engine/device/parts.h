#pragma once

#include <array>
#include <cstdint>

#include "engine/core/host_device.h"

namespace hashery {

inline constexpr int kTablesPerLaunch = 32;

// Lets one launch serve several tables. Each table's part has a range of the launch's elements. A
// step holds the parts by value, so they reach a GPU with the launch, and need no copy.
template <typename Part>
class Parts {
 public:
  struct Element {
    const Part& part;
    int64_t index;  // Within the part.
  };

  Parts() { starts_.fill(UINT32_MAX); }

  // All the parts together must have fewer than 2^32 - 1 elements.
  void Add(const Part& part, int64_t elements) {
    if (elements == 0) return;
    starts_.at(size_) = static_cast<uint32_t>(elements_);
    parts_.at(size_++) = part;
    elements_ += elements;
  }
  int64_t elements() const { return elements_; }
  bool is_full() const { return size_ == kTablesPerLaunch; }

  HASHERY_HOST_DEVICE Element operator[](int64_t i) const {
    int part = 0;
    HASHERY_UNROLL
    for (int step = kTablesPerLaunch / 2; step > 0; step /= 2) {
      if (starts_[part + step] <= static_cast<uint32_t>(i)) part += step;
    }
    return {parts_[part], static_cast<uint32_t>(i) - starts_[part]};
  }

 private:
  std::array<uint32_t, kTablesPerLaunch> starts_{};
  std::array<Part, kTablesPerLaunch> parts_{};
  int size_ = 0;
  int64_t elements_ = 0;
};

}  // namespace hashery

#pragma once

#include <cstdint>

#include "engine/core/host_device.h"

namespace hashery {

// The step of a scan may count in two halves, so that many loads can be under way at once.
template <typename Step>
concept LoadsAhead = requires(const Step& step) { step.Count(0, step.Load(0)); };

template <typename Step>
HASHERY_HOST_DEVICE auto CountOf(const Step& step, int64_t i) {
  if constexpr (LoadsAhead<Step>) {
    return step.Count(i, step.Load(i));
  } else {
    return step.Count(i);
  }
}

}  // namespace hashery

#pragma once

#include <sched.h>

#include <algorithm>
#include <thread>

namespace hashery {

// The cores that this process may use, as of the first call.
inline int UsableCores() {
  static const int cores = [] {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
    return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
  }();
  return cores;
}

}  // namespace hashery

#pragma once

#include <sched.h>

#include <algorithm>
#include <thread>

#include "engine/core/internal/cgroup.h"

namespace hashery {

// The cores that this process may use, as of the first call. A container's quota counts, since
// threads that poll or share work would use it up, and all would then be stopped for a while.
inline int UsableCores() {
  static const int cores = [] {
    cpu_set_t allowed;
    const int64_t reachable = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                                  ? CPU_COUNT(&allowed)
                                  : std::max<int64_t>(std::thread::hardware_concurrency(), 1);
    return static_cast<int>(std::min(reachable, CgroupCores()));
  }();
  return cores;
}

}  // namespace hashery

#pragma once

#include "engine/core/internal/mutex.h"
#include "engine/core/session_info.h"

namespace hashery {

// Counters that some threads add to while others read.
class SharedCounters {
 public:
  void Add(const Counters& more) {
    const MutexLock lock(mutex_);
    counters_.requests += more.requests;
    counters_.launches += more.launches;
    counters_.elements += more.elements;
    counters_.log_syncs += more.log_syncs;
    counters_.snapshots += more.snapshots;
    counters_.dropped += more.dropped;
  }

  Counters Read() const {
    const MutexLock lock(mutex_);
    return counters_;
  }

 private:
  mutable Mutex mutex_;
  Counters counters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hashery

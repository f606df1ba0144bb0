#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>

#include "absl/status/status.h"
#include "engine/core/internal/mutex.h"
#include "engine/storage/worker_pool.h"

namespace hashery {

// What the standby has on its disk of each replicated session, and the answers that wait for more.
// Any thread may call.
class Standby {
 public:
  using Waiter = std::function<void(const absl::Status&)>;

  // A write that the standby does not confirm in time is in doubt. A read waits only so that it
  // shows nothing that a promotion could take back, and goes ahead if the standby is gone or slow.
  enum class Waits : uint8_t { kAsRead, kAsWrite };

  // Stands for the catalog in place of a session's id. Its numbers are Catalog::revision.
  static constexpr uint64_t kNames = 0;

  // Calls the waiter once the standby has the version with this number, here or on another thread.
  void When(uint64_t session_id, int64_t number, Waits waits, Waiter waiter);
  void Confirm(uint64_t session_id, int64_t number);
  // For a session that has gone.
  void Forget(uint64_t session_id);

  void SetConnected(bool is_connected);
  bool is_connected() const;
  // Until Open, confirms nothing, and leaves each write in doubt for this reason.
  void Close(const absl::Status& reason);
  void Open();

 private:
  using Clock = std::chrono::steady_clock;

  struct Waiting {
    Waits waits;
    Clock::time_point since;
    Waiter waiter;
  };
  struct Progress {
    int64_t confirmed = -1;
    // From a read's giving up until the standby has caught up, reads do not wait.
    bool is_slow = false;
  };

  absl::Status InDoubt() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GiveUpOverdue();
  void WatchTheClock() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable Mutex mutex_;
  std::map<uint64_t, Progress> sessions_ ABSL_GUARDED_BY(mutex_);
  // By session and number.
  std::multimap<std::pair<uint64_t, int64_t>, Waiting> waiting_ ABSL_GUARDED_BY(mutex_);
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
  bool is_connected_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_watching_ ABSL_GUARDED_BY(mutex_) = false;
  WorkerPool timer_{1};
};

}  // namespace hashery

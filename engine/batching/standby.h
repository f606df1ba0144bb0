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

  // What the requests behind an answer hold of the server's limits.
  struct Load {
    int64_t calls = 0;
    int64_t bytes = 0;
  };

  // While the standby is away or slow, writes beyond `most_waiting` are in doubt without waiting,
  // which leaves room for other sessions.
  explicit Standby(Load most_waiting) : most_waiting_(most_waiting) {}

  // Calls the waiter once the standby has the version with this number, here or on another thread.
  void When(uint64_t session_id, int64_t number, Waits waits, Load load, Waiter waiter);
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
    Load load;
    Clock::time_point since;
    Waiter waiter;
  };
  struct Progress {
    int64_t confirmed = -1;
    // From an answer's giving up early until the standby has caught up, reads do not wait.
    bool is_slow = false;
  };

  // By session and number.
  using Queue = std::multimap<std::pair<uint64_t, int64_t>, Waiting>;

  bool IsCrowded(Load more) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Waiting Extract(Queue::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status InDoubt() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GiveUpOverdue();
  void WatchTheClock() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Load most_waiting_;
  mutable Mutex mutex_;
  std::map<uint64_t, Progress> sessions_ ABSL_GUARDED_BY(mutex_);
  Queue waiting_ ABSL_GUARDED_BY(mutex_);
  Load load_ ABSL_GUARDED_BY(mutex_);
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
  bool is_connected_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_watching_ ABSL_GUARDED_BY(mutex_) = false;
  WorkerPool timer_{1};
};

}  // namespace hashery

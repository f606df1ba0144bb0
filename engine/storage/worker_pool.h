#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "engine/core/internal/cores.h"
#include "engine/core/internal/mutex.h"

namespace hashery {

// Threads for work that blocks. They start as they are needed, and tasks start in order.
class WorkerPool {
 public:
  using Task = std::function<void()>;

  // Polling takes a core, and so do a caller and the thread that receives its requests.
  explicit WorkerPool(int most_threads, bool may_poll = UsableCores() >= 8)
      : most_threads_(most_threads), may_poll_(may_poll) {}
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool() { Stop(); }

  // False once the pool has stopped.
  bool Post(Task task);
  void PostAfter(std::chrono::microseconds delay, Task task);

  // From a task: one thread that runs out of work then polls for more until this time has passed,
  // so that the next task needs no thread to wake.
  void ExpectTaskWithin(std::chrono::microseconds time) { poll_until_ = Clock::now() + time; }

  // Tasks that have not started, apart from delayed ones.
  size_t backlog() const;

  // Drops the delayed tasks, and returns when all others have run, with those that they post.
  void Stop();

 private:
  using Clock = std::chrono::steady_clock;

  void Work();
  // Releases the mutex meanwhile.
  void Poll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Makes sure that a thread is free for each ready task, and one more to watch the clock.
  void StartThreadIfNeeded() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t most_threads_;
  const bool may_poll_;
  std::atomic<Clock::time_point> poll_until_{};
  std::atomic<bool> has_news_ = false;  // Ends Poll.
  mutable Mutex mutex_;
  CondVar wake_;
  CondVar drained_;
  std::deque<Task> ready_ ABSL_GUARDED_BY(mutex_);
  std::multimap<Clock::time_point, Task> delayed_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
  size_t busy_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_polling_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace hashery

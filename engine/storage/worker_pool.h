#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "engine/core/internal/mutex.h"

namespace hashery {

// Threads for work that blocks. They start as they are needed, and tasks start in order.
class WorkerPool {
 public:
  using Task = std::function<void()>;

  explicit WorkerPool(int most_threads) : most_threads_(most_threads) {}
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool() { Stop(); }

  // False once the pool has stopped.
  bool Post(Task task);
  void PostAfter(std::chrono::microseconds delay, Task task);

  // Tasks that have not started, apart from delayed ones.
  size_t backlog() const;

  // Drops the delayed tasks, and returns when all others have run, with those that they post.
  void Stop();

 private:
  using Clock = std::chrono::steady_clock;

  void Work();
  // Makes sure that a thread is free for each ready task, and one more to watch the clock.
  void StartThreadIfNeeded() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t most_threads_;
  mutable Mutex mutex_;
  CondVar wake_;
  CondVar drained_;
  std::deque<Task> ready_ ABSL_GUARDED_BY(mutex_);
  std::multimap<Clock::time_point, Task> delayed_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
  size_t busy_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace hashery

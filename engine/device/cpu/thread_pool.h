#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/core/internal/mutex.h"

namespace hashery {

// Runs one parallel loop at a time. The calling thread counts as one of the threads, and runs its
// loop alone if another caller has the pool.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls task(i) for each i below `count`, and returns when all have ended.
  void Run(int64_t count, absl::FunctionRef<void(int64_t)> task);

 private:
  struct Loop {
    absl::FunctionRef<void(int64_t)> task;
    int64_t count;
    std::atomic<int64_t> next = 0;

    void Drain();
  };

  void Work();

  std::atomic_flag is_taken_;
  Mutex mutex_;
  CondVar work_posted_;
  CondVar worker_left_;
  Loop* loop_ ABSL_GUARDED_BY(mutex_) = nullptr;  // Null once no task is left to take.
  int busy_workers_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> workers_;
};

}  // namespace hashery

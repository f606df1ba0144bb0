#include "client/cpp/calls/workers.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <thread>
#include <utility>

#include "engine/core/internal/mutex.h"
#include "proto/spinning.h"

namespace hashery::internal {

struct Workers::Queue : std::enable_shared_from_this<Queue> {
  static constexpr size_t kMostThreads = 64;
  static constexpr std::chrono::seconds kIdleTime{10};

  // With `is_pass`, the task is part of a ForEach, which another is likely to follow.
  struct Task {
    std::function<void()> run;
    bool is_pass = false;
  };

  explicit Queue(Lingering given) : limits(given) {}

  void Post(Task task, size_t copies) {
    MutexLock lock(mutex);
    tasks.insert(tasks.end(), copies - 1, task);
    tasks.push_back(std::move(task));
    has_news = true;
    size_t to_wake = std::min(copies, tasks.size() - std::min(tasks.size(), lingering));
    for (; to_wake > 0 && threads < std::min(busy + tasks.size(), kMostThreads); --to_wake) {
      std::thread([queue = shared_from_this()] { queue->Serve(); }).detach();
      ++threads;
    }
    lock.Unlock();
    for (; to_wake > 0; --to_wake) changed.NotifyOne();
  }

  void Serve() {
    MutexLock lock(mutex);
    for (;;) {
      const auto deadline = std::chrono::steady_clock::now() + kIdleTime;
      while (!is_over && tasks.empty() && changed.WaitUntil(mutex, deadline)) {
      }
      if (tasks.empty()) break;
      Task task = std::move(tasks.front());
      tasks.pop_front();
      has_news = is_over || !tasks.empty();
      ++busy;
      lock.Unlock();
      std::exchange(task.run, nullptr)();
      lock.Lock();
      --busy;
      if (task.is_pass && !has_news && std::cmp_less(lingering, limits.most_threads)) Linger();
    }
    --threads;
  }

  // The caller holds the mutex before and after. To wait for it would put the thread to sleep.
  void Linger() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    ++lingering;
    mutex.Unlock();
    const auto lock_on_news = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      return has_news && mutex.TryLock();
    };
    if (!SpinUntil(lock_on_news, limits.time)) mutex.Lock();
    --lingering;
  }

  const Lingering limits;
  Mutex mutex;
  CondVar changed;
  std::deque<Task> tasks ABSL_GUARDED_BY(mutex);
  // Whether there is a task, or `is_over`. It changes under the mutex, and is polled without.
  std::atomic<bool> has_news = false;
  size_t threads ABSL_GUARDED_BY(mutex) = 0;
  size_t busy ABSL_GUARDED_BY(mutex) = 0;
  size_t lingering ABSL_GUARDED_BY(mutex) = 0;
  bool is_over ABSL_GUARDED_BY(mutex) = false;
};

Workers::Workers() : Workers({2 * MostSpinners(), kSpinTime}) {}

Workers::Workers(Lingering lingering) : queue_(std::make_shared<Queue>(lingering)) {}

Workers::~Workers() {
  const MutexLock lock(queue_->mutex);
  queue_->is_over = true;
  queue_->has_news = true;
  queue_->changed.NotifyAll();
}

void Workers::Run(std::function<void()> task) {
  // The task may destroy this object before Post returns.
  const std::shared_ptr<Queue> queue = queue_;
  queue->Post({std::move(task)}, 1);
}

void Workers::ForEach(int64_t count, int width, absl::FunctionRef<void(int64_t)> step) {
  struct Progress {
    std::atomic<int64_t> begun = 0;
    std::atomic<int64_t> ended = 0;
    Mutex mutex;
    CondVar finished;
  };
  const auto progress = std::make_shared<Progress>();
  // A worker that starts late finds nothing left, and never touches `step`.
  const auto work = [progress, count, step] {
    for (int64_t number = progress->begun++; number < count; number = progress->begun++) {
      step(number);
      if (++progress->ended < count) continue;
      const MutexLock lock(progress->mutex);
      progress->finished.NotifyOne();
    }
  };
  if (const int64_t helpers = std::min<int64_t>(count, width) - 1; helpers > 0) {
    queue_->Post({work, /*is_pass=*/true}, helpers);
  }
  work();
  const auto has_ended = [&] { return progress->ended >= count; };
  if (MostSpinners() > 0 && SpinUntil(has_ended)) return;
  const MutexLock lock(progress->mutex);
  while (!has_ended()) progress->finished.Wait(progress->mutex);
}

int64_t Workers::lingering() const {
  const MutexLock lock(queue_->mutex);
  return static_cast<int64_t>(queue_->lingering);
}

}  // namespace hashery::internal

#include "client/cpp/calls/workers.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <thread>
#include <utility>

#include "engine/core/internal/mutex.h"

namespace hashery::internal {

struct Workers::Queue {
  static constexpr size_t kMostThreads = 64;
  static constexpr std::chrono::seconds kIdleTime{10};

  void Serve() {
    MutexLock lock(mutex);
    for (;;) {
      const auto deadline = std::chrono::steady_clock::now() + kIdleTime;
      while (!is_over && tasks.empty() && changed.WaitUntil(mutex, deadline)) {
      }
      if (tasks.empty()) break;
      std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      ++busy;
      lock.Unlock();
      std::exchange(task, nullptr)();
      lock.Lock();
      --busy;
    }
    --threads;
  }

  Mutex mutex;
  CondVar changed;
  std::deque<std::function<void()>> tasks ABSL_GUARDED_BY(mutex);
  size_t threads ABSL_GUARDED_BY(mutex) = 0;
  size_t busy ABSL_GUARDED_BY(mutex) = 0;
  bool is_over ABSL_GUARDED_BY(mutex) = false;
};

Workers::Workers() : queue_(std::make_shared<Queue>()) {}

Workers::~Workers() {
  const MutexLock lock(queue_->mutex);
  queue_->is_over = true;
  queue_->changed.NotifyAll();
}

void Workers::Run(std::function<void()> task) {
  const MutexLock lock(queue_->mutex);
  queue_->tasks.push_back(std::move(task));
  if (queue_->threads < std::min(queue_->busy + queue_->tasks.size(), Queue::kMostThreads)) {
    std::thread([queue = queue_] { queue->Serve(); }).detach();
    ++queue_->threads;
  } else {
    queue_->changed.NotifyOne();
  }
}

void Workers::ForEach(int64_t count, int width, absl::FunctionRef<void(int64_t)> step) {
  struct Progress {
    Mutex mutex;
    CondVar changed;
    int64_t begun ABSL_GUARDED_BY(mutex) = 0;
    int64_t ended ABSL_GUARDED_BY(mutex) = 0;
  };
  const auto progress = std::make_shared<Progress>();
  // A worker that starts late finds nothing left, and never touches `step`.
  const auto work = [progress, count, step] {
    MutexLock lock(progress->mutex);
    while (progress->begun < count) {
      const int64_t number = progress->begun++;
      lock.Unlock();
      step(number);
      lock.Lock();
      if (++progress->ended == count) progress->changed.NotifyOne();
    }
  };
  for (int64_t threads = 1; threads < std::min<int64_t>(count, width); ++threads) Run(work);
  work();
  const MutexLock lock(progress->mutex);
  while (progress->ended < count) progress->changed.Wait(progress->mutex);
}

}  // namespace hashery::internal

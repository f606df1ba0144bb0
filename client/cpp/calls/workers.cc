#include "client/cpp/calls/workers.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace hashery::internal {

struct Workers::Queue {
  static constexpr size_t kMostThreads = 64;
  static constexpr std::chrono::seconds kIdleTime{10};

  void Serve() {
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait_for(lock, kIdleTime, [this] { return is_over || !tasks.empty(); });
      if (tasks.empty()) break;
      std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      ++busy;
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
      --busy;
    }
    --threads;
  }

  std::mutex mutex;  // Guards the rest.
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;
  size_t threads = 0;
  size_t busy = 0;
  bool is_over = false;
};

Workers::Workers() : queue_(std::make_shared<Queue>()) {}

Workers::~Workers() {
  const std::scoped_lock lock(queue_->mutex);
  queue_->is_over = true;
  queue_->changed.notify_all();
}

void Workers::Run(std::function<void()> task) {
  const std::scoped_lock lock(queue_->mutex);
  queue_->tasks.push_back(std::move(task));
  if (queue_->threads < std::min(queue_->busy + queue_->tasks.size(), Queue::kMostThreads)) {
    std::thread([queue = queue_] { queue->Serve(); }).detach();
    ++queue_->threads;
  } else {
    queue_->changed.notify_one();
  }
}

void Workers::ForEach(int64_t count, int width, absl::FunctionRef<void(int64_t)> step) {
  struct Progress {
    std::mutex mutex;  // Guards the rest.
    std::condition_variable changed;
    int64_t begun = 0;
    int64_t ended = 0;
  };
  const auto progress = std::make_shared<Progress>();
  // A worker that starts late finds nothing left, and never touches `step`.
  const auto work = [progress, count, step] {
    std::unique_lock lock(progress->mutex);
    while (progress->begun < count) {
      const int64_t number = progress->begun++;
      lock.unlock();
      step(number);
      lock.lock();
      if (++progress->ended == count) progress->changed.notify_one();
    }
  };
  for (int64_t threads = 1; threads < std::min<int64_t>(count, width); ++threads) Run(work);
  work();
  std::unique_lock lock(progress->mutex);
  progress->changed.wait(lock, [&] { return progress->ended == count; });
}

}  // namespace hashery::internal

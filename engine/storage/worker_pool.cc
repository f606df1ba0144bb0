#include "engine/storage/worker_pool.h"

#include <utility>

namespace hashery {

bool WorkerPool::Post(Task task) {
  const std::lock_guard lock(mutex_);
  if (stopped_) return false;
  ready_.push_back(std::move(task));
  Staff();
  wake_.notify_one();
  return true;
}

void WorkerPool::PostAfter(std::chrono::microseconds delay, Task task) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  const auto added = delayed_.emplace(Clock::now() + delay, std::move(task));
  Staff();
  if (added == delayed_.begin()) wake_.notify_all();
}

size_t WorkerPool::backlog() const {
  const std::lock_guard lock(mutex_);
  return ready_.size();
}

void WorkerPool::Staff() {
  const size_t wanted = busy_ + ready_.size() + (delayed_.empty() ? 0 : 1);
  if (threads_.size() < std::min(wanted, most_threads_)) threads_.emplace_back([this] { Work(); });
}

void WorkerPool::Work() {
  std::unique_lock lock(mutex_);
  while (!stopped_) {
    while (!delayed_.empty() && delayed_.begin()->first <= Clock::now()) {
      ready_.push_back(std::move(delayed_.extract(delayed_.begin()).mapped()));
    }
    if (ready_.empty()) {
      if (busy_ == 0) drained_.notify_all();
      if (delayed_.empty()) {
        wake_.wait(lock);
      } else {
        // A copy, since another thread may take the task meanwhile.
        wake_.wait_until(lock, Clock::time_point(delayed_.begin()->first));
      }
      continue;
    }
    Task task = std::move(ready_.front());
    ready_.pop_front();
    ++busy_;
    Staff();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    --busy_;
  }
}

void WorkerPool::Stop() {
  // Destroyed without the lock, since what a task holds may post as it goes.
  std::multimap<Clock::time_point, Task> dropped;
  std::unique_lock lock(mutex_);
  stopping_ = true;
  dropped.swap(delayed_);
  drained_.wait(lock, [this] { return ready_.empty() && busy_ == 0; });
  stopped_ = true;
  std::vector<std::thread> threads = std::exchange(threads_, {});
  lock.unlock();
  wake_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

}  // namespace hashery

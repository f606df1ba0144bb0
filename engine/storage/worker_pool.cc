#include "engine/storage/worker_pool.h"

#include <algorithm>
#include <utility>

#include "engine/core/internal/host_process.h"

namespace hashery {

bool WorkerPool::Post(Task task) {
  const MutexLock lock(mutex_);
  if (stopped_) return false;
  ready_.push_back(std::move(task));
  StartThreadIfNeeded();
  has_news_ = true;
  if (!is_polling_ || ready_.size() > 1) wake_.NotifyOne();
  return true;
}

void WorkerPool::PostAfter(std::chrono::microseconds delay, Task task) {
  const MutexLock lock(mutex_);
  if (stopping_) return;
  const auto added = delayed_.emplace(Clock::now() + delay, std::move(task));
  StartThreadIfNeeded();
  if (added == delayed_.begin()) wake_.NotifyAll();
}

size_t WorkerPool::backlog() const {
  const MutexLock lock(mutex_);
  return ready_.size();
}

void WorkerPool::StartThreadIfNeeded() {
  const size_t wanted = busy_ + ready_.size() + (delayed_.empty() ? 0 : 1);
  if (threads_.size() >= std::min(wanted, most_threads_)) return;
  const SignalsBlocked blocked;
  threads_.emplace_back([this] { Work(); });
}

void WorkerPool::Work() {
  MutexLock lock(mutex_);
  while (!stopped_) {
    while (!delayed_.empty() && delayed_.begin()->first <= Clock::now()) {
      ready_.push_back(std::move(delayed_.extract(delayed_.begin()).mapped()));
    }
    if (ready_.empty()) {
      if (busy_ == 0) drained_.NotifyAll();
      if (may_poll_ && !is_polling_ && !stopping_ && Clock::now() < poll_until_.load()) {
        Poll();
      } else if (delayed_.empty()) {
        wake_.Wait(mutex_);
      } else {
        wake_.WaitUntil(mutex_, delayed_.begin()->first);
      }
      continue;
    }
    Task task = std::move(ready_.front());
    ready_.pop_front();
    ++busy_;
    StartThreadIfNeeded();
    lock.Unlock();
    std::exchange(task, nullptr)();
    lock.Lock();
    --busy_;
  }
}

void WorkerPool::Poll() {
  is_polling_ = true;
  has_news_ = false;
  mutex_.Unlock();
  // Lock would put this thread to sleep, since the one that posts still has the mutex.
  while (!has_news_ || !mutex_.TryLock()) {
    if (Clock::now() < poll_until_.load()) continue;
    mutex_.Lock();
    break;
  }
  is_polling_ = false;
}

void WorkerPool::Stop() {
  // Destroyed without the lock, since what a task holds may post as it goes.
  std::multimap<Clock::time_point, Task> dropped;
  MutexLock lock(mutex_);
  stopping_ = true;
  has_news_ = true;
  dropped.swap(delayed_);
  while (!ready_.empty() || busy_ > 0) drained_.Wait(mutex_);
  stopped_ = true;
  std::vector<std::thread> threads = std::exchange(threads_, {});
  lock.Unlock();
  wake_.NotifyAll();
  for (std::thread& thread : threads) thread.join();
}

}  // namespace hashery

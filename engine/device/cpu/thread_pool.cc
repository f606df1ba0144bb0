#include "engine/device/cpu/thread_pool.h"

#include <algorithm>

namespace hashery {

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { Work(); });
}

ThreadPool::~ThreadPool() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  work_posted_.NotifyAll();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Loop::Drain() {
  for (int64_t i = next++; i < count; i = next++) task(i);
}

void ThreadPool::Run(int64_t count, absl::FunctionRef<void(int64_t)> task) {
  Loop loop{task, count};
  const int64_t wanted = std::min<int64_t>(count, threads()) - 1;
  if (wanted <= 0 || is_taken_.test_and_set()) return loop.Drain();

  MutexLock lock(mutex_);
  loop_ = &loop;
  lock.Unlock();
  for (int64_t i = 0; i < wanted; ++i) work_posted_.NotifyOne();
  loop.Drain();
  lock.Lock();
  loop_ = nullptr;
  while (busy_workers_ > 0) worker_left_.Wait(mutex_);
  is_taken_.clear();
}

void ThreadPool::Work() {
  MutexLock lock(mutex_);
  while (true) {
    while (!stopping_ && loop_ == nullptr) work_posted_.Wait(mutex_);
    if (stopping_) return;
    Loop* loop = loop_;
    ++busy_workers_;
    lock.Unlock();
    loop->Drain();
    lock.Lock();
    loop_ = nullptr;
    if (--busy_workers_ == 0) worker_left_.NotifyOne();
  }
}

}  // namespace hashery

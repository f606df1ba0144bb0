#pragma once

// The standard library's locks, with the annotations that Clang's thread-safety analysis needs. The
// lint runs that analysis, and so refuses code that touches a guarded member without its lock.
//
//   class Inbox {
//    public:
//     Letter Take() {
//       const MutexLock lock(mutex_);
//       while (IsEmpty()) arrived_.Wait(mutex_);
//       ...
//     }
//
//    private:
//     bool IsEmpty() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
//
//     Mutex mutex_;
//     CondVar arrived_;
//     std::deque<Letter> letters_ ABSL_GUARDED_BY(mutex_);
//   };
//
// The analysis takes a lambda as a function of its own, so a lambda that runs under its caller's
// lock needs ABSL_EXCLUSIVE_LOCKS_REQUIRED too.
//
// absl::Mutex is not used because ThreadSanitizer cannot see into a prebuilt Abseil, and because
// its waiters and deadlock detector keep global state that is not safe across fork().

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <shared_mutex>

#include "absl/base/thread_annotations.h"

namespace hashery {

class ABSL_LOCKABLE Mutex {
 public:
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  bool TryLock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) { return mutex_.try_lock(); }
  void Unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  friend class CondVar;
  friend class MutexLock;
  std::mutex mutex_;
};

// Holds a mutex until the end of the scope, except between Unlock and Lock.
class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex.mutex_) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() = default;

  void Unlock() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock_.lock(); }

 private:
  std::unique_lock<std::mutex> lock_;
};

// A wait may end for no reason, so call it in a loop that tests the condition.
class CondVar {
 public:
  void Wait(Mutex& mutex) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::unique_lock lock(mutex.mutex_, std::adopt_lock);
    waiters_.wait(lock);
    lock.release();
  }
  // Returns false once the deadline has passed.
  bool WaitUntil(Mutex& mutex, std::chrono::steady_clock::time_point deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::unique_lock lock(mutex.mutex_, std::adopt_lock);
    const std::cv_status status = waiters_.wait_until(lock, deadline);
    lock.release();
    return status == std::cv_status::no_timeout;
  }
  void NotifyOne() { waiters_.notify_one(); }
  void NotifyAll() { waiters_.notify_all(); }

 private:
  std::condition_variable waiters_;
};

// Held by one WriterLock, or by any number of ReaderLocks.
class ABSL_LOCKABLE SharedMutex {
  friend class ReaderLock;
  friend class WriterLock;
  std::shared_mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE ReaderLock {
 public:
  explicit ReaderLock(SharedMutex& mutex) ABSL_SHARED_LOCK_FUNCTION(mutex) : lock_(mutex.mutex_) {}
  ~ReaderLock() ABSL_UNLOCK_FUNCTION() = default;

 private:
  std::shared_lock<std::shared_mutex> lock_;
};

class ABSL_SCOPED_LOCKABLE WriterLock {
 public:
  explicit WriterLock(SharedMutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : lock_(mutex.mutex_) {}
  ~WriterLock() ABSL_UNLOCK_FUNCTION() = default;

 private:
  std::lock_guard<std::shared_mutex> lock_;
};

}  // namespace hashery

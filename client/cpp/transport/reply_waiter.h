#pragma once

#include <atomic>
#include <chrono>
#include <future>
#include <system_error>

#include "client/cpp/transport/grpc_stream.h"
#include "engine/core/internal/mutex.h"
#include "proto/spinning.h"

namespace hashery::internal {

// Counts one of the process's gRPC calls for as long as it lives.
class CallInFlight {
 public:
  // The bytes are those of the request and of the expected reply.
  explicit CallInFlight(int64_t bytes) : is_long_(bytes > kLongestShortMessage) { ++count(); }
  CallInFlight(const CallInFlight&) = delete;
  CallInFlight& operator=(const CallInFlight&) = delete;
  ~CallInFlight() { --count(); }

  // A short call counts as alone beside long ones.
  bool IsAlone() const { return short_calls + (is_long_ ? long_calls.load() : 0) == 1; }
  bool IsShortBesideLong() const { return !is_long_ && long_calls > 0; }

 private:
  std::atomic<int>& count() const { return is_long_ ? long_calls : short_calls; }

  static inline std::atomic<int> short_calls = 0;
  static inline std::atomic<int> long_calls = 0;
  const bool is_long_;
};

// Waits for the replies to one client's unary calls. Thread-safe.
class ReplyWaiter {
 public:
  // Returns whether the call ended before the deadline.
  bool Await(const CallInFlight& call, grpc::CompletionQueue& queue,
             std::chrono::system_clock::time_point deadline) {
    void* tag = nullptr;
    bool succeeded = false;
    const auto is_there = [&] {
      return queue.AsyncNext(&tag, &succeeded, gpr_time_0(GPR_CLOCK_MONOTONIC)) !=
             grpc::CompletionQueue::TIMEOUT;
    };
    const Clock::time_point start = Clock::now();
    // Polling pays only for a lone caller whose server is near.
    const bool spins = call.IsAlone() && MostSpinners() > 0 && was_last_call_brief_;
    if (spins && call.IsShortBesideLong()) KeepSparePoller();
    const bool has_come = (spins && SpinUntil(is_there, kLongestBriefCall)) ||
                          AwaitEvent(queue, deadline, tag, succeeded);
    was_last_call_brief_ = Clock::now() - start < kLongestBriefCall;
    return has_come;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kSpareTime{20};

  // One of the threads that wait in gRPC polls all of the process's sockets, and moves the bytes of
  // whichever is ready. While the threads of long calls are busy, that would be a short call's, for
  // milliseconds. So one more thread waits there for a while, with nothing of its own to wait for.
  void KeepSparePoller() {
    spare_until_ = Clock::now() + kSpareTime;
    if (has_spare_.exchange(true)) return;
    const MutexLock lock(mutex_);
    try {
      spare_ = std::async(std::launch::async, [this] { PollAsSpare(); });
    } catch (const std::system_error&) {
      // The process may start no more threads. The call is under way, and only takes longer.
      has_spare_ = false;
    }
  }

  void PollAsSpare() {
    grpc::CompletionQueue empty;
    void* tag = nullptr;
    bool succeeded = false;
    while (Clock::now() < spare_until_.load()) {
      empty.AsyncNext(&tag, &succeeded, GrpcDeadline(kSpareTime));
    }
    has_spare_ = false;
  }

  std::atomic<bool> was_last_call_brief_ = false;
  std::atomic<Clock::time_point> spare_until_{};
  std::atomic<bool> has_spare_ = false;
  Mutex mutex_;
  std::future<void> spare_ ABSL_GUARDED_BY(mutex_);  // Last, since destroying it waits.
};

}  // namespace hashery::internal

#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/core/internal/mutex.h"
#include "grpcpp/completion_queue.h"
#include "proto/spinning.h"

namespace hashery {

// The threads that move gRPC's bytes and handle its events.
//
// Waking a thread costs more than a small call, and gRPC gives each packet to whichever of its
// waiting threads comes next. So for small calls only one thread, the leader, waits in gRPC, and
// after each event it polls for a moment. The others join it when messages are large, and when a
// handler holds the leader up.
//
// Threads that wait in gRPC together take turns, so each small call would find a cold core. While
// they are all needed, and some calls are of a few megabytes at most, the threads therefore relay:
// none waits in gRPC, and each polls only while all those before it are held up.
class EventLoop {
 public:
  // Told whether the step succeeded.
  using Handler = std::function<void(bool)>;
  using Work = std::function<void()>;
  static constexpr int kMostThreads = 16;

  explicit EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue);
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop() { Stop(); }

  grpc::ServerCompletionQueue* queue() const { return queue_.get(); }
  // The tag for one step on the queue.
  static Handler* Then(Handler handler) { return new Handler(std::move(handler)); }
  // Stop waits for every hold to go. Whatever may still start a step keeps one.
  std::shared_ptr<const void> NewHold();

  // Runs `request`, which asks gRPC for a call, unless StopRequesting has been called. That must
  // come before the server's Shutdown, which could miss a request that is just being made.
  void UnlessStopped(absl::FunctionRef<void()> request);
  void StopRequesting();

  // Makes all the threads handle events for this long. Any thread may call.
  void ExpectLoad(std::chrono::milliseconds span = std::chrono::milliseconds(50));

  // After each call, with the length of its longer message. Any thread may call.
  void ExpectCallsLike(int64_t bytes);

  // Gives brief work to the leader, which is done sooner than another thread would wake. Returns
  // false, and drops it, unless the leader is polling and has little to do. Any thread may call.
  bool OfferToLeader(Work work);
  // Makes the leader poll for this long.
  void ExpectOffer(std::chrono::microseconds span = kLongestBriefCall);

  // Whether events have just piled up. A handler should then pass its work to other threads.
  bool IsBehind() const { return Clock::now() < behind_until_.load(); }

  // `spinners` is how many threads may poll at once.
  void Start(int spinners = MostSpinners());
  // After the server's Shutdown.
  void Stop();

 private:
  using Clock = std::chrono::steady_clock;

  // When a thread was last awake and free. Each has a cache line of its own.
  struct alignas(64) Heartbeat {
    void Beat() { last.store(Clock::now(), std::memory_order_relaxed); }

    std::atomic<Clock::time_point> last{};
  };

  bool IsLoaded() const { return Clock::now() < loaded_until_.load(); }
  bool IsRelaying() const;
  bool IsOffer(const Work* work) const { return work != nullptr && work != &awaits_offer_; }
  void Lead();
  void StepAsLeader(absl::FunctionRef<void()> step);
  // The leader's rank is 0.
  void Help(int rank);
  void Relay(int rank);
  void WatchLeader();
  void WakeAll(CondVar& sleepers);

  std::array<Heartbeat, kMostThreads> heartbeats_;
  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::vector<std::thread> threads_;
  int spinners_ = 0;
  std::atomic<int64_t> holds_ = 0;
  std::atomic<Clock::time_point> loaded_until_{};
  std::atomic<Clock::time_point> behind_until_{};
  std::atomic<Clock::time_point> small_calls_until_{};
  std::atomic<Clock::time_point> offer_expected_until_{};
  // Null while the leader takes no offer, and &awaits_offer_ while it would take one.
  std::atomic<Work*> offer_ = nullptr;
  Work awaits_offer_;  // Only its address is used.
  // Odd while the leader is in a handler.
  std::atomic<uint64_t> leaders_steps_ = 0;
  std::atomic<bool> is_watched_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> sleeping_helpers_ = 0;
  SharedMutex requesting_mutex_;
  bool is_requesting_ ABSL_GUARDED_BY(requesting_mutex_) = true;
  Mutex sleep_mutex_;  // Only for the two waits, whose conditions are atomics.
  CondVar helpers_;
  CondVar watcher_;
};

}  // namespace hashery

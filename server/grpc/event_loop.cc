#include "server/grpc/event_loop.h"

#include <algorithm>

#include "engine/core/internal/cores.h"
#include "proto/spinning.h"

namespace hashery {
namespace {

// One call makes three events.
constexpr int kEventsThatPileUp = 12;
constexpr std::chrono::milliseconds kBehindAfterPileUp(2);
constexpr int kLooksBeforeIdle = 4;
// A handler is noticed after one or two of these.
constexpr std::chrono::microseconds kWatchInterval(250);
constexpr std::chrono::milliseconds kHelpAfterHoldUp(2);
constexpr int kQuietIntervalsBeforeSleep = 20;

struct QueueEvent {
  using Status = grpc::CompletionQueue::NextStatus;

  template <typename Deadline>
  QueueEvent(grpc::CompletionQueue& queue, const Deadline& deadline)
      : status(queue.AsyncNext(&tag, &succeeded, deadline)) {}

  bool has_come() const { return status == Status::GOT_EVENT; }
  bool has_timed_out() const { return status == Status::TIMEOUT; }
  void Handle() const {
    const std::unique_ptr<EventLoop::Handler> handler(static_cast<EventLoop::Handler*>(tag));
    (*handler)(succeeded);
  }

  void* tag = nullptr;
  bool succeeded = false;
  Status status;
};

}  // namespace

EventLoop::EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue)
    : queue_(std::move(queue)) {}

std::shared_ptr<const void> EventLoop::NewHold() {
  ++holds_;
  return {nullptr, [this](const void* /*nothing*/) { --holds_; }};
}

void EventLoop::UnlessStopped(absl::FunctionRef<void()> request) {
  const ReaderLock lock(requesting_mutex_);
  if (is_requesting_) request();
}

void EventLoop::StopRequesting() {
  const WriterLock lock(requesting_mutex_);
  is_requesting_ = false;
}

void EventLoop::ExpectLoad(std::chrono::milliseconds span) {
  const Clock::time_point end = Clock::now() + span;
  Clock::time_point known = loaded_until_;
  while (known < end && !loaded_until_.compare_exchange_weak(known, end)) {
  }
  if (sleeping_helpers_ > 0) WakeAll(helpers_);
}

void EventLoop::WakeAll(CondVar& sleepers) {
  const MutexLock lock(sleep_mutex_);
  sleepers.NotifyAll();
}

void EventLoop::Start() {
  threads_.emplace_back([this] { Lead(); });
  threads_.emplace_back([this] { WatchLeader(); });
  for (int count = std::clamp(UsableCores() / 2, 4, kMostThreads); count > 1; --count) {
    threads_.emplace_back([this] { Help(); });
  }
}

void EventLoop::Stop() {
  while (holds_ > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  if (stopping_.exchange(true)) return;
  queue_->Shutdown();
  WakeAll(helpers_);
  WakeAll(watcher_);
  for (std::thread& thread : threads_) thread.join();
}

void EventLoop::Lead() {
  const bool has_core_to_spare = MostSpinners() > 0;
  const gpr_timespec at_once = gpr_time_0(GPR_CLOCK_MONOTONIC);
  for (int in_a_row = 0;;) {
    QueueEvent event(*queue_, at_once);
    // A look reads one socket, whose bytes may complete nothing.
    for (int looks = 1; looks < kLooksBeforeIdle && event.has_timed_out(); ++looks) {
      event = QueueEvent(*queue_, at_once);
    }
    in_a_row = event.has_come() ? in_a_row + 1 : 0;
    if (in_a_row == kEventsThatPileUp) {
      in_a_row = 0;
      behind_until_ = Clock::now() + kBehindAfterPileUp;
    }
    if (event.has_timed_out() && has_core_to_spare && !IsLoaded()) {
      SpinUntil([&] {
        event = QueueEvent(*queue_, at_once);
        return !event.has_timed_out();
      });
    }
    if (event.has_timed_out()) event = QueueEvent(*queue_, gpr_inf_future(GPR_CLOCK_MONOTONIC));
    if (!event.has_come()) return;
    ++leaders_steps_;
    if (!is_watched_ && !is_watched_.exchange(true)) WakeAll(watcher_);
    event.Handle();
    ++leaders_steps_;
  }
}

void EventLoop::Help() {
  while (!stopping_) {
    if (!IsLoaded()) {
      const MutexLock lock(sleep_mutex_);
      ++sleeping_helpers_;
      while (!stopping_ && !IsLoaded()) helpers_.Wait(sleep_mutex_);
      --sleeping_helpers_;
    }
    const auto left =
        std::chrono::ceil<std::chrono::microseconds>(loaded_until_.load() - Clock::now());
    const QueueEvent event(*queue_, gpr_time_from_micros(left.count(), GPR_TIMESPAN));
    if (event.has_come()) event.Handle();
  }
}

void EventLoop::WatchLeader() {
  for (int quiet = 0; !stopping_;) {
    const uint64_t before = leaders_steps_;
    std::this_thread::sleep_for(kWatchInterval);
    const bool has_moved = leaders_steps_ != before;
    const bool is_held_up = !has_moved && before % 2 == 1;
    if (is_held_up) ExpectLoad(kHelpAfterHoldUp);
    quiet = has_moved || is_held_up ? 0 : quiet + 1;
    if (quiet < kQuietIntervalsBeforeSleep) continue;

    quiet = 0;
    is_watched_ = false;
    const MutexLock lock(sleep_mutex_);
    while (!stopping_ && leaders_steps_ == before) watcher_.Wait(sleep_mutex_);
    is_watched_ = true;
  }
}

}  // namespace hashery

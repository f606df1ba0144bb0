#include "server/grpc/event_loop.h"

#include <algorithm>

#include "engine/core/internal/cores.h"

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
// A message up to this length, such as a lidar scan, comes sooner if one thread receives all of it.
constexpr int64_t kLongestSmallCall = int64_t{4} << 20;
constexpr std::chrono::milliseconds kRelayAfterSmallCall(5);
// No step of a call with short messages takes this long.
constexpr std::chrono::microseconds kHeldUpAfter(100);
constexpr std::chrono::microseconds kNapInRelay(500);

gpr_timespec AtOnce() { return gpr_time_0(GPR_CLOCK_MONOTONIC); }

gpr_timespec Within(std::chrono::nanoseconds time) {
  return gpr_time_from_nanos(time.count(), GPR_TIMESPAN);
}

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

void EventLoop::ExpectCallsLike(int64_t bytes) {
  if (bytes > kLongestShortMessage) ExpectLoad();
  if (bytes <= kLongestSmallCall && IsLoaded()) {
    small_calls_until_ = Clock::now() + kRelayAfterSmallCall;
  }
}

bool EventLoop::OfferToLeader(Work work) {
  auto* const offer = new Work(std::move(work));
  Work* expected = &awaits_offer_;
  if (offer_.compare_exchange_strong(expected, offer)) return true;
  delete offer;
  return false;
}

void EventLoop::ExpectOffer(std::chrono::microseconds span) {
  offer_expected_until_ = Clock::now() + span;
}

// A crowd of small calls that one thread cannot keep up with gets all the threads.
bool EventLoop::IsRelaying() const {
  const Clock::time_point now = Clock::now();
  return spinners_ >= 2 && now < small_calls_until_.load() && now < loaded_until_.load() &&
         now >= behind_until_.load();
}

void EventLoop::WakeAll(CondVar& sleepers) {
  const MutexLock lock(sleep_mutex_);
  sleepers.NotifyAll();
}

void EventLoop::Start(int spinners) {
  spinners_ = spinners;
  threads_.emplace_back([this] { Lead(); });
  threads_.emplace_back([this] { WatchLeader(); });
  for (int rank = 1; rank < std::clamp(UsableCores() / 2, 4, kMostThreads); ++rank) {
    threads_.emplace_back([this, rank] { Help(rank); });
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
  const auto look = [this] {
    heartbeats_[0].Beat();
    return QueueEvent(*queue_, AtOnce());
  };
  for (int in_a_row = 0;;) {
    if (spinners_ > 0 && !IsLoaded() && !IsBehind()) offer_ = &awaits_offer_;
    QueueEvent event = look();
    // A look reads one socket, whose bytes may complete nothing.
    for (int looks = 1; looks < kLooksBeforeIdle && event.has_timed_out(); ++looks) {
      event = look();
    }
    in_a_row = event.has_come() ? in_a_row + 1 : 0;
    if (in_a_row == kEventsThatPileUp) {
      in_a_row = 0;
      behind_until_ = Clock::now() + kBehindAfterPileUp;
    }
    if (event.has_timed_out() && spinners_ > 0 && (!IsLoaded() || IsRelaying())) {
      const auto until_offer = std::chrono::duration_cast<std::chrono::microseconds>(
          offer_expected_until_.load() - Clock::now());
      const auto has_work = [&] {
        if (IsOffer(offer_)) return true;
        event = look();
        return !event.has_timed_out();
      };
      SpinUntil(has_work, std::max(until_offer, kSpinTime));
    }
    if (Work* const offer = offer_.exchange(nullptr); IsOffer(offer)) {
      StepAsLeader(*std::unique_ptr<Work>(offer));
    } else if (event.has_timed_out() && !IsRelaying()) {
      // Helpers that have begun to relay might take every event, and leave the leader waiting.
      event = QueueEvent(
          *queue_, IsLoaded() ? Within(kRelayAfterSmallCall) : gpr_inf_future(GPR_CLOCK_MONOTONIC));
    }
    if (event.has_timed_out()) continue;
    if (!event.has_come()) return;
    StepAsLeader([&event] { event.Handle(); });
  }
}

void EventLoop::StepAsLeader(absl::FunctionRef<void()> step) {
  heartbeats_[0].Beat();
  ++leaders_steps_;
  if (!is_watched_ && !is_watched_.exchange(true)) WakeAll(watcher_);
  step();
  ++leaders_steps_;
}

void EventLoop::Help(int rank) {
  while (!stopping_) {
    if (!IsLoaded()) {
      const MutexLock lock(sleep_mutex_);
      ++sleeping_helpers_;
      while (!stopping_ && !IsLoaded()) helpers_.Wait(sleep_mutex_);
      --sleeping_helpers_;
    }
    while (!stopping_ && IsRelaying()) Relay(rank);
    const QueueEvent event(*queue_, Within(loaded_until_.load() - Clock::now()));
    if (event.has_come()) event.Handle();
  }
}

// The first free thread polls, the second stays awake to take over, and the others nap.
void EventLoop::Relay(int rank) {
  const Clock::time_point lately = Clock::now() - kHeldUpAfter;
  const auto free_before = std::count_if(
      heartbeats_.begin(), heartbeats_.begin() + rank, [lately](const Heartbeat& each) {
        return each.last.load(std::memory_order_relaxed) > lately;
      });
  if (free_before > 1) return std::this_thread::sleep_for(kNapInRelay);
  Heartbeat& own = heartbeats_.at(rank);
  own.Beat();
  if (free_before > 0) return;
  const QueueEvent event(*queue_, AtOnce());
  own.Beat();
  if (event.has_come()) event.Handle();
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

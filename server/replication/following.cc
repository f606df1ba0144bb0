#include "server/replication/following.h"

#include <optional>
#include <thread>
#include <utility>

namespace hashery::replication {
namespace {

// What has been received and is not yet applied and on disk. One larger message may pass.
constexpr int64_t kWindowBytes = int64_t{256} << 20;
constexpr int64_t kBytesOfAMessage = 1024;
constexpr std::chrono::milliseconds kHeartbeatInterval(250);
constexpr std::chrono::microseconds kLongestSilenceOfPrimary = std::chrono::seconds(5);
// Marks that are queued together share one flush and one answer, for this long at most.
constexpr std::chrono::milliseconds kLongestUnanswered(5);

}  // namespace

// The logs let go of a message's memory on their own threads, perhaps after the call has ended.
struct Following::Window {
  Mutex mutex;
  CondVar has_steps;
  CondVar has_space;
  std::deque<Received> steps ABSL_GUARDED_BY(mutex);
  int64_t bytes ABSL_GUARDED_BY(mutex) = 0;
  // Why no more will be read, and why no more may be applied.
  absl::Status ended ABSL_GUARDED_BY(mutex);
  absl::Status cancelled ABSL_GUARDED_BY(mutex);
};

Following::Following(Runtime& runtime, Membership& membership, const std::string& address,
                     const ConnectOptions& dial)
    : runtime_(runtime),
      membership_(membership),
      address_(address),
      call_(address, dial),
      window_(std::make_shared<Window>()) {}

absl::Status Following::Run(v1::FollowRequest::Purpose purpose, const OnProgress& on_progress) {
  Replica replica(runtime_);
  Watch();
  absl::Status status = Greet(replica, purpose);
  std::jthread reader;
  if (status.ok()) {
    reader = std::jthread([this] { ReadAhead(); });
    status = ApplyAll(replica, on_progress);
  }
  MutexLock lock(window_->mutex);
  const bool has_broken = window_->cancelled.ok() && status == window_->ended;
  if (!window_->cancelled.ok()) status = window_->cancelled;
  lock.Unlock();
  Cancel(status);
  if (reader.joinable()) reader.join();
  watcher_.Stop();
  lock.Lock();
  const std::deque<Received> unapplied = std::exchange(window_->steps, {});
  lock.Unlock();
  return has_broken && absl::IsCancelled(status) ? call_.Finish() : status;
}

absl::Status Following::Greet(Replica& replica, v1::FollowRequest::Purpose purpose) {
  takes_over_ = purpose == v1::FollowRequest::TAKE_OVER;
  v1::FollowRequest hello;
  hello.set_purpose(purpose);
  for (const HeldCopy& copy : replica.Survey()) ToProto(copy, hello.add_copies());
  *hello.mutable_standing() = membership_.standing();
  hello.set_clock_micros(MicrosOf(Clock::now()));
  hello.set_lag_seconds(runtime_.context().role.lag_seconds().value_or(0));
  reading_since_micros_ = hello.clock_micros();
  HASHERY_ASSIGN_OR_RETURN(v1::Standing other, call_.Greet(hello));
  Locate(address_, other);
  membership_.Learn(other);
  term_ = other.term();
  is_greeted_ = true;
  return AdoptStandby(other);
}

absl::Status Following::CheckTerm(const v1::Standing& own) const {
  if (own.term() == term_ && !own.is_primary()) return absl::OkStatus();
  return absl::AbortedError(
      absl::StrCat("it is of term ", term_.load(), ", and this server of term ", own.term()));
}

// What the primary says of its standby in this call is never out of date.
absl::Status Following::AdoptStandby(const v1::Standing& primary) {
  return membership_.Update([&](v1::Standing& own) -> absl::Status {
    HASHERY_RETURN_IF_ERROR(CheckTerm(own));
    const bool is_source =
        takes_over_ ? primary.primary().id() == own.self().id() : primary.is_primary();
    if (!is_source || primary.term() != own.term() || primary.group_id() != own.group_id() ||
        primary.primary().id() != own.primary().id()) {
      return absl::FailedPreconditionError("it is not the primary of this server's group and term");
    }
    if (!takes_over_) own.mutable_primary()->set_address(address_);
    own.set_appointment(primary.appointment());
    *own.mutable_standby() = primary.standby();
    own.set_is_standby(own.is_standby() && primary.standby().id() == own.self().id());
    *own.mutable_peers() = primary.peers();
    RememberPeer(address_, own);
    return absl::OkStatus();
  });
}

void Following::Reconcile(const v1::Standing& own) {
  if (!is_greeted_) return;
  if (const absl::Status same = CheckTerm(own); !same.ok()) Cancel(same);
}

void Following::Cancel(const absl::Status& reason) {
  {
    const MutexLock lock(window_->mutex);
    window_->cancelled.Update(reason);
    window_->has_steps.NotifyAll();
    window_->has_space.NotifyAll();
  }
  call_.Cancel();
}

void Following::Watch() {
  watcher_.PostAfter(kHeartbeatInterval, [this] {
    const int64_t since = reading_since_micros_;
    if (since != 0 && MicrosOf(Clock::now()) - since > kLongestSilenceOfPrimary.count()) {
      return Cancel(absl::UnavailableError("it has stopped answering"));
    }
    if (is_greeted_) Send({});
    Watch();
  });
}

void Following::ReadAhead() {
  const auto read = [this](grpc::ByteBuffer& buffer) {
    reading_since_micros_ = MicrosOf(Clock::now());
    const bool has_read = call_.Read(buffer);
    reading_since_micros_ = 0;
    return has_read ? absl::OkStatus() : absl::CancelledError("the call has ended");
  };
  Window& window = *window_;
  while (true) {
    absl::StatusOr<Received> step = ReadStep(runtime_.device(), read);
    const int64_t bytes = step.ok() ? step->bytes + kBytesOfAMessage : 0;
    if (step.ok()) {
      step->owner = {&window, [shared = window_, bytes,
                               memory = std::move(step->owner)](const void* /*window*/) mutable {
                       memory = nullptr;
                       const MutexLock lock(shared->mutex);
                       shared->bytes -= bytes;
                       shared->has_space.NotifyOne();
                     }};
    }
    const MutexLock lock(window.mutex);
    window.has_steps.NotifyOne();
    if (!step.ok()) return window.ended.Update(step.status());
    window.bytes += bytes;
    window.steps.push_back(*std::move(step));
    while (window.bytes > kWindowBytes && window.cancelled.ok())
      window.has_space.Wait(window.mutex);
    if (!window.cancelled.ok()) return;
  }
}

absl::Status Following::ApplyAll(Replica& replica, const OnProgress& on_progress) {
  Window& window = *window_;
  std::optional<v1::FollowResponse::Mark> unanswered;
  Clock::time_point unanswered_since;
  while (true) {
    MutexLock lock(window.mutex);
    HASHERY_RETURN_IF_ERROR(window.cancelled);
    if (unanswered &&
        (window.steps.empty() || Clock::now() - unanswered_since > kLongestUnanswered)) {
      lock.Unlock();
      HASHERY_RETURN_IF_ERROR(Answer(replica, *std::exchange(unanswered, std::nullopt)));
      HASHERY_RETURN_IF_ERROR(on_progress(is_whole_, replica.problem()));
      continue;
    }
    if (window.steps.empty()) {
      HASHERY_RETURN_IF_ERROR(window.ended);
      window.has_steps.Wait(window.mutex);
      continue;
    }
    const Received step = std::move(window.steps.front());
    window.steps.pop_front();
    lock.Unlock();
    HASHERY_RETURN_IF_ERROR(Apply(replica, step));
    if (!step.message.has_mark()) continue;
    if (!unanswered) unanswered_since = Clock::now();
    unanswered = step.message.mark();
  }
}

absl::Status Following::Apply(Replica& replica, const Received& step) {
  const v1::FollowResponse& message = step.message;
  const uint64_t id = message.session_id();
  switch (message.step_case()) {
    case v1::FollowResponse::kBeginCopy: {
      const auto& begin = message.begin_copy();
      return replica.Take(id, BeginCopy{begin.name(), begin.file_id(), begin.keep_aside()});
    }
    case v1::FollowResponse::kFrames:
      return replica.Take(id, step.frames, step.owner);
    case v1::FollowResponse::kCaughtUp:
      return replica.Take(
          id, CaughtUp{{message.caught_up().epoch(), message.caught_up().epoch_start()}});
    case v1::FollowResponse::kName: {
      const auto& name = message.name();
      return replica.Take(id, GiveName{name.name(), name.serial(), name.keep_aside()});
    }
    case v1::FollowResponse::kDrop:
      return replica.Take(id, Drop{message.drop().keep_aside()});
    case v1::FollowResponse::kMark: {
      if (!message.has_standing()) return absl::OkStatus();
      v1::Standing primary = message.standing();
      Locate(address_, primary);
      return AdoptStandby(primary);
    }
    case v1::FollowResponse::STEP_NOT_SET:
      break;
  }
  return absl::UnimplementedError("it sent a step that this release does not know");
}

absl::Status Following::Answer(Replica& replica, const v1::FollowResponse::Mark& mark) {
  v1::FollowRequest answer;
  answer.set_mark(mark.number());
  for (const uint64_t id : replica.AwaitStored()) answer.add_failed(id);
  // The mark was sent before the other server knew of any failure.
  const bool has_everything = mark.has_as_of_micros() && replica.problem().ok();
  is_whole_ = is_whole_ || has_everything;
  const bool becomes_standby = mark.makes_standby() && replica.problem(true).ok();
  v1::Standing own = membership_.standing();
  if ((is_whole_ && own.whole_term() != term_) || (becomes_standby && !own.is_standby())) {
    HASHERY_RETURN_IF_ERROR(membership_.Update([&](v1::Standing& next) -> absl::Status {
      HASHERY_RETURN_IF_ERROR(CheckTerm(next));
      if (is_whole_) next.set_whole_term(term_);
      if (becomes_standby && next.standby().id() == next.self().id()) next.set_is_standby(true);
      return absl::OkStatus();
    }));
    own = membership_.standing();
  }
  HASHERY_RETURN_IF_ERROR(CheckTerm(own));
  std::optional<Clock::time_point> as_of;
  if (has_everything) as_of = Clock::time_point(std::chrono::microseconds(mark.as_of_micros()));
  runtime_.context().role.NoteProgress(as_of, mark.named_through());
  answer.set_is_standby(own.is_standby());
  Send(std::move(answer));
  return absl::OkStatus();
}

// A write that fails shows in the next read.
void Following::Send(v1::FollowRequest answer) {
  answer.set_lag_seconds(runtime_.context().role.lag_seconds().value_or(0));
  const MutexLock lock(writing_);
  answer.set_clock_micros(MicrosOf(Clock::now()));
  call_.Write(answer);
}

}  // namespace hashery::replication

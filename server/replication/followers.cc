#include "server/replication/followers.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/core/internal/names.h"
#include "proto/grpc_bytes.h"
#include "server/replication/wire.h"

namespace hashery::replication {
namespace {

constexpr std::chrono::milliseconds kLinkCheckInterval(500);
constexpr std::chrono::microseconds kLongestSilenceOfFollower = std::chrono::seconds(10);
constexpr std::chrono::seconds kLongestCatchingUp(2);
constexpr std::chrono::seconds kLongestSteppingDown(5);

absl::Status FollowerHasGone() { return absl::UnavailableError("the connection has ended"); }

}  // namespace

struct Followers::Link {
  Link(Runtime& runtime, Feed::Follower follower, int64_t backlog_bytes)
      : takes_over(follower.takes_over), feed(runtime, std::move(follower), backlog_bytes) {}

  void NoteMessage(const v1::FollowRequest& message) {
    heard_at_micros = MicrosOf(Clock::now());
    clock_offset_micros = message.clock_micros() - heard_at_micros;
    lag_seconds = message.lag_seconds();
  }

  v1::Standing::Member member;
  int64_t term = 0;
  bool is_admin = false;
  const bool takes_over;
  Feed feed;
  std::atomic<int64_t> heard_at_micros = 0;
  // It falls short by a message's time on the way, so a follower never understates its lag.
  std::atomic<int64_t> clock_offset_micros = 0;
  std::atomic<double> lag_seconds = 0;
  std::atomic<bool> is_standby = false;
  std::atomic<bool> has_ended = false;
};

absl::Status CheckReplicatedAreServing(Runtime& runtime) {
  for (const std::shared_ptr<Session>& session : runtime.catalog().All()) {
    const bool may_be_replicated =
        session->kind() == SessionKind::kUnknown || session->is_replicated();
    if (const absl::Status problem = session->problem(); may_be_replicated && !problem.ok()) {
      return absl::FailedPreconditionError(absl::StrCat("on the standby, ", problem.message()));
    }
  }
  return absl::OkStatus();
}

absl::Status Followers::Admit(const v1::FollowRequest& hello, const Call& call, v1::Standing& own) {
  const v1::Standing& caller = hello.standing();
  if (caller.group_id() != own.group_id() || caller.term() != own.term() ||
      caller.self().id() == own.self().id()) {
    return absl::AbortedError("the caller is not of this server's group and term");
  }
  if (hello.purpose() == v1::FollowRequest::TAKE_OVER) {
    if (!call.is_admin) {
      return absl::PermissionDeniedError("taking over needs the right admin for every session");
    }
    if (!own.is_standby()) return absl::FailedPreconditionError("it is not the standby");
    HASHERY_RETURN_IF_ERROR(CheckReplicatedAreServing(runtime_));
    RememberPeer(own.primary().address(), own);
    own.set_term(own.term() + 1);
    own.set_appointment(1);
    *own.mutable_primary() = caller.self();
  } else if (!own.is_primary()) {
    return absl::FailedPreconditionError("it is not the primary");
  } else if (call.is_admin &&
             (own.standby().id() == 0 || own.standby().id() == caller.self().id())) {
    if (own.standby().id() == 0) own.set_appointment(own.appointment() + 1);
    *own.mutable_standby() = caller.self();
  }
  if (call.is_admin) RememberPeer(caller.self().address(), own);
  return absl::OkStatus();
}

absl::Status Followers::Serve(const v1::FollowRequest& hello, const Call& call,
                              absl::FunctionRef<void()> stop_applying) {
  HASHERY_RETURN_IF_ERROR(runtime_.catalog().CheckServing());
  const v1::Standing& caller = hello.standing();
  Feed::Follower follower{.takes_over = hello.purpose() == v1::FollowRequest::TAKE_OVER};
  int64_t term = 0;
  HASHERY_RETURN_IF_ERROR(membership_.Update([&](v1::Standing& own) {
    absl::Status admitted = Admit(hello, call, own);
    term = own.term();
    follower.has_missed_a_term = caller.whole_term() > 0 && caller.whole_term() < own.whole_term();
    follower.is_standby = call.is_admin && caller.is_standby() && !follower.takes_over &&
                          own.standby().id() == caller.self().id();
    return admitted;
  }));
  if (follower.takes_over) stop_applying();
  follower.is_of_earlier_term = caller.whole_term() < term;
  for (const v1::HeldCopy& copy : hello.copies()) follower.copies.push_back(FromProto(copy));

  const auto link = std::make_shared<Link>(runtime_, std::move(follower), backlog_bytes_);
  link->member = caller.self();
  link->term = term;
  link->is_admin = call.is_admin;
  link->NoteMessage(hello);
  HASHERY_RETURN_IF_ERROR(link->feed.CheckStandbyIsNotAhead());
  // No change of the standing can slip in between the link's start and its first look.
  HASHERY_RETURN_IF_ERROR(membership_.WhileUnchanged([&](const v1::Standing& own) {
    MutexLock lock(mutex_);
    if (is_stopped_) return ShuttingDown();
    for (const LinkPtr& other : links_) {
      if (other->member.id() != link->member.id() || (other->is_admin && !call.is_admin)) continue;
      other->feed.Close(absl::AbortedError("the follower has connected again"));
      other->has_ended = true;
    }
    links_.push_back(link);
    lock.Unlock();
    Reconcile(own);
    return absl::OkStatus();
  }));
  const std::string subject = absl::StrCat("the follower ", Quoted(link->member.address()));
  Log(LogEvent::Level::kInfo, "follower_joined", subject + " has connected");
  absl::Status ended = Run(*link, call);
  Log(LogEvent::Level::kWarning, "follower_left", absl::StrCat(subject, ": ", ended.message()));
  const MutexLock lock(mutex_);
  links_.remove(link);
  return ended;
}

absl::Status Followers::Run(Link& link, const Call& call) {
  const auto write = [&](const grpc::ByteBuffer& buffer) {
    return call.write(buffer) ? absl::OkStatus() : FollowerHasGone();
  };
  int64_t revision_sent = 0;
  const auto add_standing_if_new = [&](v1::FollowResponse& message) {
    const int64_t revision = membership_.revision();
    if (std::exchange(revision_sent, revision) == revision) return;
    *message.mutable_standing() = membership_.standing();
  };
  WorkerPool timer(1);
  Watch(link, call, timer);
  const std::jthread reader([&] { ReadAnswers(link, call); });
  v1::FollowResponse first;
  add_standing_if_new(first);
  absl::Status status = write(ToByteBuffer(first, {}));
  if (status.ok()) {
    status = link.feed.Run([&](uint64_t session_id, Step step) {
      v1::FollowResponse message;
      message.set_session_id(session_id);
      if (std::holds_alternative<Mark>(step)) add_standing_if_new(message);
      return WriteStep(std::move(step), std::move(message), link.clock_offset_micros, write);
    });
  }
  call.end(status);
  return status;
}

void Followers::ReadAnswers(Link& link, const Call& call) {
  for (v1::FollowRequest answer; call.read(answer);) {
    link.NoteMessage(answer);
    if (answer.mark() == 0) continue;
    const bool is_standby = link.is_admin && answer.is_standby();
    if (link.is_standby.exchange(is_standby) != is_standby) NoteStandbyConnection();
    link.feed.Acknowledge(
        {answer.mark(), is_standby, {answer.failed().begin(), answer.failed().end()}});
  }
  link.feed.Close(FollowerHasGone());
  link.has_ended = true;
  NoteStandbyConnection();
}

// The feed's own thread may be blocked in a write to a follower that has frozen.
void Followers::Watch(Link& link, const Call& call, WorkerPool& timer) {
  timer.PostAfter(kLinkCheckInterval, [this, &link, &call, &timer] {
    absl::Status status = call.check_right();
    if (MicrosOf(Clock::now()) - link.heard_at_micros > kLongestSilenceOfFollower.count()) {
      status = absl::UnavailableError("it has stopped answering");
    }
    if (link.has_ended) status = FollowerHasGone();
    if (status.ok()) return Watch(link, call, timer);
    link.feed.Close(status);
    link.has_ended = true;
    NoteStandbyConnection();
    call.end(status);
  });
}

void Followers::NoteStandbyConnection() {
  const MutexLock lock(mutex_);
  runtime_.context().standby.SetConnected(std::ranges::any_of(
      links_, [](const LinkPtr& link) { return link->is_standby && !link->has_ended; }));
}

void Followers::Reconcile(const v1::Standing& own) {
  for (const LinkPtr& link : links()) {
    if (link->term != own.term() || own.is_primary() == link->takes_over) {
      link->feed.Close(absl::AbortedError("this server has moved on to another term"));
    }
    link->feed.SetChosen(link->is_admin && own.standby().id() == link->member.id());
  }
}

absl::Status Followers::SetStandby(const std::string& address, bool force) {
  const MutexLock choosing(choosing_);
  HASHERY_RETURN_IF_ERROR(runtime_.context().role.CheckTakesWrites());
  const v1::Standing before = membership_.standing();
  LinkPtr chosen;
  LinkPtr present;
  std::vector<std::string> addresses;
  for (const LinkPtr& link : links()) {
    if (!link->is_admin || link->has_ended) continue;
    addresses.push_back(Quoted(link->member.address()));
    if (link->member.address() == address) chosen = link;
    if (link->member.id() == before.standby().id()) present = link;
  }
  if (chosen == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("no follower with the right admin is connected from ", Quoted(address),
                     addresses.empty() ? "" : "; expected ", absl::StrJoin(addresses, " or ")));
  }
  if (chosen == present) return absl::OkStatus();

  membership_.SetStandbyIsLeaving(true);
  const bool has_left = before.standby().id() == 0 ||
                        (present && present->feed.AwaitAnswer(Clock::now() + kLongestSteppingDown));
  absl::Status status = membership_.Update([&](v1::Standing& own) {
    if (!own.is_primary() || own.term() != before.term() ||
        own.standby().id() != before.standby().id()) {
      return absl::AbortedError("the primary or the standby has changed during the call");
    }
    if (!has_left && !force) {
      return absl::FailedPreconditionError(absl::StrCat(
          "the standby at ", Quoted(before.standby().address()),
          " does not answer, and could still be promoted; bring it back, or use force if it is "
          "gone for good"));
    }
    *own.mutable_standby() = chosen->member;
    own.set_appointment(own.appointment() + 1);
    return absl::OkStatus();
  });
  membership_.SetStandbyIsLeaving(false);
  HASHERY_RETURN_IF_ERROR(status);
  Log(LogEvent::Level::kInfo, "standby_chosen", absl::StrCat("the standby is ", Quoted(address)));
  chosen->feed.AwaitAnswer(Clock::now() + kLongestCatchingUp);
  return absl::OkStatus();
}

bool Followers::AwaitCaughtUp(uint64_t member_id) {
  const Clock::time_point deadline = Clock::now() + kLongestCatchingUp;
  if (links().empty()) return false;
  for (const std::shared_ptr<Session>& session : runtime_.catalog().AllOnceSettled()) {
    if (Clock::now() > deadline) return false;
    session->CallAndPublish([] { return absl::OkStatus(); }).IgnoreError();
  }
  // That one comes first, since another may use up the time.
  std::vector<LinkPtr> all = links();
  const auto others = std::partition(all.begin(), all.end(), [&](const LinkPtr& link) {
    return link->is_admin && link->member.id() == member_id;
  });
  const bool has_caught_up = std::any_of(
      all.begin(), others, [&](const LinkPtr& link) { return link->feed.AwaitCaughtUp(deadline); });
  for (auto link = others; link != all.end(); ++link) (*link)->feed.AwaitCaughtUp(deadline);
  return has_caught_up;
}

void Followers::Stop() {
  {
    const MutexLock lock(mutex_);
    is_stopped_ = true;
  }
  for (const LinkPtr& link : links()) {
    link->feed.Close(ShuttingDown());
    link->has_ended = true;
  }
}

std::vector<FollowerInfo> Followers::Describe() const {
  std::vector<FollowerInfo> all;
  for (const LinkPtr& link : links()) {
    if (link->has_ended) continue;
    // One that has frozen reports nothing.
    const std::chrono::microseconds silence(MicrosOf(Clock::now()) - link->heard_at_micros);
    const double unreported =
        silence > kLinkCheckInterval ? std::chrono::duration<double>(silence).count() : 0;
    all.push_back({link->member.address(), link->is_standby, link->lag_seconds + unreported});
  }
  return all;
}

std::vector<Followers::LinkPtr> Followers::links() const {
  const MutexLock lock(mutex_);
  return {links_.begin(), links_.end()};
}

void Followers::Log(LogEvent::Level level, absl::string_view event,
                    const std::string& message) const {
  runtime_.options().log({level, event, message});
}

}  // namespace hashery::replication

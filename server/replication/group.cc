#include "server/replication/group.h"

#include <algorithm>
#include <future>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/core/internal/names.h"
#include "proto/grpc_bytes.h"

namespace hashery::replication {
namespace {

using Level = LogEvent::Level;
using Hello = v1::FollowRequest;

constexpr std::chrono::milliseconds kLongestGreeting(1000);
constexpr std::chrono::milliseconds kFollowerRetryInterval(200);
constexpr std::chrono::milliseconds kPrimaryAskInterval(2000);
constexpr std::chrono::milliseconds kLongestFirstContact(3000);
// The primary refuses writes for this long, unless the promotion that asked for it ends sooner.
constexpr std::chrono::milliseconds kLongestHoldOfWrites(4000);
constexpr std::chrono::seconds kUsualMaxLag(10);

// Ends a takeover's call.
absl::Status HasCaughtUp() { return absl::AlreadyExistsError("this server has caught up"); }

}  // namespace

Group::Group(Runtime& runtime, int64_t backlog_bytes)
    : runtime_(runtime),
      membership_(runtime, [this](const v1::Standing& own) { Reconcile(own); }),
      followers_(runtime, membership_, backlog_bytes) {}

absl::Status Group::Open(GroupOptions options, std::function<void()> on_change) {
  options_ = std::move(options);
  on_change_ = std::move(on_change);
  return membership_.Load(options_.advertise, options_.starts_as_follower);
}

void Group::Start() {
  const MutexLock lock(mutex_);
  is_started_ = true;
  StartLooking();
  const Clock::time_point deadline = Clock::now() + kLongestFirstContact;
  while (runtime_.context().role.is_follower() && !has_caught_up_ && !has_tried_ &&
         changed_.WaitUntil(mutex_, deadline)) {
  }
}

void Group::Stop() {
  {
    const MutexLock lock(mutex_);
    if (std::exchange(is_stopped_, true)) return;
    if (following_) following_->Cancel(ShuttingDown());
    changed_.NotifyAll();
  }
  timer_.Stop();
  if (!followers_.Describe().empty()) {
    membership_.SetStopping(true);
    followers_.AwaitCaughtUp();
  }
  followers_.Stop();
  runtime_.context().standby.Close(ShuttingDown());
  commands_.Stop();
  looker_.Stop();
}

void Group::Reconcile(const v1::Standing& own) {
  followers_.Reconcile(own);
  const MutexLock lock(mutex_);
  if (following_) following_->Reconcile(own);
  place_ = {own.term(), own.is_primary()};
  has_peers_ = !options_.peers.empty() || !own.peers().empty() || !own.is_primary();
  StartLooking();
  changed_.NotifyAll();
}

// A lone server runs no thread for this.
void Group::StartLooking() {
  if (!is_started_ || !has_peers_ || std::exchange(is_looking_, true)) return;
  looker_.Post([this] { Look(); });
}

void Group::Look() {
  MutexLock lock(mutex_);
  while (!is_stopped_) {
    const std::pair<int64_t, bool> place = place_;
    const bool is_primary = place.second;
    lock.Unlock();
    is_primary ? TellOthers() : NoteProgress(false, false, FindPrimaryAndFollow());
    on_change_();
    lock.Lock();
    const Clock::time_point until =
        Clock::now() + (is_primary ? kPrimaryAskInterval : kFollowerRetryInterval);
    while (!is_stopped_ && place_ == place && changed_.WaitUntil(mutex_, until)) {
    }
  }
}

// The old primary and its followers learn of a promotion in this way, and a primary of its
// successor.
void Group::TellOthers() {
  std::set<std::string> absent = Peers();
  for (const FollowerInfo& follower : followers_.Describe()) absent.erase(follower.address);
  const uint64_t group_id = membership_.standing().group_id();
  for (const Answer& answer : Ask(absent)) {
    if (!answer.standing.ok() || answer.standing->group_id() == group_id) continue;
    // The address has passed to a stranger.
    membership_
        .Update([&](v1::Standing& own) {
          auto& peers = *own.mutable_peers();
          peers.erase(std::remove(peers.begin(), peers.end(), answer.address), peers.end());
          return absl::OkStatus();
        })
        .IgnoreError();
  }
}

absl::Status Group::FindPrimaryAndFollow() {
  if (options_.peers.empty()) {
    return absl::FailedPreconditionError(
        "this server is not its group's primary, and follows none; start it with --follow, or "
        "promote it");
  }
  // A server that does not answer holds up the search, so the likeliest is asked alone first.
  std::set<std::string> others = Peers();
  std::vector<Answer> answers;
  if (auto likeliest = others.extract(runtime_.context().role.state().primary)) {
    answers = Ask({likeliest.value()});
  }
  const auto is_primary = [this](const Answer& answer) { return CheckIsPrimary(answer).ok(); };
  if (std::ranges::none_of(answers, is_primary)) {
    for (Answer& answer : Ask(others)) answers.push_back(std::move(answer));
  }
  const auto primary = std::ranges::find_if(answers, is_primary);
  if (primary == answers.end()) {
    std::set<std::string> reasons;
    for (const Answer& answer : answers) {
      reasons.insert(absl::StrCat(Quoted(answer.address), ": ", CheckIsPrimary(answer).message()));
    }
    return absl::UnavailableError(absl::StrCat("cannot follow ", absl::StrJoin(reasons, "; nor ")));
  }
  const MutexLock applying(applying_);
  const absl::Status ended =
      Follow(primary->address, Hello::FOLLOW, [this](bool is_whole, const absl::Status& problem) {
        NoteProgress(true, is_whole, problem);
        on_change_();
        return absl::OkStatus();
      });
  return WithContext(ended, absl::StrCat("cannot follow ", Quoted(primary->address)));
}

absl::Status Group::CheckIsPrimary(const Answer& answer) const {
  HASHERY_RETURN_IF_ERROR(answer.standing.status());
  const v1::Standing& other = *answer.standing;
  const v1::Standing own = membership_.standing();
  const auto because = [](const auto&... reason) {
    return absl::FailedPreconditionError(absl::StrCat(reason...));
  };
  if (other.self().id() == own.self().id()) {
    return because(other.is_primary() ? "this server's data directory is a copy of that one's; a "
                                        "new follower starts on an empty one"
                                      : "it is this server");
  }
  if (!other.is_primary()) return because("it is not a primary");
  if (other.group_id() != own.group_id()) {
    return because(
        "this server has the sessions of another primary; a new follower starts on an empty data "
        "directory");
  }
  if (other.term() < own.term()) {
    return because("it is of term ", other.term(), ", which term ", own.term(), " has replaced");
  }
  if (other.self().id() != own.primary().id()) {
    return because("term ", own.term(), " has another primary; promote one of them with force");
  }
  return absl::OkStatus();
}

absl::Status Group::Follow(const std::string& address, Hello::Purpose purpose,
                           const Following::OnProgress& on_progress) {
  const auto following = std::make_shared<Following>(runtime_, membership_, address, options_.dial);
  MutexLock lock(mutex_);
  if (is_stopped_) return ShuttingDown();
  if (place_.second || (is_promoting_ && purpose == Hello::FOLLOW)) {
    return absl::AbortedError("this server is being promoted");
  }
  following_ = following;
  lock.Unlock();
  absl::Status ended = following->Run(purpose, on_progress);
  lock.Lock();
  following_ = nullptr;
  return ended;
}

void Group::NoteProgress(bool is_connected, bool is_whole, const absl::Status& problem) {
  MutexLock lock(mutex_);
  const bool was_connected = std::exchange(is_connected_, is_connected);
  const bool is_quiet = is_stopped_ || is_promoting_ || place_.second;
  const bool is_new_problem = std::exchange(problem_, problem).code() != problem.code();
  has_caught_up_ = has_caught_up_ || is_whole;
  has_tried_ = has_tried_ || !is_connected || !problem.ok();
  if (!is_looking_ || has_caught_up_ || has_tried_) changed_.NotifyAll();
  lock.Unlock();
  if (is_connected && !was_connected) {
    const Role::State role = runtime_.context().role.state();
    runtime_.options().log(
        {Level::kInfo, "following",
         absl::StrCat("following ", Quoted(role.primary), " in term ", role.term)});
  } else if (!is_connected && !is_quiet && (was_connected || is_new_problem)) {
    runtime_.options().log({Level::kWarning, "not_following", std::string(problem.message())});
  }
}

std::set<std::string> Group::Peers() const {
  const v1::Standing own = membership_.standing();
  std::set<std::string> peers(own.peers().begin(), own.peers().end());
  for (const v1::Standing::Member& member : {own.primary(), own.standby()}) {
    if (member.id() != own.self().id()) peers.insert(member.address());
  }
  peers.insert(options_.peers.begin(), options_.peers.end());
  peers.erase("");
  // A follower that is told to follow itself says so.
  if (peers.size() > 1) peers.erase(own.self().address());
  return peers;
}

std::vector<Group::Answer> Group::Ask(const std::set<std::string>& addresses) {
  std::vector<std::future<Answer>> asked;
  asked.reserve(addresses.size());
  for (const std::string& address : addresses) {
    asked.push_back(std::async(std::launch::async, [this, &address] {
      return Answer{address, Greet(address, Hello::PURPOSE_UNSPECIFIED)};
    }));
  }
  std::vector<Answer> answers;
  answers.reserve(asked.size());
  for (std::future<Answer>& answer : asked) answers.push_back(answer.get());
  return answers;
}

absl::StatusOr<v1::Standing> Group::Greet(const std::string& address, Hello::Purpose purpose) {
  Hello hello;
  hello.set_purpose(purpose);
  *hello.mutable_standing() = membership_.standing();
  PeerCall call(address, options_.dial,
                purpose == Hello::HOLD_WRITES ? kLongestFirstContact : kLongestGreeting);
  HASHERY_ASSIGN_OR_RETURN(v1::Standing other, call.Greet(hello));
  Locate(address, other);
  if (std::ranges::count(options_.peers, address) > 0) membership_.JoinIfEmpty(other);
  membership_.Learn(other);
  return other;
}

absl::Status Group::Serve(const Hello& hello, const Followers::Call& call) {
  if (call.is_admin) membership_.Learn(hello.standing());
  if (hello.purpose() == Hello::FOLLOW || hello.purpose() == Hello::TAKE_OVER) {
    // The new term has cancelled any call of this server's own.
    return followers_.Serve(hello, call, [this] { const MutexLock ended(applying_); });
  }
  const v1::Standing own = membership_.standing();
  if (hello.purpose() == Hello::HOLD_WRITES && own.is_primary() &&
      hello.standing().group_id() == own.group_id()) {
    if (!call.is_admin) {
      return absl::PermissionDeniedError("a promotion needs the right admin for every session");
    }
    HASHERY_RETURN_IF_ERROR(HoldWritesForPromotion(hello.standing().self().id()));
  }
  v1::FollowResponse reply;
  *reply.mutable_standing() = membership_.standing();
  call.write(ToByteBuffer(reply, {}));
  return absl::OkStatus();
}

// Safety does not depend on this. It keeps a planned promotion from losing writes of any
// durability.
absl::Status Group::HoldWritesForPromotion(uint64_t member_id) {
  MutexLock lock(mutex_);
  const int64_t hold = ++holds_of_writes_;
  lock.Unlock();
  membership_.SetStopping(true);
  const auto end_hold = [this, hold] {
    MutexLock later(mutex_);
    const bool is_last = hold == holds_of_writes_;
    later.Unlock();
    if (is_last) membership_.SetStopping(false);
  };
  timer_.PostAfter(kLongestHoldOfWrites, end_hold);
  if (followers_.AwaitCaughtUp(member_id)) return absl::OkStatus();
  timer_.Post(end_hold);
  return absl::FailedPreconditionError("it is still copying, or is behind");
}

absl::Status Group::CatchUpWith(const std::string& primary) {
  const absl::Status held = Greet(primary, Hello::HOLD_WRITES).status();
  const MutexLock lock(mutex_);
  if (held.ok() || IsStandbyAhead(problem_)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("this server has not caught up with the primary at ", Quoted(primary),
                   ", which goes on (", (problem_.ok() ? held : problem_).message(),
                   "); try again once it has, or use force, which loses what it lacks"));
}

void Group::Promote(bool force, const LogWriter::Waiter& done) {
  if (!commands_.Post([this, force, done] { done(RunPromotion(force)); })) done(ShuttingDown());
}

void Group::SetStandby(const std::string& address, bool force, const LogWriter::Waiter& done) {
  const auto run = [this, address, force, done] { done(followers_.SetStandby(address, force)); };
  if (!commands_.Post(run)) done(ShuttingDown());
}

absl::Status Group::RunPromotion(bool force) {
  HASHERY_RETURN_IF_ERROR(runtime_.catalog().CheckServing());
  // Even a server that takes itself for the primary may have been replaced.
  const std::vector<Answer> answers = Ask(Peers());
  v1::Standing own = membership_.standing();
  if (own.is_primary() && !force) return absl::OkStatus();
  const bool reaches_standby =
      own.is_standby() || std::ranges::any_of(answers, [](const Answer& each) {
        return each.standing.ok() && each.standing->is_standby();
      });
  for (const Answer& answer : answers) {
    if (!CheckIsPrimary(answer).ok() || !(reaches_standby || force)) continue;
    if (absl::Status level = CatchUpWith(answer.address); !level.ok() && !force) return level;
    break;
  }

  MutexLock lock(mutex_);
  is_promoting_ = true;
  if (following_) following_->Cancel(absl::AbortedError("this server is being promoted"));
  lock.Unlock();
  absl::Status status;
  {
    const MutexLock applying(applying_);
    own = membership_.standing();
    const bool needs_standby = !own.is_standby() && !own.is_primary();
    if (needs_standby) status = TakeOverFrom(answers);
    if (status.ok() || force) status = BecomePrimary(needs_standby && status.ok(), force);
  }
  lock.Lock();
  is_promoting_ = false;
  lock.Unlock();
  HASHERY_RETURN_IF_ERROR(status);
  runtime_.options().log(
      {Level::kWarning, "promoted",
       absl::StrCat("this server is the primary of term ", membership_.standing().term())});
  on_change_();
  // Those that answer stop taking writes before the caller hears of the promotion.
  std::set<std::string> answering;
  for (const Answer& answer : answers) {
    if (answer.standing.ok()) answering.insert(answer.address);
  }
  Ask(answering);
  return absl::OkStatus();
}

absl::Status Group::TakeOverFrom(const std::vector<Answer>& answers) {
  const v1::Standing own = membership_.standing();
  const auto standby = std::ranges::find_if(answers, [&](const Answer& each) {
    return each.standing.ok() && each.standing->is_standby() &&
           each.standing->group_id() == own.group_id() && each.standing->term() == own.term();
  });
  std::string cause;
  if (standby != answers.end()) {
    const absl::Status ended =
        Follow(standby->address, Hello::TAKE_OVER, [](bool is_whole, const absl::Status& problem) {
          return is_whole ? HasCaughtUp() : problem;
        });
    if (ended == HasCaughtUp()) return absl::OkStatus();
    cause = absl::StrCat("it cannot catch up from the standby at ", Quoted(standby->address), ": ",
                         ended.message());
  } else if (own.standby().id() == 0) {
    cause = "it knows of no other";
  } else if (own.standby().id() == own.self().id()) {
    cause = "it had yet to catch up after it was chosen";
  } else {
    cause = absl::StrCat("no standby answers at ", Quoted(own.standby().address()));
  }
  return absl::FailedPreconditionError(
      absl::StrCat("this server is not the standby, and ", cause,
                   "; promote the standby, or use force, which may lose acknowledged writes"));
}

absl::Status Group::BecomePrimary(bool has_taken_over, bool force) {
  return membership_.Update([&](v1::Standing& own) -> absl::Status {
    if (has_taken_over ? own.primary().id() != own.self().id() : !own.is_standby() && !force) {
      return absl::AbortedError("another server has been promoted meanwhile");
    }
    if (!force) HASHERY_RETURN_IF_ERROR(CheckReplicatedAreServing(runtime_));
    // After a takeover the standby confirms everything anew. Otherwise there is none, and all that
    // this server has is on the old primary's disk too.
    if (!own.is_primary()) HASHERY_RETURN_IF_ERROR(runtime_.catalog().TakeOver(!has_taken_over));
    if (!has_taken_over && !own.is_primary()) {
      own.clear_standby();
      own.set_appointment(0);
    }
    if (!has_taken_over) own.set_term(own.term() + 1);
    if (own.group_id() == 0) own.set_group_id(own.self().id());
    own.set_whole_term(own.term());
    own.set_is_primary(true);
    own.set_is_standby(false);
    *own.mutable_primary() = own.self();
    return absl::OkStatus();
  });
}

ReplicationInfo Group::Describe() const {
  const v1::Standing own = membership_.standing();
  const Role& role = runtime_.context().role;
  ReplicationInfo info{.is_follower = !own.is_primary(),
                       .term = own.term(),
                       .group_id = own.group_id(),
                       .standby = own.standby().address(),
                       .is_standby = own.is_standby(),
                       .is_ready = true};
  if (own.is_primary()) {
    info.followers = followers_.Describe();
    if (own.standby().id() != 0 && !runtime_.context().standby.is_connected()) {
      info.problem = "the standby is away or catching up, so replicated writes wait";
    }
    return info;
  }
  info.primary = role.state().primary;
  info.lag_seconds = role.lag_seconds().value_or(0);
  const std::chrono::duration<double> most = options_.max_lag.value_or(kUsualMaxLag);
  const MutexLock lock(mutex_);
  info.is_connected = is_connected_;
  info.problem = std::string(problem_.message());
  // Serving while the primary is gone is what a follower is for.
  const bool needs_to_keep_up = is_connected_ || options_.max_lag;
  info.is_ready = own.whole_term() > 0 && !options_.peers.empty() &&
                  (!needs_to_keep_up || (has_caught_up_ && info.lag_seconds <= most.count()));
  return info;
}

}  // namespace hashery::replication

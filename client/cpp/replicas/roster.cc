#include "client/cpp/replicas/roster.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "client/cpp/transport/early_end.h"
#include "engine/core/status.h"

namespace hashery::internal {
namespace {

constexpr std::chrono::milliseconds kHurriedPause(100);
constexpr std::chrono::milliseconds kCalmPause(1000);
constexpr std::chrono::milliseconds kProbeTime(500);
// A call that cannot go on elsewhere waits this long for a silent server.
constexpr std::chrono::seconds kLostTime(10);
constexpr absl::string_view kRefusal = "this server is a read-only follower";

}  // namespace

Roster::Roster(const std::vector<Transport*>& transports)
    : transports_(transports), probes_(std::make_unique<Probes>()), members_(transports.size()) {}

Roster::~Roster() {
  if (probes_.is_inherited()) return;
  {
    const MutexLock lock(ForkMutex());
    is_stopping_ = true;
    probes_->changed.NotifyAll();
  }
  for (std::thread& thread : probes_->threads) thread.join();
}

int Roster::Preferred() const {
  const MutexLock lock(ForkMutex());
  return readers_.empty() ? 0 : readers_.front();
}

bool Roster::IsPrimary(int member) const {
  const MutexLock lock(ForkMutex());
  return primary_ == member;
}

void Roster::Survey() {
  if (is_surveyed_ || probes_.is_inherited()) return;
  const MutexLock lock(ForkMutex());
  std::vector<std::thread>& threads = probes_->threads;
  while (threads.size() < members_.size()) {
    threads.emplace_back(&Roster::KeepProbing, this, static_cast<int>(threads.size()));
  }
  while (!std::ranges::all_of(members_, &Member::was_asked)) probes_->changed.Wait(ForkMutex());
  is_surveyed_ = true;
}

absl::Status Roster::Refusal() const {
  const MutexLock lock(ForkMutex());
  for (int member = 0; member < std::ssize(members_); ++member) {
    const absl::Status& failure = members_[member].failure;
    if (!failure.ok() && !IsUnanswered(failure)) return {failure.code(), StateOf(member)};
  }
  return absl::OkStatus();
}

absl::StatusOr<Roster::Order> Roster::Candidates(bool for_primary) {
  Survey();
  MutexLock lock(ForkMutex());
  if (!readers_.empty() && !for_primary) return readers_;
  if (!readers_.empty() && primary_ == readers_.front()) return Order{*primary_};
  Hurry();
  std::string message = for_primary ? "found no primary" : "found no server to read from";
  for (int member = 0; member < std::ssize(members_); ++member) {
    absl::StrAppend(&message, member == 0 ? ": " : "; ", StateOf(member));
  }
  const bool knows_none = readers_.empty() && !primary_;
  lock.Unlock();
  if (knows_none) HASHERY_RETURN_IF_ERROR(Refusal());
  return absl::UnavailableError(message);
}

void Roster::Learn(int member, const v1::ServerInfo& info) {
  const MutexLock lock(ForkMutex());
  NoteAnswer(members_[member], info);
  Choose();
}

void Roster::Probe(int member) {
  MutexLock lock(ForkMutex());
  // A server that is silent already gets the time to connect over a slow link.
  const auto timeout = members_[member].silent_since ? 2 * kProbeTime : kProbeTime;
  lock.Unlock();
  const absl::StatusOr<v1::ServerInfo> info = at(member).Probe(timeout);
  lock.Lock();
  Member& probed = members_[member];
  probed.was_asked = true;
  probed.failure = info.status();
  if (!IsUnanswered(info.status())) {
    probed.silent_since.reset();
  } else if (!probed.silent_since) {
    probed.silent_since = Clock::now();
  }
  if (info.ok()) NoteAnswer(probed, *info);
  Choose();
  probes_->changed.NotifyAll();
}

absl::Status Roster::Attend(int member, Until until, absl::FunctionRef<absl::Status()> call) {
  const auto must_leave = [&] {
    const MutexLock lock(ForkMutex());
    Hurry();
    return MustLeave(member, until);
  };
  const EarlyEnd end(must_leave);
  const absl::Status status = call();
  if (status.ok() || !end.has_come()) return Interpret(member, status);
  const MutexLock lock(ForkMutex());
  return absl::UnavailableError(StateOf(member));
}

absl::Status Roster::Interpret(int member, const absl::Status& status) {
  const bool is_refusal =
      absl::IsFailedPrecondition(status) && absl::StrContains(status.message(), kRefusal);
  if (!absl::IsUnavailable(status) && !is_refusal) return status;
  const MutexLock lock(ForkMutex());
  members_[member].failed_at = Clock::now();
  members_[member].is_follower |= is_refusal;
  Choose();
  Hurry();
  return absl::UnavailableError(absl::StrCat(at(member).address(), ": ", status.message()));
}

void Roster::KeepProbing(int member) {
  const auto is_stopping = [this] { return is_stopping_.load(); };
  const EarlyEnd end(is_stopping);
  while (!is_stopping_) {
    Probe(member);
    const Clock::time_point asked = Clock::now();
    const MutexLock lock(ForkMutex());
    for (bool is_early = true; is_early && !is_stopping_;) {
      const Clock::time_point due = asked + (asked < hurry_until_ ? kHurriedPause : kCalmPause);
      is_early = probes_->changed.WaitUntil(ForkMutex(), due);
    }
  }
}

void Roster::NoteAnswer(Member& member, const v1::ServerInfo& info) {
  // A server of 0.1.0 is a lone primary, and says nothing of it.
  const v1::Replication& role = info.replication();
  const uint64_t group = role.group_id() != 0 || role.is_follower() ? role.group_id() : info.id();
  if (group_ == 0) group_ = group;
  member.failure = absl::OkStatus();
  member.silent_since.reset();
  if (group != 0 && group != group_) {
    member = {.was_asked = true,
              .failure = absl::FailedPreconditionError(
                  "it is no primary or follower of the other servers given; check the addresses, "
                  "and connect again if a data directory was replaced")};
    return;
  }
  member.term = role.term();
  member.is_follower = role.is_follower();
  member.is_ready = role.is_ready();
  term_ = std::max(term_, role.term());
}

void Roster::Choose() {
  Order primaries;
  readers_.clear();
  for (int index = 0; index < std::ssize(members_); ++index) {
    const Member& member = members_[index];
    if (member.term != term_) continue;
    if (!member.is_follower) primaries.push_back(index);
    if (member.is_follower && member.is_ready && !member.silent_since) readers_.push_back(index);
  }
  const auto failed_at = [this](int index) ABSL_EXCLUSIVE_LOCKS_REQUIRED(ForkMutex()) {
    return members_[index].failed_at;
  };
  std::ranges::stable_sort(readers_, {}, failed_at);
  // Two forced promotions can give one term two primaries. Writes must not go to and fro.
  if (primaries.empty()) {
    primary_.reset();
  } else if (!primary_ || std::ranges::count(primaries, *primary_) == 0) {
    primary_ = primaries.front();
  }
  if (primary_ && !members_[*primary_].silent_since) readers_.insert(readers_.begin(), *primary_);
}

void Roster::Hurry() {
  const Clock::time_point now = Clock::now();
  const bool was_calm = hurry_until_ <= now;
  hurry_until_ = now + kCalmPause;
  if (was_calm && !probes_.is_inherited()) probes_->changed.NotifyAll();
}

bool Roster::MustLeave(int member, Until until) const {
  const Member& state = members_[member];
  const bool is_lost =
      state.term < term_ || (state.silent_since && Clock::now() - *state.silent_since > kLostTime);
  if (until == Until::kReplaced) return is_lost;
  if (until == Until::kGone) return is_lost && state.silent_since;
  return std::ranges::count(readers_, member) == 0 && (!readers_.empty() || is_lost);
}

std::string Roster::StateOf(int member) const {
  const Member& state = members_[member];
  std::string text = "it is the primary";
  if (!state.failure.ok()) {
    text = absl::IsDeadlineExceeded(state.failure) ? "it is silent"
                                                   : std::string(state.failure.message());
  } else if (state.term < term_) {
    text = absl::StrCat("it is of term ", state.term, ", and this client has seen term ", term_);
  } else if (state.is_follower) {
    text = state.is_ready ? "it is a follower" : "it is a follower that is not ready";
  }
  return absl::StrCat(at(member).address(), ": ", text);
}

}  // namespace hashery::internal

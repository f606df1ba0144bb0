#include "engine/batching/role.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/batching/batcher.h"
#include "engine/core/internal/names.h"

namespace hashery {
namespace {

// Two random group ids are as good as never this close.
constexpr int64_t kMostTermsApart = int64_t{1} << 24;
// A primary reports several times in this span, even when idle.
constexpr std::chrono::milliseconds kLongestQuiet(500);

}  // namespace

absl::Status IsBehind(const std::string& name) {
  return absl::UnavailableError(absl::StrCat("this server is behind the primary for the session ",
                                             Quoted(name), "; try again, or ask the primary"));
}

void Role::Set(State state) {
  const MutexLock lock(mutex_);
  if (state.is_follower && !state_.is_follower) as_of_ = noted_at_ = Clock::now();
  is_follower_ = state.is_follower;
  is_alone_ = state.is_alone;
  takes_writes_ = !state.is_follower && !state.is_stopping;
  origin_ = state.group_id + state.term - 1;
  state_ = std::move(state);
}

Role::State Role::state() const {
  const MutexLock lock(mutex_);
  return state_;
}

absl::Status Role::CheckTakesWrites() const {
  if (takes_writes_) return absl::OkStatus();
  const MutexLock lock(mutex_);
  if (state_.is_stopping) return ShuttingDown();
  return absl::FailedPreconditionError(
      absl::StrCat("this server is a read-only follower",
                   state_.primary.empty() ? "" : "; the primary is at ", state_.primary));
}

absl::Status Role::CheckMayHaveStandby() const {
  if (!is_alone_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the durability replicated needs a standby, and this server has never had one; start another "
      "hasheryd with --follow and this one's address");
}

std::optional<int64_t> Role::TermsAhead(const Receipt& seen) const {
  const auto terms = static_cast<int64_t>(seen.origin - origin_);
  if (terms < -kMostTermsApart || terms > kMostTermsApart) return std::nullopt;
  return terms;
}

bool Role::MayLackNames(const Receipt& seen) const {
  const std::optional<int64_t> terms = TermsAhead(seen);
  return terms && (*terms > 0 || (is_follower_ && seen.serial > named_through_));
}

absl::Status Role::CheckIsAbsent(const std::string& name, const Expectation& expect) const {
  const bool may_come = (is_follower_ && !state().has_been_whole) ||
                        std::ranges::any_of(expect.receipts, [this](const Receipt& seen) {
                          return MayLackNames(seen);
                        });
  return may_come ? IsBehind(name) : absl::OkStatus();
}

void Role::NoteProgress(std::optional<Clock::time_point> as_of, uint64_t named_through) {
  const MutexLock lock(mutex_);
  noted_at_ = Clock::now();
  as_of_ = std::max(as_of_, as_of.value_or(as_of_));
  named_through_ = std::max<uint64_t>(named_through_, named_through);
}

std::optional<double> Role::lag_seconds() const {
  if (!is_follower_) return std::nullopt;
  const MutexLock lock(mutex_);
  const Clock::time_point now = Clock::now();
  // The pause between two reports of an idle primary is no lag.
  const Clock::duration lag = (now - noted_at_ < kLongestQuiet ? noted_at_ : now) - as_of_;
  return std::chrono::duration<double>(std::max<Clock::duration>(lag, std::chrono::microseconds(1)))
      .count();
}

}  // namespace hashery

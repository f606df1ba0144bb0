#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "engine/batching/receipt.h"
#include "engine/core/internal/mutex.h"

namespace hashery {

// Whether this server is the primary of its group or a follower, and how far a follower has come.
// Any thread may call.
class Role {
 public:
  using Clock = std::chrono::steady_clock;

  struct State {
    uint64_t group_id = 0;
    int64_t term = 1;
    bool is_follower = false;
    // For a primary that has never had a standby, nor been a follower.
    bool is_alone = true;
    // For a primary that is handing its last changes to its followers.
    bool is_stopping = false;
    // For a follower: whether it has ever had every session, and where its primary is.
    bool has_been_whole = false;
    std::string primary;
  };

  explicit Role(uint64_t directory_id) { Set({.group_id = directory_id}); }

  void Set(State state);
  State state() const;
  bool is_follower() const { return is_follower_; }
  absl::Status CheckTakesWrites() const;
  bool is_alone() const { return is_alone_; }
  // For a replicated write, which a server that is alone could only leave in doubt.
  absl::Status CheckMayHaveStandby() const;

  // What a receipt has for its origin: the group's id, plus one for each promotion.
  uint64_t origin() const { return origin_; }
  // How many terms later than this server's a receipt is. Empty if it is of another group.
  std::optional<int64_t> TermsAhead(const Receipt& seen) const;
  // Whether the caller may have seen a create, a rename or a promotion that this server has not.
  bool MayLackNames(const Receipt& seen) const;
  // For a session that this server does not have. Gives UNAVAILABLE if it may be on its way.
  absl::Status CheckIsAbsent(const std::string& name, const Expectation& expect) const;

  // The follower has all that its primary had at `as_of`, and its names up to this serial.
  void NoteProgress(std::optional<Clock::time_point> as_of, uint64_t named_through);
  uint64_t named_through() const { return named_through_; }
  // Empty for a primary.
  std::optional<double> lag_seconds() const;

 private:
  std::atomic<bool> is_follower_ = false;
  std::atomic<bool> is_alone_ = true;
  std::atomic<bool> takes_writes_ = true;
  std::atomic<uint64_t> origin_ = 0;
  std::atomic<uint64_t> named_through_ = 0;

  mutable Mutex mutex_;
  State state_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point as_of_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point noted_at_ ABSL_GUARDED_BY(mutex_);
};

// The answer of a server that has yet to get what the caller has seen of a session.
absl::Status IsBehind(const std::string& name);

}  // namespace hashery

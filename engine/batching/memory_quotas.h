#pragma once

#include <atomic>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "engine/core/internal/mutex.h"

namespace hashery {

// A session's name, or the start of names and then '*'.
struct NamePattern {
  std::string text;

  bool Matches(absl::string_view name) const {
    const absl::string_view whole = text;
    return absl::EndsWith(whole, "*") ? absl::StartsWith(name, whole.substr(0, whole.size() - 1))
                                      : name == whole;
  }
};

// The most memory, host columns included, for all the sessions that match, together.
struct MemoryQuota {
  NamePattern sessions;
  int64_t bytes;
};

// The operator's limits on what sessions may grow to. Any thread may call.
class MemoryQuotas {
  struct Tally {
    MemoryQuota quota;
    int64_t bytes = 0;

    absl::Status CheckFits(int64_t more) const;
  };

 public:
  // What one session holds.
  class Account {
   public:
    Account(MemoryQuotas& quotas, std::string name);
    Account(const Account&) = delete;
    Account& operator=(const Account&) = delete;
    ~Account();

    // Call it before growing. The bytes count at once, so that two sessions cannot both take them.
    absl::Status RaiseTo(int64_t bytes);
    // Records what the session really holds.
    void Settle(int64_t bytes);
    // Counts under the new name from now on, if its quotas allow that once `replaced` has gone.
    absl::Status TryRename(const std::string& name, const Account* replaced);
    void Rename(const std::string& name);

   private:
    friend class MemoryQuotas;

    int64_t BytesUnder(const Tally& tally) const
        ABSL_EXCLUSIVE_LOCKS_REQUIRED(&MemoryQuotas::mutex_) {
      return tally.quota.sessions.Matches(name_) ? bytes_.load() : 0;
    }
    void AddToTallies(int64_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(&MemoryQuotas::mutex_);
    void CountAs(const std::string& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(&MemoryQuotas::mutex_);

    MemoryQuotas& quotas_;
    std::string name_ ABSL_GUARDED_BY(&MemoryQuotas::mutex_);
    std::atomic<int64_t> bytes_ = 0;  // Changed with the mutex held.
  };

  // The limit for each session by itself, or 0.
  explicit MemoryQuotas(int64_t session_limit) : session_limit_(session_limit) {}

  // Sessions that are over a new quota keep what they have.
  void Set(const std::vector<MemoryQuota>& quotas);

 private:
  const int64_t session_limit_;
  Mutex mutex_;
  std::vector<Tally> tallies_ ABSL_GUARDED_BY(mutex_);
  std::set<const Account*> accounts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hashery

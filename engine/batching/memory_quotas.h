#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"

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

// The most device memory for all the sessions that match, together.
struct MemoryQuota {
  NamePattern sessions;
  int64_t bytes;
};

// The operator's limits on what sessions may grow to. Any thread may call.
class MemoryQuotas {
  struct Tally {
    MemoryQuota quota;
    int64_t bytes = 0;

    absl::Status CheckRoomFor(int64_t more) const;
  };

 public:
  // What one session holds.
  class Account {
   public:
    Account(MemoryQuotas& quotas, std::string name);
    Account(const Account&) = delete;
    Account& operator=(const Account&) = delete;
    ~Account();

    // Before growing. What it allows counts at once, so that two sessions cannot both take it.
    absl::Status RaiseTo(int64_t bytes);
    void Settle(int64_t bytes);
    // Counts under the new name from now on, if its quotas allow that once `replaced` has gone.
    absl::Status TryRename(const std::string& name, const Account* replaced);
    void Rename(const std::string& name);

   private:
    friend class MemoryQuotas;

    // These are called with the mutex held.
    int64_t BytesUnder(const Tally& tally) const {
      return tally.quota.sessions.Matches(name_) ? bytes_.load() : 0;
    }
    void AddToTallies(int64_t bytes) const;
    void CountAs(const std::string& name);

    MemoryQuotas& quotas_;
    std::string name_;                // Guarded by the mutex.
    std::atomic<int64_t> bytes_ = 0;  // Changed with the mutex held.
  };

  // The limit for each session by itself, or 0.
  explicit MemoryQuotas(int64_t session_limit) : session_limit_(session_limit) {}

  // Sessions that are over a new quota keep what they have.
  void Set(const std::vector<MemoryQuota>& quotas);

 private:
  const int64_t session_limit_;
  mutable std::mutex mutex_;
  std::vector<Tally> tallies_;         // Guarded by mutex_.
  std::set<const Account*> accounts_;  // Guarded by mutex_.
};

}  // namespace hashery

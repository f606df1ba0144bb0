#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/replication/steps.h"
#include "engine/session/session.h"

namespace hashery::replication {

// Queues one session's changes for one follower. A change may be taken only once a reader of the
// primary could see it, so that a follower shows nothing that a crash would take back. The standby
// gets it as soon as the log has it, since those readers wait for the standby.
//
// A tap never holds up a write. If its backlog is full, it breaks instead, and drops what it has
// queued. So it does when the session is unloaded. Any thread may call, except where said.
class Tap : public std::enable_shared_from_this<Tap> {
 public:
  struct Options {
    // Shared with the follower's other taps.
    std::shared_ptr<Allowance> backlog;
    std::shared_ptr<const std::atomic<bool>> is_for_standby;
    // Called when there is more to take, and when the tap breaks.
    std::function<void()> wake;
  };

  struct Taken {
    std::vector<Record> records;
    // The session's after the last of them.
    std::optional<SessionVersion> version;
    // When the first change that is left over could be taken.
    std::optional<Clock::time_point> left_since;
  };

  explicit Tap(Options options) : options_(std::move(options)) {}

  // In the session's turn. The first entry is empty, and stands for all the changes before the tap.
  // The sink takes more records in later turns, for as long as the tap is not broken.
  std::weak_ptr<ChangeSink> Attach(Session& session, Standby& standby);
  void Break();

  // Stops after the entry that passes `bytes`.
  Taken Take(int64_t bytes);

  bool is_broken() const;
  // Whether the first entry could be taken, even if the tap has broken since.
  bool has_started() const;
  // Counts of entries.
  int64_t appended() const;
  int64_t taken() const;
  int64_t queued_bytes() const;

 private:
  class Sink;

  struct Entry {
    Record record;
    SessionVersion version;
    Allowance::Share share;
    Clock::time_point released_at;
  };

  // Gives the entry's number, from 1, or 0 if the tap is broken.
  int64_t Push(Record record, const SessionVersion& version, int64_t memory_bytes);
  void Release(int64_t number);

  const Options options_;
  mutable Mutex mutex_;
  std::deque<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  int64_t appended_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t released_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t taken_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t queued_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_broken_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace hashery::replication

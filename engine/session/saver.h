#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <memory>

#include "engine/core/internal/mutex.h"
#include "engine/session/session.h"

namespace hashery {

// Decides when the sessions whose durability is snapshot are saved, and reports those that will not
// fit on the disk before their save fails. Any thread may call.
class Saver {
 public:
  using SessionPtr = std::shared_ptr<Session>;
  // Takes a snapshot if the session has unsaved writes. It blocks.
  using Save = std::function<absl::Status(Session&)>;

  Saver(JobContext& context, Save save) : context_(context), save_(std::move(save)) {}

  // The time from a session's first unsaved write to its save, if the last one took `last_save`.
  // Saves start an interval apart, unless they would then take over a tenth of the time.
  static std::chrono::microseconds Delay(std::chrono::microseconds interval,
                                         std::chrono::microseconds last_save) {
    return std::max(interval - last_save, 9 * last_save);
  }

  // For a session that has been written since its last save. It does not block.
  void Schedule(const SessionPtr& session);
  // Gives each session that waits for a save a problem if the disk cannot take it, or clears that.
  void CheckDisk(const absl::StatusOr<DiskState>& disk);
  // After any snapshot of the session. A failure is its problem until one succeeds.
  void NoteSave(Session& session, const absl::Status& outcome);

  void Stop() { threads_.Stop(); }

 private:
  struct Entry {
    std::weak_ptr<Session> session;
    std::chrono::microseconds last_save{};
    absl::Status last_failure;
  };

  void SaveAfter(std::chrono::microseconds delay, const SessionPtr& session);
  void Report(Session& session, const absl::Status& problem) const;

  JobContext& context_;
  const Save save_;
  Mutex mutex_;
  std::map<uint64_t, Entry> entries_
      ABSL_GUARDED_BY(mutex_);  // By session id, from the first write on.
  WorkerPool threads_{4};
};

}  // namespace hashery

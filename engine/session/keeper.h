#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/session/saver.h"
#include "engine/session/session.h"
#include "engine/storage/backup.h"

namespace hashery {

// Does the slow work between a session's table and its files: loading, snapshots, backups, and
// reloading after a disk error. Its calls block, so none may come from a turn on the device, except
// where said. It knows nothing of names.
class Keeper {
 public:
  using SessionPtr = std::shared_ptr<Session>;

  explicit Keeper(JobContext& context)
      : context_(context), saver_(context, [this](Session& session) { return Save(session); }) {}

  // Gives a session even if it cannot be loaded, with the reason as its problem. Fails only when
  // `should_stop` says so.
  absl::StatusOr<SessionPtr> Recover(const std::string& name, std::shared_ptr<SessionFiles> files,
                                     int64_t disk_bytes, const std::function<bool()>& should_stop);
  // Does what recovery put off until every session's rows were loaded: reserves spare capacity, if
  // there is memory for it, and asks for a snapshot, if one is due.
  void Resume(Session& session);
  // For a new folder that holds a flushed draft of a snapshot.
  // `expired` gets the number of its keys whose time to live had run out.
  absl::StatusOr<SessionPtr> Adopt(const std::string& name, std::shared_ptr<SessionFiles> files,
                                   int64_t& expired);
  // For a Loader to install a table in.
  SessionPtr NewSession(const std::string& name, std::optional<SessionSpec> spec,
                        std::shared_ptr<SessionFiles> files, int64_t disk_bytes,
                        std::shared_ptr<MemoryQuotas::Account> account);
  // Loads a session that is out of service from its files. It does not block.
  void ReloadLater(const SessionPtr& session);

  absl::Status Snapshot(Session& session);
  // Takes a snapshot if the session has the durability snapshot and unsaved writes.
  absl::Status Save(Session& session);
  // Saves the writes that are queued for the session too. It does not block.
  void SaveThen(const SessionPtr& session, const LogWriter::Waiter& done);
  absl::StatusOr<Backup> BeginBackup(Session& session);

  // Keeps an eye on the data directory until Stop. `sessions` gives all that there are.
  void WatchDisk(const std::function<std::vector<SessionPtr>()>& sessions);

  // Ends the background work, and makes the blocking calls above give up.
  void Stop();
  // After Stop: lets the session's queue empty, and puts on disk all that its durability keeps.
  absl::Status Close(Session& session);
  // For a directory that is about to be removed: Close then writes no last snapshot.
  void SkipLastSaves() { skips_last_saves_ = true; }

 private:
  static constexpr int kThreads = 4;

  absl::Status CheckRunning() const;
  absl::Status WriteSnapshot(Session& session, const std::atomic<bool>& stopping)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(session.upkeep_mutex());
  // Puts a change of definition on disk for a session that has no log. It does not block.
  void SaveDefinition(const SessionPtr& session, const LogWriter::Waiter& done);
  absl::Status WriteDefinition(Session& session);
  void SnapshotInBackground(const SessionPtr& session, std::chrono::milliseconds retry_delay);
  void Reload(const SessionPtr& session, std::chrono::milliseconds retry_delay);
  absl::Status TryToReload(Session& session);
  // Runs `again` later with a longer delay, unless the session has gone by then.
  void Retry(WorkerPool& pool, const SessionPtr& session, std::chrono::milliseconds delay,
             void (Keeper::*again)(const SessionPtr&, std::chrono::milliseconds));
  void Log(const Session& session, LogEvent::Level level, absl::string_view event,
           absl::string_view what_happened) const;
  void LogProblem(const Session& session, absl::string_view ending = "") const;

  JobContext& context_;
  std::atomic<bool> skips_last_saves_ = false;
  std::atomic<bool> stopping_ = false;
  // Two pools, so that long snapshots cannot keep a session out of service.
  WorkerPool snapshots_{kThreads};
  WorkerPool reloads_{kThreads};
  Saver saver_;
};

}  // namespace hashery

#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/internal/mutex.h"
#include "engine/session/keeper.h"
#include "engine/storage/data_directory.h"

namespace hashery {

// The sessions by name. A change goes to disk first and shows here only then. Any thread may look.
// The calls that make changes block, one at a time, and so must not come from a turn on the device.
class Catalog {
 public:
  using SessionPtr = std::shared_ptr<Session>;
  // Asked once the session's earlier requests have run. An error calls the change off.
  using LastCheck = absl::FunctionRef<absl::Status()>;

  // A session has got a name, or lost it for good.
  struct Naming {
    std::weak_ptr<Session> session;
    uint64_t id = 0;
    bool is_replicated = false;
    std::string name;  // Empty if it is gone.
    uint64_t serial = 0;
  };
  // Gets what one change did, and the revision that it led to. It must not call the catalog.
  using Watcher = std::function<void(const std::vector<Naming>&, uint64_t revision)>;

  Catalog(JobContext& context, DataDirectory& directory, Keeper& keeper)
      : context_(context), directory_(directory), keeper_(keeper) {}

  // Loads every session. Until it has, and from Close on, the calls below fail with UNAVAILABLE.
  absl::Status Recover(const std::function<bool()>& should_stop);
  // After the keeper has stopped.
  absl::Status Close();

  absl::Status CheckServing() const;
  // Also gives a session that is out of service.
  absl::StatusOr<SessionPtr> Find(const std::string& name) const;
  // Lets FindHeld give the session for as long as the result lives.
  std::shared_ptr<const void> Hold(const SessionPtr& session);
  // Null unless a session of this id is held, and has or was replaced under this name.
  SessionPtr FindHeld(const std::string& name, uint64_t id) const;
  absl::StatusOr<std::vector<SessionInfo>> List() const;
  std::vector<SessionPtr> All() const;
  int64_t size() const;
  // Also before Recover, of the data directory.
  bool HasSessions();

  absl::StatusOr<SessionInfo> Create(const CreateRequest& request);
  absl::StatusOr<std::unique_ptr<Upload>> BeginRestore(const std::string& name, bool replace);
  // `saved` is a session whose writes the caller has just saved, or null.
  absl::StatusOr<SessionInfo> Rename(const RenameRequest& request, const SessionPtr& saved,
                                     LastCheck last_check);
  absl::Status Delete(const std::string& name, const Expectation& expect, LastCheck last_check);

  // Tells the watcher of every session at once, and then of each change while the result lives.
  std::shared_ptr<const void> Watch(Watcher watcher);
  // Calls `then` once the standby has every change so far that concerned a replicated session.
  void WhenReplicated(LogWriter::Waiter then);

  // The rest is for a follower. It waits for a change that began while this was the primary.
  std::vector<SessionPtr> AllOnceSettled();
  // Names a session as the primary did, in place of any other. `session` may be a new one.
  absl::Status Mirror(const SessionPtr& session, const std::string& name, uint64_t serial);
  absl::Status Remove(const SessionPtr& session);
  // Gets every session ready for writes. `is_confirmed` says that what they hold needs no standby.
  absl::Status TakeOver(bool is_confirmed);

 private:
  class NewSession;

  absl::StatusOr<SessionInfo> OpenExisting(Session& session, const CreateRequest& request);
  // Prods a session that has a time to live until it goes, so that keys expire without traffic too.
  void WatchExpiry(const SessionPtr& session);
  absl::Status CheckCanAdd(const std::string& name, bool replace) const;
  absl::Status CheckNameIsFree(const std::string& name, bool replace) const;
  // Gives a session that has been loaded its name, and starts serving it.
  absl::StatusOr<SessionInfo> Add(NewSession& added) ABSL_EXCLUSIVE_LOCKS_REQUIRED(changing_);
  absl::Status LoadAll(const std::function<bool()>& should_stop)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(changing_);
  absl::StatusOr<SessionInfo> Name(const SessionPtr& session, const std::string& name,
                                   std::optional<uint64_t> serial = std::nullopt)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(changing_);
  absl::Status Unname(const SessionPtr& session) ABSL_EXCLUSIVE_LOCKS_REQUIRED(changing_);
  void Announce(const std::vector<SessionPtr>& changed) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AwaitStandby();
  absl::StatusOr<SessionPtr> FindAfterItsQueue(const std::string& name, const Expectation& expect,
                                               LastCheck last_check)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(changing_);

  JobContext& context_;
  DataDirectory& directory_;
  Keeper& keeper_;
  WorkerPool expiry_timer_{1};
  Mutex changing_;  // Held through each change, and taken before mutex_.

  mutable Mutex mutex_;
  std::map<std::string, SessionPtr> sessions_ ABSL_GUARDED_BY(mutex_);
  std::multimap<uint64_t, SessionPtr> held_ ABSL_GUARDED_BY(mutex_);
  std::list<Watcher> watchers_ ABSL_GUARDED_BY(mutex_);
  // The directory's last serial as of the last change, and of the last to a replicated session.
  uint64_t revision_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t replicated_revision_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status serving_ ABSL_GUARDED_BY(mutex_) =
      absl::UnavailableError("the server is recovering its sessions; try again soon");
};

}  // namespace hashery

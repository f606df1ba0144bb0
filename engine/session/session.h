#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/container/inlined_vector.h"
#include "engine/batching/action_job.h"
#include "engine/batching/job_context.h"
#include "engine/core/internal/mutex.h"
#include "engine/core/internal/session_spec.h"
#include "engine/session/journal.h"
#include "engine/session/kept_results.h"
#include "engine/session/loan.h"
#include "engine/session/requests.h"
#include "engine/storage/session_files.h"

namespace hashery {

absl::Status SessionNotFound(absl::string_view name);

inline constexpr absl::string_view kNotOnADisk =
    "the data directory is in memory (tmpfs), not on a disk, so a reboot or a power cut loses it "
    "whatever the durability";

// A table as it comes from disk, with what is needed to go on writing there.
struct LoadedSession {
  std::unique_ptr<Table> table;
  Journal journal;
  std::optional<AppendableFile> log;
};

// A named table, with its queue and its files. Requests share its ownership, so those under way
// when it is replaced finish on it. In its turn on the device, a write does this:
//
//   Table* table = session.Open(name);
//   Recorder recorder = session.BeginWrite(bounds);    // Sets disk space and memory aside.
//   table->Erase(keys);
//   recorder.Erased();
//   device.Wait();
//   session.Commit(recorder);                          // Hands the change to the log.
//   session.WhenVisible(Access::kWrite, answer);
//
// verbs/runner.h does so for every verb. The table is ahead of the disk until the log catches up,
// so every answer, to a read or a refusal too, waits for the log as far as the durability asks. If
// the log fails instead, the session is fenced: nobody is answered from this table again, and
// another is loaded from disk. A replicated session's answers then wait for the standby too.
class Session : public std::enable_shared_from_this<Session> {
 public:
  enum class Access : uint8_t { kRead, kWrite, kRedefine };

  // What a session needs done in the background. None may block.
  struct Needs {
    std::function<void(std::shared_ptr<Session>)> snapshot;
    std::function<void(std::shared_ptr<Session>)> reload;
    // For the durability snapshot, at the first write since AllowSnapshot.
    std::function<void(std::shared_ptr<Session>)> save;
    // For a session without a log, whose definition has changed.
    std::function<void(std::shared_ptr<Session>, LogWriter::Waiter)> save_definition;
  };

  // The session is out of service until Install, and reports `disk_bytes` meanwhile. `spec` is
  // missing if the definition could not be read.
  Session(JobContext& context, Needs needs, std::string name, std::optional<SessionSpec> spec,
          std::shared_ptr<SessionFiles> files, int64_t disk_bytes,
          std::shared_ptr<MemoryQuotas::Account> account);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // Any thread may call these.

  SessionKind kind() const { return kind_; }
  // The options that never change. For the columns and the index, see definition().
  const TableSpec& spec() const { return fixed_options_; }
  bool is_replicated() const { return spec().durability == Durability::kReplicated; }
  uint64_t id() const { return files_->id(); }
  const std::shared_ptr<SessionFiles>& files() const { return files_; }
  const std::shared_ptr<MemoryQuotas::Account>& account() const { return account_; }
  const std::shared_ptr<Batcher::Queue>& queue() const { return queue_; }
  void Submit(std::unique_ptr<Job> job, const Caller& caller = {}) {
    context_.batcher.Submit(queue_, std::move(job), caller);
  }
  // Waits until the jobs that are in the session's queue have run.
  absl::Status AwaitQueue() {
    return CallOnDevice(context_.batcher, [] { return absl::OkStatus(); }, queue_);
  }
  // Runs `work` between two of the session's batches, ahead of its queue, and waits for it. It may
  // take either lane, since a busy session would leave the main one no gap.
  absl::Status CallBetweenBatches(absl::FunctionRef<absl::Status()> work) {
    return CallOnDevice(context_.batcher, work, queue_->NewSibling(), JobCost());
  }
  // The same, and then waits until Describe shows what `work` did.
  absl::Status CallAndPublish(absl::FunctionRef<absl::Status()> work);

  // As of the last request that was answered.
  std::shared_ptr<const SessionSpec> definition() const;
  SessionInfo Describe() const;
  SessionHealth Health() const;
  Receipt receipt() const;
  // The disk space that a snapshot needs, and the space that it then frees.
  std::pair<int64_t, int64_t> SnapshotBytes() const;
  std::string name() const;
  void Rename(const std::string& name);
  void Count(const Counters& more);

  // Why the session is out of service, or OK.
  absl::Status problem() const;
  void SetProblem(const absl::Status& problem);
  // Takes the session out of service until it has been loaded from disk again.
  void Fence(const absl::Status& cause);
  // Why a session that serves cannot be saved, or OK. Returns whether that is news.
  bool SetSaveProblem(const absl::Status& problem);

  // Gives ABORTED for another session than the expected one, and DATA_LOSS for a receipt whose
  // version is gone, or UNAVAILABLE if it may be yet to come from the primary. One that could never
  // be loaded has no history to check receipts against.
  absl::Status Check(const Expectation& expect) const;
  // Whether this version led to the session's contents. Empty if it has never been loaded.
  std::optional<bool> Has(const SessionVersion& version) const;
  // On a follower: the primary's writes have this epoch, and numbers above this one.
  void ExpectVersions(const SessionVersion& start);
  // Whether the session follows a primary whose present writes have versions like this one.
  bool Expects(const SessionVersion& version) const;
  // How often the session has been loaded. A load can take back writes, and so outdates a Check.
  int64_t loads() const { return loads_; }

  // Whether a request with this id has been applied, or is too old for the session to tell.
  bool MayHaveApplied(const RequestId& id) const;
  // Drops the results that it keeps for these clients, which are sorted.
  void ReleaseResults(std::span<const uint64_t> clients);

  // Whether the session has been deleted or replaced, and its files are gone.
  bool is_retired() const { return is_retired_; }
  void Retire() { is_retired_ = true; }

  // Held through a snapshot or a reload, and while a backup opens the files.
  Mutex& upkeep_mutex() ABSL_LOCK_RETURNED(upkeep_mutex_) { return upkeep_mutex_; }
  // Lets Commit ask for a snapshot again.
  void AllowSnapshot() { wants_snapshot_ = false; }

  // The rest is for the session's own turns on the device.

  void Install(LoadedSession loaded);
  // Frees the table, and gives up the log, which the caller closes.
  std::shared_ptr<LogWriter> Unload();
  // Goes on in a new log, and gives up the old one, which the caller closes.
  std::shared_ptr<LogWriter> SwitchLog(AppendableFile next);
  Journal& journal() { return journal_; }
  // The table's definition, which is ahead of definition() until the log has the change.
  const std::shared_ptr<const SessionSpec>& live_definition() const { return live_definition_; }
  // Called after the table's definition has changed.
  void Redefine();
  // Gives the table these columns, as a write of its own.
  absl::Status SetColumns(const std::vector<ColumnSpec>& columns);

  // Starts a request: erases what has expired, and gives the table. It fails if the session is out
  // of service or deleted, or no longer has the name, when one is given, that the request asked
  // for.
  absl::StatusOr<Table*> Open(absl::string_view name = {});

  // The memory of a frozen table that Open has given, for other processes to map.
  absl::StatusOr<std::shared_ptr<const Loan>> Lend();

  // What the request with this id was told, or null if it is new.
  absl::StatusOr<KeptResult> FindRepeat(const RequestId& id, const WriteShape& write) const;
  // Sets aside the disk space and the memory to record a write.
  absl::StatusOr<Recorder> BeginWrite(const WriteBounds& bounds);
  // Raises the version, once for each of the requests that made the change.
  void Commit(const Recorder& recorder, int64_t requests = 1);
  // The same for a change of the primary's, which has been applied to the table.
  void CommitCopy(Record change, std::span<const Effect> effects);
  // For a follower's session that is to take writes of its own.
  absl::Status BeginEpoch();
  void AskForSnapshotIfDue();

  // Once the table as it is now may be seen, makes Describe show it and calls `then`, here or on
  // another thread. It gets an error if that can never be. `load` is what `then` holds.
  void WhenVisible(Access access, LogWriter::Waiter then, Standby::Load load = {});
  // Calls `then` once the log, if there is one, has every change as far as the durability asks.
  void WhenLogged(LogWriter::Waiter then);

 private:
  struct State {
    int64_t order = 0;
    SessionVersion version;
    std::shared_ptr<const SessionSpec> definition;
    TableStats stats;
    // Of each column. The definition's own are out of date, since an update does not replace it.
    absl::InlinedVector<int64_t, 4> steps;
    int64_t disk_bytes = 0;
    int64_t live_bytes = 0;
    int64_t writes_since_snapshot = 0;
    std::chrono::steady_clock::time_point snapshot_time = std::chrono::steady_clock::now();
    std::weak_ptr<const LogWriter> log;
    bool is_copy = false;
    ChangeHistory::SharedBytes source_version;
  };

  absl::Status Expire();
  // For when the table has let go of the memory that it lent.
  void LeaveLoanToReaders();
  absl::StatusOr<Recorder> BeginRecording(const WriteBounds& bounds);
  // If the files are more than this much over twice the live data.
  void AskForSnapshot(int64_t slack_bytes);
  std::shared_ptr<LogWriter> NewLog(AppendableFile file);
  void CountWrite();
  void Append(Record change);
  absl::Status CheckMissing(const Receipt& seen) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  LogWriter::Stage StageOfAnswers() const;
  Receipt PublishedReceipt() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Null while the session is not loaded.
  std::shared_ptr<RequestWindow> window() const;
  State NextState();
  void Publish(const State& state);

  JobContext& context_;
  const Needs needs_;
  const SessionKind kind_;
  const TableSpec fixed_options_;
  const std::shared_ptr<SessionFiles> files_;
  const std::shared_ptr<MemoryQuotas::Account> account_;
  const std::shared_ptr<Batcher::Queue> queue_ = std::make_shared<Batcher::Queue>();
  SharedCounters counters_;
  Mutex upkeep_mutex_;
  std::atomic<bool> is_retired_ = false;
  std::atomic<bool> wants_snapshot_ = false;
  std::atomic<int64_t> loads_ = 0;

  std::unique_ptr<Table> table_;
  std::shared_ptr<const SessionSpec> live_definition_;
  Journal journal_;
  std::weak_ptr<Loan> loan_;
  int64_t states_made_ = 0;

  mutable Mutex mutex_;
  std::string name_ ABSL_GUARDED_BY(mutex_);
  absl::Status problem_ ABSL_GUARDED_BY(mutex_);
  absl::Status save_problem_ ABSL_GUARDED_BY(mutex_);
  State published_ ABSL_GUARDED_BY(mutex_);
  // For the threads that cannot look at the journal: the versions other than those of epoch_.
  History loaded_history_ ABSL_GUARDED_BY(mutex_);
  uint64_t epoch_ ABSL_GUARDED_BY(mutex_) = 0;
  SessionVersion expected_ ABSL_GUARDED_BY(mutex_);  // From ExpectVersions.
  std::weak_ptr<RequestWindow> window_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hashery

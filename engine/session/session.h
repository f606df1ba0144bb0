#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "engine/batching/device_call.h"
#include "engine/batching/job_context.h"
#include "engine/batching/requests.h"
#include "engine/core/internal/mutex.h"
#include "engine/core/internal/session_spec.h"
#include "engine/session/journal.h"
#include "engine/session/kept_results.h"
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

// A named table, its queue and its files. Requests share its ownership, so those under way when it
// is replaced finish on it.
//
// A write goes: Open, FindRepeat, BeginWrite, change the table, wait for the device, Commit,
// Answer. The table is ahead of the disk from then until the log catches up, so every answer, to a
// read or a refusal too, waits for the log as far as the durability asks. If the log fails instead,
// the session is fenced: nobody is answered from this table again, and another is loaded from disk.
class Session : public std::enable_shared_from_this<Session> {
 public:
  enum class Access : uint8_t { kRead, kWrite };

  // What a session needs done in the background. None may block.
  struct Needs {
    std::function<void(std::shared_ptr<Session>)> snapshot;
    std::function<void(std::shared_ptr<Session>)> reload;
    // For the durability snapshot, at the first write since AllowSnapshot.
    std::function<void(std::shared_ptr<Session>)> save;
  };

  // Until Install it is out of service, and reports `disk_bytes`. The spec is missing if it could
  // not be read.
  Session(JobContext& context, Needs needs, std::string name, std::optional<SessionSpec> spec,
          std::shared_ptr<SessionFiles> files, int64_t disk_bytes,
          std::shared_ptr<MemoryQuotas::Account> account);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // Any thread may call these.

  SessionKind kind() const { return kind_; }
  // As loaded. All but the index stays as it is.
  const SessionSpec& definition() const { return spec_; }
  const TableSpec& spec() const { return spec_.table; }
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
  SessionInfo Describe() const;
  SessionHealth Health() const;
  Receipt receipt() const;
  // The disk space that a snapshot needs, and the space that it then frees.
  std::pair<int64_t, int64_t> SnapshotBytes() const;
  std::string name() const;
  void Rename(const std::string& name);
  void Count(const Counters& more);

  // Why it is out of service, or OK.
  absl::Status problem() const;
  void SetProblem(const absl::Status& problem);
  // Takes it out of service until it has been loaded from disk again.
  void Fence(const absl::Status& cause);
  // Why a session that serves cannot be saved, or OK. Returns whether that is news.
  bool SetSaveProblem(const absl::Status& problem);

  // Gives ABORTED for another session than the expected one, and DATA_LOSS for a receipt whose
  // version is gone. One that could never be loaded has no history to check receipts against.
  absl::Status Check(const Expectation& expect) const;
  // How often it has been loaded. A load can take back writes, and so outdates a Check.
  int64_t loads() const { return loads_; }

  // Calls `done`, having filled in the caller's receipt if the result is a success.
  template <typename Result>
  Callback<Result> WithReceipt(const Caller& caller, Callback<Result> done) {
    if (caller.receipt == nullptr) return done;
    return [self = shared_from_this(), receipt = caller.receipt,
            done = std::move(done)](absl::StatusOr<Result> result) {
      if (result.ok()) *receipt = self->receipt();
      done(std::move(result));
    };
  }

  // Drops the results that it keeps for these clients, which are sorted.
  void ReleaseResults(std::span<const uint64_t> clients);

  // Whether it has been deleted or replaced, and its files are gone.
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

  // Starts a request: erases what has expired, and gives the table. It fails if the session is out
  // of service or deleted, or no longer has the name, when one is given, that the request asked
  // for.
  absl::StatusOr<Table*> Open(const std::optional<std::string>& name);

  // What the request with this id was told, or null if it is new.
  absl::StatusOr<KeptResult> FindRepeat(const RequestId& id, const WriteShape& write) const;
  // Sets aside the disk space and the memory to record a write.
  absl::StatusOr<Recorder> BeginWrite(const WriteBounds& bounds);
  // Raises the version, once for each of the requests that made the change.
  void Commit(const Recorder& recorder, int64_t requests = 1);
  void AskForSnapshotIfDue();

  // Once the table as it is now may be seen, makes Describe show it and calls `then`, here or on
  // another thread. It gets an error if that can never be.
  void WhenVisible(Access access, LogWriter::Waiter then);

  template <typename Result>
  void Answer(Access access, Callback<Result> done, absl::StatusOr<Result> result) {
    WhenVisible(access, [done = std::move(done),
                         result = std::move(result)](const absl::Status& status) mutable {
      done(status.ok() ? std::move(result) : status);
    });
  }

 private:
  struct State {
    int64_t order = 0;
    SessionVersion version;
    TableStats stats;
    int64_t disk_bytes = 0;
    int64_t live_bytes = 0;
    int64_t writes_since_snapshot = 0;
    std::chrono::steady_clock::time_point snapshot_time = std::chrono::steady_clock::now();
    std::weak_ptr<const LogWriter> log;
  };

  absl::Status Expire();
  // If the files are more than this much over twice the live data.
  void AskForSnapshot(int64_t slack_bytes);
  std::shared_ptr<LogWriter> NewLog(AppendableFile file);
  void Append(Record change);
  // Called with mutex_ held.
  Receipt PublishedReceipt() const;
  State NextState();
  void Publish(const State& state);

  JobContext& context_;
  const Needs needs_;
  const SessionKind kind_;
  const SessionSpec spec_;
  const std::shared_ptr<SessionFiles> files_;
  const std::shared_ptr<MemoryQuotas::Account> account_;
  const std::shared_ptr<Batcher::Queue> queue_ = std::make_shared<Batcher::Queue>();
  SharedCounters counters_;
  Mutex upkeep_mutex_;
  std::atomic<bool> is_retired_ = false;
  std::atomic<bool> wants_snapshot_ = false;
  std::atomic<int64_t> loads_ = 0;

  std::unique_ptr<Table> table_;
  Journal journal_;
  int64_t states_made_ = 0;

  mutable std::mutex mutex_;
  // All guarded by mutex_.
  std::string name_;
  absl::Status problem_;
  absl::Status save_problem_;
  State published_;
  // Of the last load, for the threads that cannot look at the journal.
  History loaded_history_;
  uint64_t epoch_ = 0;
  std::weak_ptr<RequestWindow> window_;
};

}  // namespace hashery

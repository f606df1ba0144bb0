#pragma once

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "engine/batching/job_context.h"
#include "engine/batching/requests.h"
#include "engine/storage/backup.h"
#include "engine/storage/data_directory.h"

namespace hashery {

class Catalog;
class Keeper;
class Session;

// The named sessions of one device and one data directory, and the only way to them. Any thread may
// call. A request is checked on the caller's thread, waits in its session's queue for a turn on
// the device, and is answered when its session's log allows.
class Runtime {
 public:
  Runtime(Device& device, DataDirectory& directory, const RuntimeOptions& options = {});
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  // Loads the directory's sessions. Every call before it returns fails with UNAVAILABLE. A session
  // that cannot be loaded is only out of service, so it fails only if `should_stop` says so.
  absl::Status Recover(const std::function<bool()>& should_stop = [] { return false; });
  // Saves each session whose durability is snapshot, while requests go on. Stop reports a failure.
  void SaveAll();
  // Finishes the queued requests, refuses later ones, and puts on disk all that each session's
  // durability keeps. The destructor calls it if nobody has.
  absl::Status Stop();

  void Submit(const CreateRequest& request, const Callback<SessionInfo>& done);
  void Submit(const ClearRequest& request, const Callback<SessionInfo>& done);
  // A session whose durability is snapshot is saved first.
  void Submit(const RenameRequest& request, const Callback<SessionInfo>& done);
  void Delete(const std::string& name, const Callback<std::monostate>& done,
              const Caller& caller = {});

  // Drops the results that any session keeps for these values of RequestId::client.
  absl::Status ReleaseResults(std::vector<uint64_t> clients);
  // The result must not outlive the runtime.
  absl::StatusOr<HeldSession> Hold(const std::string& name);

  // These three answer at once, from what the last answered request left.
  absl::StatusOr<SessionInfo> Describe(const std::string& name,
                                       const Expectation& expect = {}) const;
  absl::StatusOr<std::vector<SessionInfo>> List() const;
  absl::StatusOr<ServerInfo> Info() const;
  // These two also while the sessions are being recovered.
  ServerInfo Totals() const;
  std::vector<SessionHealth> Health() const;

  void SetMemoryQuotas(const std::vector<MemoryQuota>& quotas) { context_.quotas.Set(quotas); }

  // These three block, as does what they return, which must not outlive the runtime.
  absl::StatusOr<SessionInfo> Snapshot(const std::string& name, const Expectation& expect = {});
  absl::StatusOr<Backup> BeginBackup(const std::string& name, const Expectation& expect = {});
  absl::StatusOr<std::unique_ptr<Upload>> BeginRestore(const std::string& name, bool replace);

  void Submit(const TableRequest& request, const Callback<TableResult>& done);
  void FindMany(const std::vector<TableRequest>& finds,
                const Callback<std::vector<TableResult>>& done);
  void Submit(const ReadRowsRequest& request, const Callback<RowBatchView>& done);
  void Submit(const ImportRowsRequest& request, const Callback<std::monostate>& done);
  void Submit(const UpkeepRequest& request, const Callback<TableStats>& done);
  // A scan must not outlive the runtime.
  absl::StatusOr<std::unique_ptr<Pages<RowBatchView>>> Scan(const ScanRequest& request);

  void Submit(const InsertPointsRequest& request, const Callback<InsertedPoints>& done);
  void Submit(const FindVoxelsRequest& request, const Callback<VoxelBatchView>& done);
  void Submit(const EraseVoxelsRequest& request, const Callback<EraseVoxelsResult>& done);
  absl::StatusOr<std::unique_ptr<Pages<VoxelBatchView>>> Scan(const ScanVoxelsRequest& request);

  void Submit(const VoxelizeRequest& request, const Callback<VoxelizeResult>& done);

  // For its memory, and for copies on their own lane.
  Device& device() const { return context_.device; }
  const RuntimeOptions& options() const { return context_.options; }

 private:
  // A write never reaches a session that has been replaced, since nobody would read it again.
  enum class Reach : uint8_t { kNamed, kNamedOrHeld };

  absl::StatusOr<std::shared_ptr<Session>> Find(const std::string& name, const Expectation& expect,
                                                Reach reach) const;
  // Fails unless the session serves, is the expected one, and is of the kind, if one is given.
  absl::StatusOr<std::shared_ptr<Session>> FindServing(
      const std::string& name, const Expectation& expect, Reach reach = Reach::kNamed,
      std::optional<SessionKind> kind = std::nullopt) const;
  // A job that has passed its checks, and is ready for its session's queue.
  struct Prepared;
  template <typename Request, typename Result, typename MakeJob>
  absl::StatusOr<Prepared> Prepare(const Request& request, std::optional<SessionKind> kind,
                                   Reach reach, const Callback<Result>& done,
                                   const MakeJob& make_job);
  // Queues the job that make_job(session, answer) returns, or passes the failure to `done`.
  template <typename Request, typename Result, typename MakeJob>
  void SubmitTo(const Request& request, std::optional<SessionKind> kind, Reach reach,
                const Callback<Result>& done, const MakeJob& make_job);
  template <typename Request, typename Result>
  void SubmitToGrid(const Request& request, Reach reach, const Callback<Result>& done);
  // Answers with what change(last_check) returns, from the thread that changes the catalog.
  template <typename Result, typename Change>
  void ChangeCatalog(const Caller& caller, const Callback<Result>& done, const Change& change);

  JobContext context_;
  const std::shared_ptr<Batcher::Queue> voxelize_queue_ = std::make_shared<Batcher::Queue>();
  const std::unique_ptr<Keeper> keeper_;
  const std::unique_ptr<Catalog> catalog_;
  WorkerPool catalog_thread_{1};
};

}  // namespace hashery

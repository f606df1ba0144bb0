#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "engine/session/requests.h"
#include "engine/storage/backup.h"
#include "engine/storage/data_directory.h"
#include "engine/verbs/runner.h"
#include "engine/verbs/scan.h"
#include "engine/verbs/voxelize.h"

namespace hashery {

class Catalog;
class Keeper;

// Calls `done` once so many requests have finished, with the first failure if there is one.
class Countdown {
 public:
  Countdown(size_t requests, LogWriter::Waiter done) : left_(requests), done_(std::move(done)) {}

  void Finish(const absl::Status& status);
  // For a call that queues none of its requests.
  void EndWith(const absl::Status& status) const { done_(status); }
  absl::Status status() const;

 private:
  mutable Mutex mutex_;
  size_t left_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  const LogWriter::Waiter done_;
};

// The named sessions of one device and one data directory, and the only way to them. Any thread may
// call.
//
//   Runtime runtime(device, directory);
//   runtime.Recover();
//   runtime.Submit(CreateRequest{"ids", SessionSpec::Of(table_spec)}, on_created);
//   ...
//   runtime.Submit({"ids"}, verbs::Find{keys}, [](absl::StatusOr<verbs::TableResult> found) {...});
//
// A request is checked on the caller's thread, waits in its session's queue for a turn on the
// device, and is answered when the session's log allows.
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

  template <typename Verb>
  void Submit(verbs::Envelope envelope, Verb verb, Callback<typename Verb::Result> done) {
    Request request{std::move(envelope), std::make_unique<verbs::JobOf<Verb>>(
                                             context_, std::move(verb), std::move(done))};
    verbs::ReplySize reply;
    const absl::Status status = Prepare(request, reply, !verbs::AppliesTogether<Verb>);
    if (!status.ok()) return request.job->Refuse(status);
    verbs::AppliesTogether<Verb> ? QueueAsGroup({&request, 1}) : request.Queue();
  }

  // The requests of one call, such as finds in several tables. All are checked before any is
  // queued, and they are answered together, with the first failure if there is one. An error names
  // its request as an entry of `field`. They share launches if the verb has ApplyTogether.
  template <typename Verb>
  void SubmitAll(absl::string_view field, std::vector<std::pair<verbs::Envelope, Verb>> all,
                 Callback<std::vector<typename Verb::Result>> done) {
    using Result = typename Verb::Result;
    const auto results = std::make_shared<std::vector<Result>>(all.size());
    const auto countdown = std::make_shared<Countdown>(
        all.size(), [results, done = std::move(done)](const absl::Status& status) {
          status.ok() ? done(std::move(*results)) : done(status);
        });
    std::vector<Request> requests;
    for (auto& [envelope, verb] : all) {
      const auto finish = [results, countdown, i = requests.size()](absl::StatusOr<Result> result) {
        const absl::Status status = result.status();
        if (status.ok()) (*results)[i] = *std::move(result);
        countdown->Finish(status);
      };
      requests.push_back({std::move(envelope),
                          std::make_unique<verbs::JobOf<Verb>>(context_, std::move(verb), finish)});
    }
    absl::Status status = PrepareAll(field, requests, verbs::AppliesTogether<Verb>);
    if constexpr (requires { Verb::kNeedsDistinctTables; }) {
      if (status.ok()) status = CheckDistinct(field, requests);
    }
    if (!status.ok() || requests.empty()) return countdown->EndWith(status);
    verbs::AppliesTogether<Verb> ? QueueAsGroup(requests) : QueueEach(requests, *countdown);
  }

  // `page_rows` is the most that a page holds, or 0 for the default.
  template <typename Verb>
  absl::StatusOr<std::unique_ptr<verbs::Pages<Verb>>> Scan(const verbs::Envelope& envelope,
                                                           Verb verb, int64_t page_rows = 0) {
    int64_t loads = 0;
    HASHERY_ASSIGN_OR_RETURN(SessionPtr session, FindFor(envelope, Verb::kTraits, loads));
    return verbs::Pages<Verb>::Start(context_, std::move(session), std::move(verb), page_rows);
  }

  void Submit(const VoxelizeRequest& request, const Callback<VoxelizeResult>& done);

  // For engine/replication, which works on the sessions themselves.
  JobContext& context() { return context_; }
  Catalog& catalog() const { return *catalog_; }
  Keeper& keeper() const { return *keeper_; }
  DataDirectory& directory() const { return directory_; }

  // For its memory, and for copies on their own lane.
  Device& device() const { return context_.device; }
  const RuntimeOptions& options() const { return context_.options; }

 private:
  using SessionPtr = std::shared_ptr<Session>;
  // A write never reaches a session that has been replaced, since nobody would read it again.
  enum class Reach : uint8_t { kNamed, kNamedOrHeld };

  struct Request {
    void Queue() { session->Submit(std::move(job), envelope.caller); }

    verbs::Envelope envelope;
    std::unique_ptr<verbs::VerbJob> job;
    SessionPtr session;  // From Prepare.
  };

  absl::StatusOr<SessionPtr> Find(const std::string& name, const Expectation& expect,
                                  Reach reach) const;
  // Fails unless the session serves, and is the expected one.
  absl::StatusOr<SessionPtr> FindServing(const std::string& name, const Expectation& expect) const;
  // Also checks the session's kind and shard. `loads` gets Session::loads from before the checks.
  absl::StatusOr<SessionPtr> FindFor(const verbs::Envelope& envelope, const verbs::Traits& traits,
                                     int64_t& loads) const;
  // Makes a request ready for its session's queue.
  absl::Status Prepare(Request& request, verbs::ReplySize& reply, bool has_reply_buffer);
  absl::Status PrepareAll(absl::string_view field, std::span<Request> requests, bool is_group);
  static absl::Status CheckDistinct(absl::string_view field, std::span<const Request> requests);
  static void QueueEach(std::span<Request> requests, const Countdown& countdown);
  void QueueAsGroup(std::span<Request> requests);
  // Answers with what change(last_check) returns, from the thread that changes the catalog. If
  // one of the `names` is a replicated session's, before or after, the answer waits for the
  // standby. So does NOT_FOUND, since the name may have been one's.
  template <typename Result, typename Change>
  void ChangeCatalog(const std::vector<std::string>& names, const Caller& caller,
                     const Callback<Result>& done, const Change& change);
  bool NamesReplicated(const std::vector<std::string>& names) const;

  DataDirectory& directory_;
  JobContext context_;
  const std::shared_ptr<Batcher::Queue> voxelize_queue_ = std::make_shared<Batcher::Queue>();
  const std::unique_ptr<Keeper> keeper_;
  const std::unique_ptr<Catalog> catalog_;
  WorkerPool catalog_thread_{1};
};

}  // namespace hashery

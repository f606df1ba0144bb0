#include "engine/runtime/runtime.h"

#include <algorithm>
#include <future>
#include <set>

#include "engine/core/internal/names.h"
#include "engine/core/internal/version.h"
#include "engine/session/catalog.h"
#include "engine/verbs/group.h"

namespace hashery {
namespace {

using SessionPtr = std::shared_ptr<Session>;

// A shard that answered for another's keys would give false misses.
absl::Status CheckShard(const Session& session, const Shard& meant) {
  HASHERY_RETURN_IF_ERROR(meant.Validate());
  const Shard& held = session.spec().shard;
  if (held.HasPlaceOf(meant)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      Quoted(session.name()), " on this server is ", held.ToString(), ", but the request is for ",
      meant.ToString(), "; connect to the servers that it was created on, in the same order"));
}

absl::Status CheckServing(const Session& session, const Expectation& expect) {
  HASHERY_RETURN_IF_ERROR(session.problem());
  return session.Check(expect);
}

// Work on a session's files fails in any number of ways once they have gone.
absl::Status UnlessRetired(const Session& session, const absl::Status& failure) {
  if (!session.files()->is_removed() && !session.is_retired()) return failure;
  return absl::NotFoundError(absl::StrCat("the session ", Quoted(session.name()),
                                          " was deleted or replaced during the call"));
}

// `counter` outlives the caller's job.
template <typename Counter>
absl::Status CountIfDropped(absl::Status still_waiting, Counter& counter) {
  if (!still_waiting.ok()) counter.Count({.dropped = 1});
  return still_waiting;
}

Caller CountingDrops(Caller caller, JobContext& context) {
  if (!caller.check_still_waiting) return caller;
  caller.check_still_waiting = [check = std::move(caller.check_still_waiting),
                                &context](Caller::Wait wait) {
    return CountIfDropped(check(wait), context);
  };
  return caller;
}

// The request was checked when the session had been loaded `loads` times.
void CheckAgainWhenDequeued(Session& session, int64_t loads, Caller& caller) {
  const bool has_receipts = !caller.expect.receipts.empty();
  if (!caller.check_still_waiting && !has_receipts) return;
  caller.check_still_waiting = [check = std::move(caller.check_still_waiting), &session, loads,
                                has_receipts](Caller::Wait wait) {
    if (has_receipts && session.loads() != loads) {
      return absl::UnavailableError(
          "the session was reloaded while the call waited; send it again");
    }
    return check ? CountIfDropped(check(wait), session) : absl::OkStatus();
  };
}

}  // namespace

void Countdown::Finish(const absl::Status& status) {
  MutexLock lock(mutex_);
  status_.Update(status);
  if (--left_ > 0) return;
  const absl::Status first_failure = status_;
  lock.Unlock();
  done_(first_failure);
}

absl::Status Countdown::status() const {
  const MutexLock lock(mutex_);
  return status_;
}

Runtime::Runtime(Device& device, DataDirectory& directory, const RuntimeOptions& options)
    : directory_(directory),
      context_(device, directory, options),
      keeper_(std::make_unique<Keeper>(context_)),
      catalog_(std::make_unique<Catalog>(context_, directory, *keeper_)) {}

Runtime::~Runtime() { Stop().IgnoreError(); }

absl::Status Runtime::Recover(const std::function<bool()>& should_stop) {
  return catalog_->Recover(should_stop);
}

void Runtime::SaveAll() {
  for (const SessionPtr& session : catalog_->All()) keeper_->Save(*session).IgnoreError();
}

// Each part waits only for those that stop after it.
absl::Status Runtime::Stop() {
  context_.standby.Close(ShuttingDown());
  catalog_thread_.Stop();
  keeper_->Stop();
  absl::Status status = catalog_->Close();
  context_.batcher.Stop();
  context_.disk.Stop();
  return status;
}

absl::StatusOr<SessionPtr> Runtime::Find(const std::string& name, const Expectation& expect,
                                         Reach reach) const {
  absl::StatusOr<SessionPtr> named = catalog_->Find(name);
  if (absl::IsNotFound(named.status())) {
    HASHERY_RETURN_IF_ERROR(context_.role.CheckIsAbsent(name, expect));
  }
  if (reach == Reach::kNamed || expect.session_id == 0 || !named.ok()) return named;
  const SessionPtr held = catalog_->FindHeld(name, expect.session_id);
  return held ? held : named;
}

absl::StatusOr<SessionPtr> Runtime::FindServing(const std::string& name,
                                                const Expectation& expect) const {
  HASHERY_ASSIGN_OR_RETURN(SessionPtr session, Find(name, expect, Reach::kNamed));
  HASHERY_RETURN_IF_ERROR(CheckServing(*session, expect));
  return session;
}

absl::StatusOr<SessionPtr> Runtime::FindFor(const verbs::Envelope& envelope,
                                            const verbs::Traits& traits, int64_t& loads) const {
  const Expectation& expect = envelope.caller.expect;
  const bool reads = traits.changes == verbs::Changes::kNothing;
  if (!reads) HASHERY_RETURN_IF_ERROR(context_.role.CheckTakesWrites());
  HASHERY_ASSIGN_OR_RETURN(
      SessionPtr session, Find(envelope.name, expect, reads ? Reach::kNamedOrHeld : Reach::kNamed));
  loads = session->loads();
  HASHERY_RETURN_IF_ERROR(CheckServing(*session, expect));
  if (!reads && session->is_replicated()) {
    HASHERY_RETURN_IF_ERROR(context_.role.CheckMayHaveStandby());
  }
  if (traits.kind && session->kind() != *traits.kind) {
    return absl::FailedPreconditionError(absl::StrCat("the session ", Quoted(session->name()),
                                                      " is ", Noun(session->kind()), ", not ",
                                                      Noun(*traits.kind)));
  }
  if (envelope.shard) HASHERY_RETURN_IF_ERROR(CheckShard(*session, *envelope.shard));
  return session;
}

absl::Status Runtime::Prepare(Request& request, verbs::ReplySize& reply, bool has_reply_buffer) {
  Caller& caller = request.envelope.caller;
  int64_t loads = 0;
  HASHERY_ASSIGN_OR_RETURN(request.session,
                           FindFor(request.envelope, request.job->traits(), loads));
  HASHERY_RETURN_IF_ERROR(
      request.job->Prepare(request.session, request.envelope, reply,
                           has_reply_buffer ? caller.reply_buffer : SharedRange()));
  CheckAgainWhenDequeued(*request.session, loads, caller);
  return absl::OkStatus();
}

absl::Status Runtime::PrepareAll(absl::string_view field, std::span<Request> requests,
                                 bool is_group) {
  verbs::ReplySize reply;
  int64_t taken = 0;
  for (size_t i = 0; i < requests.size(); ++i) {
    Caller& caller = requests[i].envelope.caller;
    // A group waits as one, so its caller is asked once. It shares out the reply buffer in its
    // turn.
    if (is_group && i > 0) caller.check_still_waiting = nullptr;
    const bool takes_share = !is_group && caller.is_guest;
    if (takes_share) caller.reply_buffer.bytes = caller.reply_buffer.bytes.subspan(taken);
    if (absl::Status status = Prepare(requests[i], reply, takes_share); !status.ok()) {
      return WithContext(status, absl::StrCat(field, "[", i, "]"));
    }
    taken += requests[i].job->reply_buffer_bytes();
  }
  return absl::OkStatus();
}

absl::Status Runtime::CheckDistinct(absl::string_view field, std::span<const Request> requests) {
  std::set<const Session*> seen;
  for (const Request& request : requests) {
    if (seen.insert(request.session.get()).second) continue;
    return InvalidArgument(
        field, "[", seen.size(), "]: the table ", Quoted(request.envelope.name),
        " comes more than once; join its keys into one request, or make two calls");
  }
  return absl::OkStatus();
}

void Runtime::QueueEach(std::span<Request> requests, const Countdown& countdown) {
  std::set<const Session*> queued_for;
  for (Request& request : requests) {
    Caller& caller = request.envelope.caller;
    caller.has_place_in_queue = !queued_for.insert(request.session.get()).second;
    // The others would not even be queued while this thread ran one.
    if (&request != &requests.back() && !caller.is_guest) caller.lends = Caller::Lends::kNoThread;
    // A full queue refuses at once, and the requests after that must not take a place in it.
    const absl::Status so_far = countdown.status();
    so_far.ok() ? request.Queue() : request.job->Refuse(so_far);
  }
}

void Runtime::QueueAsGroup(std::span<Request> requests) {
  std::vector<std::unique_ptr<Job>> members;
  std::vector<std::shared_ptr<Batcher::Queue>> queues;
  std::vector<std::function<absl::Status(Caller::Wait)>> checks;
  for (Request& request : requests) {
    members.push_back(std::move(request.job));
    const auto& queue = request.session->queue();
    if (std::ranges::find(queues, queue) == queues.end()) queues.push_back(queue);
    if (auto& check = request.envelope.caller.check_still_waiting)
      checks.push_back(std::move(check));
  }
  Caller& caller = requests.front().envelope.caller;
  caller.check_still_waiting = [checks = std::move(checks)](Caller::Wait wait) {
    absl::Status status;
    for (const auto& check : checks) status.Update(check(wait));
    return status;
  };
  context_.batcher.Submit(
      std::move(queues), std::make_unique<verbs::GroupJob>(std::move(members), caller.reply_buffer),
      caller);
}

bool Runtime::NamesReplicated(const std::vector<std::string>& names) const {
  return std::ranges::any_of(names, [this](const std::string& name) {
    const SessionPtr session = catalog_->Find(name).value_or(nullptr);
    return session && session->is_replicated();
  });
}

template <typename Result, typename Change>
void Runtime::ChangeCatalog(const std::vector<std::string>& names, const Caller& caller,
                            const Callback<Result>& done, const Change& change) {
  if (const absl::Status serving = catalog_->CheckServing(); !serving.ok()) return done(serving);
  if (const int64_t most = options().batcher.max_queued_jobs;
      catalog_thread_.backlog() >= static_cast<size_t>(most)) {
    return done(ResourceExhausted("the queue is full: ", most,
                                  " requests to create, rename or delete wait; try again later"));
  }
  const auto run = [this, names, done, change,
                    check = CountingDrops(caller, context_).check_still_waiting,
                    queued_at = std::chrono::steady_clock::now()] {
    const bool was_replicated = NamesReplicated(names);
    const absl::StatusOr<Result> result = change([&] {
      return check ? check(std::chrono::steady_clock::now() - queued_at) : absl::OkStatus();
    });
    // A caller that tries again takes these failures to mean that its change is made.
    const bool shows_names = result.ok() || absl::IsAlreadyExists(result.status());
    const bool waits = absl::IsNotFound(result.status()) ||
                       (shows_names && (was_replicated || NamesReplicated(names)));
    if (!waits) return done(result);
    catalog_->WhenReplicated(
        [done, result](const absl::Status& kept) { kept.ok() ? done(result) : done(kept); });
  };
  if (!catalog_thread_.Post(run)) done(ShuttingDown());
}

void Runtime::Submit(const CreateRequest& request, const Callback<SessionInfo>& done) {
  absl::Status status = ValidateName("session name", request.name);
  status.Update(request.spec.Validate());
  status.Update(request.id.Validate());
  if (!status.ok()) return done(status);
  ChangeCatalog({request.name}, request.caller, done,
                [=, this](Catalog::LastCheck last_check) -> absl::StatusOr<SessionInfo> {
                  HASHERY_RETURN_IF_ERROR(last_check());
                  return catalog_->Create(request);
                });
}

void Runtime::Submit(const RenameRequest& request, const Callback<SessionInfo>& done) {
  if (const absl::Status status = ValidateName("new_name", request.new_name); !status.ok()) {
    return done(status);
  }
  const auto rename = [=, this](const SessionPtr& saved) {
    ChangeCatalog({request.name, request.new_name}, request.caller, done,
                  [=, this](Catalog::LastCheck last_check) {
                    return catalog_->Rename(request, saved, last_check);
                  });
  };
  const SessionPtr session = catalog_->Find(request.name).value_or(nullptr);
  if (session == nullptr || session->spec().durability != Durability::kSnapshot) {
    return rename(nullptr);
  }
  // A long save would hold up every create and delete on the catalog's thread. That thread tries
  // again after a failure, and reports it if the rename is otherwise in order.
  keeper_->SaveThen(session,
                    [=](const absl::Status& status) { rename(status.ok() ? session : nullptr); });
}

void Runtime::Delete(const std::string& name, const Callback<std::monostate>& done,
                     const Caller& caller) {
  ChangeCatalog({name}, caller, done,
                [=, this](Catalog::LastCheck last_check) -> absl::StatusOr<std::monostate> {
                  HASHERY_RETURN_IF_ERROR(catalog_->Delete(name, caller.expect, last_check));
                  return std::monostate{};
                });
}

absl::Status Runtime::ReleaseResults(std::vector<uint64_t> clients) {
  HASHERY_RETURN_IF_ERROR(catalog_->CheckServing());
  // A follower keeps what its primary keeps.
  if (context_.role.is_follower()) return absl::OkStatus();
  std::ranges::sort(clients);
  for (const SessionPtr& session : catalog_->All()) session->ReleaseResults(clients);
  return absl::OkStatus();
}

absl::StatusOr<HeldSession> Runtime::Hold(const std::string& name) {
  HASHERY_ASSIGN_OR_RETURN(const SessionPtr session, FindServing(name, {}));
  return HeldSession{session->Describe(), catalog_->Hold(session)};
}

absl::StatusOr<SessionInfo> Runtime::Describe(const std::string& name,
                                              const Expectation& expect) const {
  HASHERY_ASSIGN_OR_RETURN(const SessionPtr session, Find(name, expect, Reach::kNamedOrHeld));
  // In this order, a reload in between cannot give a receipt that hides a loss.
  SessionInfo info = session->Describe();
  HASHERY_RETURN_IF_ERROR(session->Check(expect));
  return info;
}

absl::StatusOr<std::vector<SessionInfo>> Runtime::List() const { return catalog_->List(); }

absl::StatusOr<ServerInfo> Runtime::Info() const {
  HASHERY_RETURN_IF_ERROR(catalog_->CheckServing());
  return Totals();
}

ServerInfo Runtime::Totals() const {
  return {.version = Version(),
          .device = context_.device.name(),
          .device_description = context_.device.description(),
          .memory_bytes = context_.device.budget().used(),
          .memory_limit_bytes = context_.device.budget().limit(),
          .max_message_bytes = options().max_message_bytes,
          .sessions = catalog_->size(),
          .counters = context_.counters.Read(),
          .usage = {.kept_result_bytes = context_.kept_results.used()},
          .session_memory_limit_bytes = options().session_memory_limit_bytes,
          .id = context_.directory.id(),
          .limits = {.kept_result_bytes = options().kept_result_bytes},
          .host_memory_bytes = context_.device.budget(Placement::kHost).used(),
          .host_memory_limit_bytes = context_.device.budget(Placement::kHost).limit(),
          .uses_mps = context_.device.uses_mps()};
}

std::vector<SessionHealth> Runtime::Health() const {
  std::vector<SessionHealth> all;
  for (const SessionPtr& session : catalog_->All()) all.push_back(session->Health());
  return all;
}

absl::StatusOr<SessionInfo> Runtime::Snapshot(const std::string& name, const Expectation& expect) {
  HASHERY_ASSIGN_OR_RETURN(const SessionPtr session, FindServing(name, expect));
  // By the end it may have another name, and a receipt that does not fit the caller's.
  const Receipt at_start = session->receipt();
  if (const absl::Status status = keeper_->Snapshot(*session); !status.ok()) {
    return UnlessRetired(*session, status);
  }
  SessionInfo saved = session->Describe();
  saved.receipt = at_start.Encode();
  return saved;
}

absl::StatusOr<Backup> Runtime::BeginBackup(const std::string& name, const Expectation& expect) {
  HASHERY_ASSIGN_OR_RETURN(const SessionPtr session, FindServing(name, expect));
  absl::StatusOr<Backup> backup = keeper_->BeginBackup(*session);
  if (!backup.ok()) return UnlessRetired(*session, backup.status());
  return backup;
}

absl::StatusOr<std::unique_ptr<Upload>> Runtime::BeginRestore(const std::string& name,
                                                              bool replace) {
  absl::StatusOr<std::unique_ptr<Upload>> upload = catalog_->BeginRestore(name, replace);
  if (absl::IsAlreadyExists(upload.status()) && NamesReplicated({name})) {
    const auto kept = std::make_shared<std::promise<absl::Status>>();
    catalog_->WhenReplicated([kept](const absl::Status& status) { kept->set_value(status); });
    HASHERY_RETURN_IF_ERROR(kept->get_future().get());
  }
  return upload;
}

void Runtime::Submit(const VoxelizeRequest& request, const Callback<VoxelizeResult>& done) {
  if (const absl::Status serving = catalog_->CheckServing(); !serving.ok()) return done(serving);
  absl::StatusOr<std::unique_ptr<Job>> job = NewVoxelizeJob(context_, request, done);
  if (!job.ok()) return done(job.status());
  context_.batcher.Submit(voxelize_queue_, *std::move(job),
                          CountingDrops(request.caller, context_));
}

}  // namespace hashery

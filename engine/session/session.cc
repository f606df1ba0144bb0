#include "engine/session/session.h"

#include <future>

#include "engine/batching/action_job.h"
#include "engine/core/internal/names.h"
#include "engine/storage/definition.h"

namespace hashery {
namespace {

absl::Status OutOfService(const std::string& name, const absl::Status& problem) {
  return WithContext(problem, absl::StrCat("the session ", Quoted(name), " is out of service"));
}

absl::Status OutcomeIsUnknown(const absl::Status& cause) {
  return absl::UnavailableError(
      absl::StrCat(cause.message(),
                   "; the session is being reloaded from disk, and a write may or may not be "
                   "in it: send it again with the same request id"));
}

TableSpec WithoutColumns(TableSpec spec) {
  spec.columns.clear();
  return spec;
}

}  // namespace

absl::Status SessionNotFound(absl::string_view name) {
  return absl::NotFoundError(absl::StrCat("there is no session named ", Quoted(name)));
}

Session::Session(JobContext& context, Needs needs, std::string name,
                 std::optional<SessionSpec> spec, std::shared_ptr<SessionFiles> files,
                 int64_t disk_bytes, std::shared_ptr<MemoryQuotas::Account> account)
    : context_(context),
      needs_(std::move(needs)),
      kind_(spec ? spec->kind() : SessionKind::kUnknown),
      fixed_options_(WithoutColumns(spec ? spec->table : TableSpec())),
      files_(std::move(files)),
      account_(std::move(account)),
      live_definition_(std::make_shared<SessionSpec>(std::move(spec).value_or(SessionSpec()))),
      name_(std::move(name)),
      problem_(absl::UnavailableError("it is being loaded")),
      published_{.definition = live_definition_, .disk_bytes = disk_bytes} {}

// The last owner may be on any thread, so a job takes the table to the device. The queue is empty
// by now, and so cannot be full. Closing a deleted log frees its blocks, which is for a disk
// thread.
Session::~Session() {
  if (is_replicated()) context_.standby.Forget(id());
  if (journal_.log) context_.disk.Post([log = journal_.ReplaceWriter(journal_.log, nullptr)] {});
  if (table_ == nullptr) return;
  LeaveLoanToReaders();
  Submit(std::make_unique<ActionJob>(
      [table = std::shared_ptr<Table>(std::move(table_))] { return absl::OkStatus(); },
      [](const absl::Status& /*stopping*/) {}));
}

absl::Status Session::CallAndPublish(absl::FunctionRef<absl::Status()> work) {
  const auto shown = std::make_shared<std::promise<void>>();
  HASHERY_RETURN_IF_ERROR(CallBetweenBatches([&]() -> absl::Status {
    HASHERY_RETURN_IF_ERROR(work());
    WhenVisible(Access::kRead, [shown](const absl::Status& /*fenced*/) { shown->set_value(); });
    return absl::OkStatus();
  }));
  shown->get_future().wait();
  return absl::OkStatus();
}

std::shared_ptr<const SessionSpec> Session::definition() const {
  const MutexLock lock(mutex_);
  return published_.definition;
}

SessionInfo Session::Describe() const {
  const MutexLock lock(mutex_);
  const TableStats& stats = published_.stats;
  SessionSpec spec = *published_.definition;
  for (size_t i = 0; i < published_.steps.size(); ++i)
    spec.table.columns[i].steps = published_.steps[i];
  const bool is_only_in_memory =
      context_.is_disk_memory && spec.table.durability != Durability::kNone;
  return {.name = name_,
          .kind = kind_,
          .table = kind_ == SessionKind::kTable ? std::move(spec.table) : TableSpec(),
          .grid = std::move(spec.grid).value_or(GridSpec()),
          .size = stats.size,
          .capacity = stats.capacity,
          .memory_bytes = stats.index_bytes + stats.row_bytes,
          .counters = counters_.Read(),
          .end_row = stats.end_row,
          .evicted = stats.evicted,
          .expired = stats.expired,
          .problem = std::string((problem_.ok() ? save_problem_ : problem_).message()),
          .disk_bytes = published_.disk_bytes,
          .id = id(),
          .version = published_.version.number,
          .receipt = problem_.ok() ? PublishedReceipt().Encode() : "",
          .out_of_service = !problem_.ok(),
          .warning = is_only_in_memory ? std::string(kNotOnADisk) : "",
          .lag_seconds = context_.role.lag_seconds(),
          .is_copy = published_.is_copy,
          .source_version = published_.source_version ? *published_.source_version : "",
          .occupancy = spec.occupancy.value_or(OccupancySpec()),
          .host_memory_bytes = stats.host_bytes,
          .frozen = spec.frozen};
}

Receipt Session::PublishedReceipt() const {
  return {id(), published_.version, context_.role.origin(), files_->serial()};
}

Receipt Session::receipt() const {
  const MutexLock lock(mutex_);
  return PublishedReceipt();
}

std::pair<int64_t, int64_t> Session::SnapshotBytes() const {
  const MutexLock lock(mutex_);
  return {published_.live_bytes, published_.disk_bytes};
}

absl::Status Session::Check(const Expectation& expect) const {
  const bool is_other_table = expect.table_id != 0 && expect.table_id != spec().shard.table_id;
  if (is_other_table || (expect.session_id != 0 && expect.session_id != id())) {
    return absl::AbortedError(
        absl::StrCat("the session ", Quoted(name()),
                     " has been replaced by another; this call was not applied"));
  }
  if (expect.receipts.empty()) return absl::OkStatus();
  const MutexLock lock(mutex_);
  if (loads_ == 0) return absl::OkStatus();
  for (const Receipt& seen : expect.receipts) {
    if (seen.version.epoch == epoch_ || loaded_history_.Contains(seen.version)) continue;
    HASHERY_RETURN_IF_ERROR(CheckMissing(seen));
  }
  return absl::OkStatus();
}

// For a receipt whose version the session does not have.
absl::Status Session::CheckMissing(const Receipt& seen) const {
  const Role& role = context_.role;
  Receipt now = PublishedReceipt();
  const std::optional<int64_t> terms_ahead = role.TermsAhead(seen);
  if (terms_ahead) {
    const bool is_expected =
        seen.version.epoch == expected_.epoch || seen.version.number > expected_.number;
    const bool may_come =
        seen.session_id == id()
            ? *terms_ahead > 0 || (role.is_follower() && is_expected)
            : (*terms_ahead > 0 || seen.serial > now.serial) && role.MayLackNames(seen);
    if (may_come) return IsBehind(name_);
    now.origin = seen.origin;
  }
  absl::Status loss = ExplainMissingVersion(name_, seen, now, loaded_history_,
                                            context_.directory.HasMissed(seen.serial));
  if (loss.ok() || terms_ahead.value_or(0) == 0) return loss;
  return LossOfWrites("the session ", Quoted(name_),
                      " lacks writes that this caller saw on an earlier primary. Only the "
                      "durability replicated keeps every acknowledged write through a promotion");
}

std::optional<bool> Session::Has(const SessionVersion& version) const {
  const MutexLock lock(mutex_);
  if (loads_ == 0) return std::nullopt;
  return version.epoch == epoch_ || loaded_history_.Contains(version);
}

void Session::ExpectVersions(const SessionVersion& start) {
  const MutexLock lock(mutex_);
  expected_ = start;
}

bool Session::Expects(const SessionVersion& version) const {
  const MutexLock lock(mutex_);
  return context_.role.is_follower() && version.epoch == expected_.epoch;
}

SessionHealth Session::Health() const {
  MutexLock lock(mutex_);
  const State state = published_;
  lock.Unlock();
  const std::shared_ptr<const LogWriter> log = state.log.lock();
  return {Describe(), log ? log->unflushed_bytes() : 0, state.writes_since_snapshot,
          std::chrono::steady_clock::now() - state.snapshot_time};
}

std::string Session::name() const {
  const MutexLock lock(mutex_);
  return name_;
}

void Session::Rename(const std::string& name) {
  const MutexLock lock(mutex_);
  name_ = name;
}

void Session::Count(const Counters& more) {
  context_.Count(more);
  counters_.Add(more);
}

absl::Status Session::problem() const {
  const MutexLock lock(mutex_);
  return problem_.ok() ? problem_ : OutOfService(name_, problem_);
}

void Session::SetProblem(const absl::Status& problem) {
  const MutexLock lock(mutex_);
  problem_ = problem;
}

bool Session::SetSaveProblem(const absl::Status& problem) {
  const MutexLock lock(mutex_);
  return std::exchange(save_problem_, problem).code() != problem.code();
}

void Session::Fence(const absl::Status& cause) {
  MutexLock lock(mutex_);
  if (!problem_.ok()) return;
  problem_ = OutcomeIsUnknown(cause);
  lock.Unlock();
  needs_.reload(shared_from_this());
}

std::shared_ptr<LogWriter> Session::NewLog(AppendableFile file) {
  const std::weak_ptr<Session> weak = weak_from_this();
  LogWriter::Options options{.on_flush =
                                 [weak] {
                                   if (const auto session = weak.lock())
                                     session->Count({.log_syncs = 1});
                                 },
                             .on_failure =
                                 [weak](const absl::Status& cause) {
                                   if (const auto session = weak.lock()) session->Fence(cause);
                                 },
                             .may_be_removed = [files = files_] { return files->is_removed(); }};
  if (spec().durability == Durability::kAsync) {
    options.flush_interval = context_.options.flush_interval;
  }
  return std::make_shared<LogWriter>(context_.disk, std::move(file), std::move(options));
}

void Session::Install(LoadedSession loaded) {
  table_ = std::move(loaded.table);
  journal_ = std::move(loaded.journal);
  if (loaded.log) journal_.ReplaceWriter(journal_.log, NewLog(*std::move(loaded.log)));
  Redefine();
  Publish(NextState());
  const MutexLock lock(mutex_);
  ++loads_;
  loaded_history_ = journal_.history;
  epoch_ = journal_.epoch;
  window_ = journal_.window;
  problem_ = absl::OkStatus();
}

void Session::Redefine() {
  const TableSpec& table = table_->spec();
  live_definition_ = std::make_shared<SessionSpec>(
      SessionSpec{table, live_definition_->grid, live_definition_->occupancy, table_->is_frozen()}
          .WithIndex(table.index));
}

absl::Status Session::SetColumns(const std::vector<ColumnSpec>& columns) {
  HASHERY_ASSIGN_OR_RETURN(Recorder recorder, BeginWrite({.result_bytes = kMostColumnsBytes}));
  HASHERY_RETURN_IF_ERROR(table_->SetColumns(columns, Table::LoadSource::kUser));
  recorder.Add(effect::SetColumns{columns});
  Redefine();
  Commit(recorder);
  WhenVisible(Access::kWrite, [](const absl::Status& /*fenced*/) {});
  return absl::OkStatus();
}

std::shared_ptr<LogWriter> Session::Unload() {
  table_.reset();
  LeaveLoanToReaders();
  account_->Settle(0);
  return std::exchange(journal_, Journal()).log;
}

std::shared_ptr<LogWriter> Session::SwitchLog(AppendableFile next) {
  std::shared_ptr<LogWriter> old = journal_.ReplaceWriter(journal_.log, NewLog(std::move(next)));
  old->Append(Record(FrameType::kEnd));
  journal_.log->Follow(*old);
  journal_.closed_bytes += old->length();
  return old;
}

absl::StatusOr<Table*> Session::Open(absl::string_view name) {
  {
    const MutexLock lock(mutex_);
    if (!problem_.ok()) return OutOfService(name_, problem_);
    if (!name.empty() && name != name_) return SessionNotFound(name);
    if (table_ == nullptr) return SessionNotFound(name_);
  }
  // A follower's keys expire when the primary's do.
  if (spec().ttl_seconds > 0 && context_.role.CheckTakesWrites().ok()) {
    HASHERY_RETURN_IF_ERROR(Expire());
  }
  return table_.get();
}

absl::StatusOr<std::shared_ptr<const Loan>> Session::Lend() {
  if (!table_->is_shared()) LeaveLoanToReaders();
  std::shared_ptr<Loan> loan = loan_.lock();
  if (loan != nullptr) return loan;
  HASHERY_ASSIGN_OR_RETURN(SharedArrays shared, table_->Share());
  loan_ = loan = std::make_shared<Loan>(context_, std::move(shared));
  return loan;
}

void Session::LeaveLoanToReaders() {
  if (const std::shared_ptr<Loan> loan = std::exchange(loan_, {}).lock()) loan->CountAs(name());
}

absl::Status Session::Expire() {
  std::optional<Recorder> recorder;
  const absl::Status status = table_->Expire([&](int64_t count) -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(recorder, BeginWrite({.released = count}));
    return absl::OkStatus();
  });
  // With no space for the log, the keys stay until a later sweep, so that reads go on.
  if (!recorder) return absl::IsResourceExhausted(status) ? absl::OkStatus() : status;
  recorder->Erased();
  HASHERY_RETURN_IF_ERROR(context_.device.Wait());
  Commit(*recorder);
  WhenVisible(Access::kWrite, [](const absl::Status& /*fenced*/) {});
  return absl::OkStatus();
}

absl::StatusOr<KeptResult> Session::FindRepeat(const RequestId& id, const WriteShape& write) const {
  HASHERY_ASSIGN_OR_RETURN(KeptResult kept, journal_.window->Find(id));
  if (kept) HASHERY_RETURN_IF_ERROR(OpenKeptResult(*kept, write).status());
  return kept;
}

absl::StatusOr<Recorder> Session::BeginWrite(const WriteBounds& bounds) {
  HASHERY_RETURN_IF_ERROR(context_.role.CheckTakesWrites());
  if (!spec().track_changes) return BeginRecording(bounds);
  HASHERY_ASSIGN_OR_RETURN(Tracker tracker,
                           Tracker::Create(context_.device, *table_, live_definition_,
                                           journal_.VersionAfter(1).number, bounds.released));
  HASHERY_ASSIGN_OR_RETURN(Recorder recorder, BeginRecording(bounds));
  recorder.Track(std::move(tracker), bounds);
  return recorder;
}

absl::StatusOr<Recorder> Session::BeginRecording(const WriteBounds& bounds) {
  std::erase_if(journal_.sinks, [](const auto& sink) { return sink->is_closed(); });
  if (journal_.sinks.empty()) return Recorder();
  journal_.change_memory_bytes = bounds.LogBytes(table_->rows().arrays());
  if (journal_.log) {
    absl::Status reserved = journal_.log->Reserve(
        journal_.change_memory_bytes, bounds.elements + bounds.named > 0 ? kSpareDiskBytes : 0);
    if (!reserved.ok()) {
      // The log itself may be what fills the disk.
      AskForSnapshot(std::min(kSpareDiskBytes, context_.options.snapshot_slack_bytes));
      return reserved;
    }
  }
  return Recorder::Create(context_.device, *table_, bounds);
}

void Session::Commit(const Recorder& recorder, int64_t requests) {
  for (const auto& [id, result] : recorder.results()) journal_.window->Add(id, result);
  // Only a note from a file or another server can be refused.
  for (const effect::Note& note : recorder.Notes()) table_->AddNote(note).IgnoreError();
  journal_.history.Advance(journal_.VersionAfter(requests));
  CountWrite();
  if (journal_.sinks.empty()) return;
  Record change = recorder.ToRecord();
  AddEffect(change, effect::SetVersion{journal_.history.latest()});
  Append(std::move(change));
}

void Session::CommitCopy(Record change, std::span<const Effect> effects) {
  for (const Effect& each : effects) {
    if (const auto* remember = std::get_if<effect::Remember>(&each)) {
      journal_.window->Add(*remember);
    } else if (const auto* set = std::get_if<effect::SetVersion>(&each)) {
      const SessionVersion before = journal_.history.latest();
      journal_.history.Advance(set->version);
      const MutexLock lock(mutex_);
      // An old primary's last version is not among those that it loaded.
      loaded_history_.Advance(before);
      loaded_history_.Advance(set->version);
    }
  }
  CountWrite();
  if (!journal_.sinks.empty()) Append(std::move(change));
}

void Session::CountWrite() {
  ++journal_.writes;
  if (spec().durability == Durability::kSnapshot && !wants_snapshot_.exchange(true)) {
    needs_.save(shared_from_this());
  }
}

absl::Status Session::BeginEpoch() {
  if (table_ == nullptr) return absl::OkStatus();
  journal_.BeginEpoch();
  {
    const MutexLock lock(mutex_);
    loaded_history_ = journal_.history;
    epoch_ = journal_.epoch;
    expected_ = {};
  }
  return table_->ResumeWrites();
}

void Session::Append(Record change) {
  journal_.recorded_bytes += change.frame_bytes();
  for (size_t i = 0; i + 1 < journal_.sinks.size(); ++i) journal_.sinks[i]->Append(change);
  journal_.sinks.back()->Append(std::move(change));
  AskForSnapshotIfDue();
}

std::shared_ptr<RequestWindow> Session::window() const {
  const MutexLock lock(mutex_);
  return window_.lock();
}

bool Session::MayHaveApplied(const RequestId& id) const {
  const std::shared_ptr<RequestWindow> results = window();
  if (results == nullptr) return id.is_set();
  const absl::StatusOr<KeptResult> kept = results->Find(id);
  return kept.ok() ? *kept != nullptr : absl::IsFailedPrecondition(kept.status());
}

void Session::ReleaseResults(std::span<const uint64_t> clients) {
  const std::shared_ptr<RequestWindow> results = window();
  if (results == nullptr) return;
  const std::vector<RequestId> floors = results->Release(clients);
  if (floors.empty() || !HasLog(spec().durability)) return;
  // Otherwise the next load would bring the results back. If this fails, they only take memory.
  const auto log_floors = [this, self = shared_from_this(), floors]() -> absl::Status {
    HASHERY_RETURN_IF_ERROR(Open().status());
    Record change(FrameType::kChange);
    for (const RequestId& floor : floors) AddEffect(change, effect::Remember{floor});
    HASHERY_RETURN_IF_ERROR(journal_.log->Reserve(change.frame_bytes(), kSpareDiskBytes));
    Append(std::move(change));
    WhenVisible(Access::kWrite, [](const absl::Status& /*fenced*/) {});
    return absl::OkStatus();
  };
  Submit(std::make_unique<ActionJob>(log_floors, [](const absl::Status& /*failure*/) {}));
}

void Session::AskForSnapshotIfDue() { AskForSnapshot(context_.options.snapshot_slack_bytes); }

void Session::AskForSnapshot(int64_t slack_bytes) {
  if (journal_.log == nullptr) return;
  const int64_t most = 2 * journal_.LiveBytes(*table_) + slack_bytes;
  if (journal_.disk_bytes() > most && !wants_snapshot_.exchange(true)) {
    needs_.snapshot(shared_from_this());
  }
}

void Session::WhenVisible(Access access, LogWriter::Waiter then, Standby::Load load) {
  if (table_ == nullptr) return then(absl::OkStatus());
  if (access == Access::kRedefine && journal_.log == nullptr) {
    then = [self = shared_from_this(), then = std::move(then)](const absl::Status& status) {
      status.ok() ? self->needs_.save_definition(self, then) : then(status);
    };
  }
  State state = NextState();
  // No follower knows of a session until it has its name.
  if (is_replicated() && files_->serial() != 0) {
    const auto waits = access == Access::kRead ? Standby::Waits::kAsRead : Standby::Waits::kAsWrite;
    return WhenLogged([self = shared_from_this(), state = std::move(state), waits, load,
                       then = std::move(then)](const absl::Status& logged) mutable {
      if (!logged.ok()) return then(OutcomeIsUnknown(logged));
      self->context_.standby.When(self->id(), state.version.number, waits, load,
                                  [self, state, then = std::move(then)](const absl::Status& kept) {
                                    self->Publish(state);
                                    then(kept);
                                  });
    });
  }
  // A definition survives a power cut at every durability.
  const auto stage = access == Access::kRedefine ? LogWriter::Stage::kFlushed : StageOfAnswers();
  LogWriter* writer = journal_.log.get();
  if (writer == nullptr && access != Access::kRead) writer = journal_.open_snapshot.get();
  if (writer == nullptr || writer->HasReached(stage)) {
    Publish(state);
    return then(absl::OkStatus());
  }
  // Writes wait for an open snapshot only so that they cannot outrun it. Its failure is not theirs.
  writer->When(
      stage, [self = shared_from_this(), state = std::move(state), is_log = journal_.log != nullptr,
              then = std::move(then)](const absl::Status& status) {
        if (is_log && !status.ok()) return then(OutcomeIsUnknown(status));
        self->Publish(state);
        then(absl::OkStatus());
      });
}

LogWriter::Stage Session::StageOfAnswers() const {
  const Durability durability = spec().durability;
  const bool needs_flush = durability == Durability::kSync || durability == Durability::kReplicated;
  return needs_flush ? LogWriter::Stage::kFlushed : LogWriter::Stage::kWritten;
}

void Session::WhenLogged(LogWriter::Waiter then) {
  if (journal_.log == nullptr) return then(absl::OkStatus());
  journal_.log->When(StageOfAnswers(), std::move(then));
}

Session::State Session::NextState() {
  if (!table_->is_shared()) LeaveLoanToReaders();
  TableStats stats = table_->stats();
  account_->Settle(stats.index_bytes + stats.row_bytes + stats.host_bytes);
  // Only a session that waits for a save is checked against the free disk.
  const bool awaits_save =
      spec().durability == Durability::kSnapshot && journal_.has_unsaved_writes();
  absl::InlinedVector<int64_t, 4> steps;
  for (const ColumnSpec& column : table_->spec().columns) steps.push_back(column.steps);
  const ChangeHistory& changes = table_->rows().history();
  return {++states_made_,
          journal_.history.latest(),
          live_definition_,
          std::move(stats),
          std::move(steps),
          journal_.disk_bytes(),
          awaits_save ? journal_.LiveBytes(*table_) : 0,
          journal_.writes - journal_.writes_in_snapshot,
          journal_.snapshot_time,
          journal_.log,
          changes.is_copy(),
          changes.SourceVersionAt(journal_.history.latest().number)};
}

void Session::Publish(const State& state) {
  const MutexLock lock(mutex_);
  if (state.order > published_.order) published_ = state;
}

}  // namespace hashery

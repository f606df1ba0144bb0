#include "engine/session/keeper.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "engine/core/internal/names.h"
#include "engine/session/loader.h"
#include "engine/session/snapshot.h"
#include "engine/storage/definition.h"

namespace hashery {
namespace {

using Level = LogEvent::Level;
using std::chrono::milliseconds;
using std::chrono::steady_clock;

constexpr milliseconds kFirstRetryDelay(20);
constexpr milliseconds kLongestRetryDelay(10000);
constexpr std::chrono::seconds kProgressInterval(2);
constexpr std::chrono::seconds kDiskCheckInterval(1);

std::string SecondsSince(steady_clock::time_point start) {
  return absl::StrFormat("%.2f s",
                         std::chrono::duration<double>(steady_clock::now() - start).count());
}

absl::StatusOr<bool> HasUnsavedWrites(Session& session) {
  bool has_unsaved_writes = false;
  HASHERY_RETURN_IF_ERROR(session.CallBetweenBatches([&] {
    has_unsaved_writes = session.journal().has_unsaved_writes();
    return absl::OkStatus();
  }));
  return has_unsaved_writes;
}

}  // namespace

Keeper::SessionPtr Keeper::NewSession(const std::string& name, std::optional<SessionSpec> spec,
                                      std::shared_ptr<SessionFiles> files, int64_t disk_bytes,
                                      std::shared_ptr<MemoryQuotas::Account> account) {
  const Session::Needs needs{
      .snapshot =
          [this](const SessionPtr& session) {
            snapshots_.Post([this, session] { SnapshotInBackground(session, kFirstRetryDelay); });
          },
      .reload =
          [this](const SessionPtr& session) {
            LogProblem(*session);
            ReloadLater(session);
          },
      .save = [this](const SessionPtr& session) { saver_.Schedule(session); },
      .save_definition = std::bind_front(&Keeper::SaveDefinition, this)};
  return std::make_shared<Session>(context_, needs, name, std::move(spec), std::move(files),
                                   disk_bytes, std::move(account));
}

absl::Status Keeper::CheckRunning() const { return stopping_ ? ShuttingDown() : absl::OkStatus(); }

void Keeper::Log(const Session& session, Level level, absl::string_view event,
                 absl::string_view what_happened) const {
  const std::string name = session.name();
  context_.options.log(
      {level, event, absl::StrCat("the session ", Quoted(name), " ", what_happened), name});
}

void Keeper::LogProblem(const Session& session, absl::string_view ending) const {
  context_.options.log({Level::kError, "out_of_service",
                        absl::StrCat(session.problem().message(), ending), session.name()});
}

absl::StatusOr<Keeper::SessionPtr> Keeper::Recover(const std::string& name,
                                                   std::shared_ptr<SessionFiles> files,
                                                   int64_t disk_bytes,
                                                   const std::function<bool()>& should_stop) {
  const steady_clock::time_point start = steady_clock::now();
  steady_clock::time_point reported = start;
  int64_t checked_bytes = 0;
  const auto account = std::make_shared<MemoryQuotas::Account>(context_.quotas, name);
  Loader loader(context_, account, [&](int64_t bytes) {
    constexpr int64_t kBytesBetweenChecks = int64_t{1} << 20;
    if (bytes - checked_bytes < kBytesBetweenChecks) return absl::OkStatus();
    checked_bytes = bytes;
    if (steady_clock::now() - reported >= kProgressInterval) {
      reported = steady_clock::now();
      context_.options.log({Level::kInfo, "recovering",
                            absl::StrCat("recovering ", Quoted(name), ": ", FormatByteSize(bytes),
                                         " of ", FormatByteSize(disk_bytes)),
                            name});
    }
    return should_stop() ? absl::CancelledError("recovery was stopped") : absl::OkStatus();
  });
  absl::Status status = loader.Recover(*files);
  if (absl::IsCancelled(status)) return status;
  SessionPtr session = NewSession(name, loader.spec(), std::move(files), disk_bytes, account);
  if (status.ok()) status = loader.InstallIn(*session);
  if (status.ok()) {
    Log(*session, Level::kInfo, "recovered",
        absl::StrCat("is recovered: ", session->Describe().size, " rows from ",
                     FormatByteSize(disk_bytes), " in ", SecondsSince(start)));
    return session;
  }
  // Trying again would not help, which is what UNAVAILABLE tells a client.
  if (absl::IsUnavailable(status) || absl::IsNotFound(status)) {
    status = absl::FailedPreconditionError(status.message());
  }
  session->SetProblem(status);
  LogProblem(*session, "; its files are kept");
  return session;
}

void Keeper::Resume(Session& session) {
  session
      .CallBetweenBatches([&]() -> absl::Status {
        HASHERY_ASSIGN_OR_RETURN(Table* const table, session.Open());
        table->GrowAfterLoad().IgnoreError();
        session.WhenVisible(Session::Access::kRead, [](const absl::Status& /*fenced*/) {});
        session.AskForSnapshotIfDue();
        return absl::OkStatus();
      })
      .IgnoreError();
}

absl::StatusOr<Keeper::SessionPtr> Keeper::Adopt(const std::string& name,
                                                 std::shared_ptr<SessionFiles> files,
                                                 int64_t& expired) {
  const auto account = std::make_shared<MemoryQuotas::Account>(context_.quotas, name);
  Loader loader(context_, account, [this](int64_t /*bytes*/) { return CheckRunning(); });
  HASHERY_RETURN_IF_ERROR(loader.Adopt(*files));
  SessionPtr session = NewSession(name, loader.spec(), std::move(files), /*disk_bytes=*/0, account);
  HASHERY_RETURN_IF_ERROR(loader.InstallIn(*session));
  if (session->spec().ttl_seconds == 0) return session;

  const int64_t expired_before = session->Describe().expired;
  HASHERY_RETURN_IF_ERROR(session->CallAndPublish([&] { return session->Open().status(); }));
  expired = session->Describe().expired - expired_before;
  if (loader.has_clamped_stamps() && session->spec().durability != Durability::kNone) {
    HASHERY_RETURN_IF_ERROR(Snapshot(*session));
  }
  return session;
}

absl::Status Keeper::Snapshot(Session& session) {
  if (session.spec().durability == Durability::kNone) {
    return absl::FailedPreconditionError(
        absl::StrCat("the session ", Quoted(session.name()),
                     " has the durability none, and so keeps no snapshot; a backup saves it"));
  }
  const MutexLock lock(session.upkeep_mutex());
  return WriteSnapshot(session, stopping_);
}

absl::Status Keeper::WriteSnapshot(Session& session, const std::atomic<bool>& stopping) {
  SnapshotWriter snapshot(context_, session, stopping);
  absl::Status status = snapshot.WriteDraft();
  if (status.ok()) status = snapshot.Publish();
  if (session.spec().durability == Durability::kSnapshot && !stopping && !session.is_retired()) {
    saver_.NoteSave(session, status);
  }
  return status;
}

absl::Status Keeper::Save(Session& session) {
  if (session.spec().durability != Durability::kSnapshot) return absl::OkStatus();
  const MutexLock lock(session.upkeep_mutex());
  HASHERY_ASSIGN_OR_RETURN(const bool has_unsaved_writes, HasUnsavedWrites(session));
  return has_unsaved_writes ? WriteSnapshot(session, stopping_) : absl::OkStatus();
}

void Keeper::SaveThen(const SessionPtr& session, const LogWriter::Waiter& done) {
  const auto save = [this, session, done] {
    const absl::Status queued = session->AwaitQueue();
    done(queued.ok() ? Save(*session) : queued);
  };
  if (!snapshots_.Post(save)) done(CheckRunning());
}

void Keeper::WatchDisk(const std::function<std::vector<SessionPtr>()>& sessions) {
  reloads_.PostAfter(kDiskCheckInterval, [this, sessions] {
    const absl::StatusOr<DiskState> disk = context_.directory.Examine();
    saver_.CheckDisk(disk);
    // A session without a log goes on serving, since its memory holds the only copy.
    for (const SessionPtr& session : disk.ok() ? std::vector<SessionPtr>() : sessions()) {
      if (HasLog(session->spec().durability)) session->Fence(disk.status());
    }
    WatchDisk(sessions);
  });
}

void Keeper::SnapshotInBackground(const SessionPtr& session, milliseconds retry_delay) {
  const absl::Status status = Snapshot(*session);
  if (stopping_ || session->is_retired()) return;
  if (!status.ok()) {
    Log(*session, Level::kWarning, "snapshot_failed",
        absl::StrCat("could not take a snapshot, and will try again: ", status.message()));
    return Retry(snapshots_, session, retry_delay, &Keeper::SnapshotInBackground);
  }
  session->AllowSnapshot();
  session
      ->CallBetweenBatches([&] {
        session->AskForSnapshotIfDue();
        return absl::OkStatus();
      })
      .IgnoreError();
}

absl::StatusOr<Backup> Keeper::BeginBackup(Session& session) {
  const MutexLock lock(session.upkeep_mutex());
  const SessionFiles& files = *session.files();
  if (HasLog(session.spec().durability)) {
    std::shared_ptr<LogWriter> log;
    HASHERY_RETURN_IF_ERROR(session.CallBetweenBatches([&] {
      log = session.journal().log;
      return session.Open().status();
    }));
    const int64_t length = log->length();
    HASHERY_RETURN_IF_ERROR(log->WaitFor(LogWriter::Stage::kFlushed));
    return Backup::OfLoggedSession(files, log->generation(), length);
  }
  SnapshotWriter snapshot(context_, session, stopping_);
  HASHERY_RETURN_IF_ERROR(snapshot.WriteDraft());
  absl::StatusOr<std::unique_ptr<File>> draft =
      files.OpenDraft(FileKind::kSnapshot, OpenMode::kRead);
  if (session.spec().durability == Durability::kSnapshot) {
    HASHERY_RETURN_IF_ERROR(snapshot.Publish());
  } else {
    files.RemoveDraft(FileKind::kSnapshot);
  }
  HASHERY_RETURN_IF_ERROR(draft.status());
  return Backup::OfSnapshot(*std::move(draft));
}

void Keeper::SaveDefinition(const SessionPtr& session, const LogWriter::Waiter& done) {
  const auto save = [this, session, done] {
    const bool has_rows = session->spec().durability == Durability::kSnapshot;
    done(WithContext(has_rows ? Snapshot(*session) : WriteDefinition(*session),
                     "the change is made, but is not on disk"));
  };
  if (!snapshots_.Post(save)) done(CheckRunning());
}

absl::Status Keeper::WriteDefinition(Session& session) {
  const MutexLock lock(session.upkeep_mutex());
  FileHeader header{FileKind::kSnapshot};
  SessionSpec spec;
  HASHERY_RETURN_IF_ERROR(session.CallBetweenBatches([&]() -> absl::Status {
    HASHERY_RETURN_IF_ERROR(session.Open().status());
    spec = *session.live_definition();
    header.session_id = session.journal().session_id;
    header.generation = session.journal().generation();
    return absl::OkStatus();
  }));
  return session.files()->Create(header, {EncodeDefinition(spec), Record(FrameType::kEnd)});
}

void Keeper::ReloadLater(const SessionPtr& session) {
  reloads_.Post([this, session] { Reload(session, kFirstRetryDelay); });
}

void Keeper::Reload(const SessionPtr& session, milliseconds retry_delay) {
  if (stopping_ || session->is_retired()) return;
  const absl::Status status = TryToReload(*session);
  if (status.ok()) {
    Log(*session, Level::kInfo, "reloaded", "is reloaded, and serves again");
    return Resume(*session);
  }
  const bool may_pass = !absl::IsDataLoss(status) && !absl::IsFailedPrecondition(status);
  // Files that are gone may be put back, but a caller should not wait for that.
  const absl::Status passing = absl::IsNotFound(status) ? absl::DataLossError(status.message())
                                                        : absl::UnavailableError(status.message());
  const absl::Status gone = context_.directory.Examine().status();
  session->SetProblem(!gone.ok() ? gone : may_pass ? passing : status);
  LogProblem(*session);
  if (may_pass) Retry(reloads_, session, retry_delay, &Keeper::Reload);
}

absl::Status Keeper::TryToReload(Session& session) {
  const MutexLock lock(session.upkeep_mutex());
  std::shared_ptr<LogWriter> log;
  HASHERY_RETURN_IF_ERROR(session.CallBetweenBatches([&] {
    log = session.Unload();
    return absl::OkStatus();
  }));
  // The log has failed already. Closing it only waits until nothing more is written.
  if (log) log->Close().IgnoreError();
  Loader loader(context_, session.account(), [this](int64_t /*bytes*/) { return CheckRunning(); });
  HASHERY_RETURN_IF_ERROR(loader.Recover(*session.files()));
  return loader.InstallIn(session);
}

void Keeper::Retry(WorkerPool& pool, const SessionPtr& session, milliseconds delay,
                   void (Keeper::*again)(const SessionPtr&, milliseconds)) {
  pool.PostAfter(delay, [this, weak = std::weak_ptr(session), delay, again] {
    if (const SessionPtr still = weak.lock()) {
      (this->*again)(still, std::min(4 * delay, kLongestRetryDelay));
    }
  });
}

void Keeper::Stop() {
  stopping_ = true;
  saver_.Stop();
  snapshots_.Stop();
  reloads_.Stop();
}

absl::Status Keeper::Close(Session& session) {
  const MutexLock lock(session.upkeep_mutex());
  absl::Status status = session.AwaitQueue();
  if (session.spec().durability == Durability::kSnapshot && !skips_last_saves_ &&
      HasUnsavedWrites(session).value_or(false)) {
    Log(session, Level::kInfo, "saving", "is being saved");
    const std::atomic<bool> never = false;
    status.Update(WriteSnapshot(session, never));
  }
  std::shared_ptr<LogWriter> log;
  status.Update(session.CallBetweenBatches([&] {
    session.SetProblem(CheckRunning());
    log = session.Unload();
    return absl::OkStatus();
  }));
  if (log) status.Update(log->Close());
  return WithContext(status, absl::StrCat("cannot save the session ", Quoted(session.name())));
}

}  // namespace hashery

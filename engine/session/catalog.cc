#include "engine/session/catalog.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "engine/core/internal/names.h"
#include "engine/storage/definition.h"
#include "engine/storage/descriptors.h"

namespace hashery {
namespace {

constexpr size_t kSessionsPerThread = 32;

std::string NameIsTaken(const std::string& name) {
  return absl::StrCat("a session named ", Quoted(name), " already exists");
}

// Opening or closing a session mostly waits for the disk to flush, which many can do at once.
void ForEachSession(size_t count, absl::FunctionRef<void(size_t)> work) {
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::jthread> others(
      std::min<size_t>(count / kSessionsPerThread, JobContext::kDiskThreads));
  for (std::jthread& other : others) other = std::jthread(take_turns);
  take_turns();
}

// The snapshot of a session that has just been created.
absl::Status WriteFirstSnapshot(const CreateRequest& request, Upload& upload) {
  const FileHeader header{FileKind::kSnapshot, RandomId(), 1};
  std::string bytes = header.Encode();
  FrameWriter frames(FrameWriter::AppendingTo(bytes));
  HASHERY_RETURN_IF_ERROR(frames.Add(EncodeDefinition(request.spec)));
  if (request.id.is_set()) {
    Recorder created;
    created.Remember(request.id, NewKeptResult({WriteKind::kCreate}));
    HASHERY_RETURN_IF_ERROR(frames.Add(created.ToRecord()));
  }
  HASHERY_RETURN_IF_ERROR(frames.Add(Record(FrameType::kEnd)));
  HASHERY_RETURN_IF_ERROR(frames.Flush());
  return upload.Write(BytesIn(bytes));
}

}  // namespace

// Creating and restoring are one thing: a snapshot goes into a new folder, is loaded, and is named.
class Catalog::NewSession final : public Upload {
 public:
  static absl::StatusOr<std::unique_ptr<NewSession>> Begin(Catalog& catalog,
                                                           const std::string& name, bool replace) {
    HASHERY_RETURN_IF_ERROR(catalog.CheckCanAdd(name, replace));
    HASHERY_ASSIGN_OR_RETURN(DataDirectory::Folder folder, catalog.directory_.NewFolder());
    auto upload = std::make_unique<NewSession>(catalog, name, replace, folder);
    HASHERY_ASSIGN_OR_RETURN(upload->draft_,
                             folder->OpenDraft(FileKind::kSnapshot, OpenMode::kCreateEmpty));
    return upload;
  }

  NewSession(Catalog& catalog, std::string name, bool replace, DataDirectory::Folder folder)
      : catalog_(catalog), name_(std::move(name)), replace_(replace), folder_(std::move(folder)) {}

  ~NewSession() override {
    if (folder_) DataDirectory::Discard(folder_);
  }

  absl::Status Write(Bytes bytes) override {
    if (bytes.empty()) return absl::OkStatus();
    HASHERY_RETURN_IF_ERROR(draft_->Reserve(length_, std::ssize(bytes), kSpareDiskBytes));
    HASHERY_RETURN_IF_ERROR(draft_->Write(length_, bytes));
    draft_->StartSyncing(length_, std::ssize(bytes));
    length_ += std::ssize(bytes);
    return absl::OkStatus();
  }

  absl::StatusOr<SessionInfo> Finish() override {
    HASHERY_RETURN_IF_ERROR(Load());
    MutexLock lock(catalog_.changing_);
    const SessionPtr replaced = catalog_.Find(name_).value_or(nullptr);
    HASHERY_ASSIGN_OR_RETURN(SessionInfo info, catalog_.Add(*this));
    lock.Unlock();
    if (session_->is_replicated() || (replaced && replaced->is_replicated())) {
      HASHERY_RETURN_IF_ERROR(catalog_.AwaitStandby());
    }
    return info;
  }

  absl::Status Load() {
    HASHERY_RETURN_IF_ERROR(draft_->Sync());
    HASHERY_ASSIGN_OR_RETURN(session_, catalog_.keeper_.Adopt(name_, folder_, expired_));
    return absl::OkStatus();
  }

 private:
  friend class Catalog;
  Catalog& catalog_;
  const std::string name_;
  const bool replace_;
  DataDirectory::Folder folder_;
  std::unique_ptr<File> draft_;
  int64_t length_ = 0;
  int64_t expired_ = 0;
  SessionPtr session_;
};

absl::StatusOr<SessionInfo> Catalog::Add(NewSession& added) {
  const std::string& name = added.name_;
  HASHERY_RETURN_IF_ERROR(CheckCanAdd(name, added.replace_));
  // From here on the directory removes the folder if it has to.
  added.folder_ = nullptr;
  HASHERY_ASSIGN_OR_RETURN(SessionInfo info, Name(added.session_, name));
  WatchExpiry(added.session_);
  if (const int64_t expired = added.expired_; expired > 0) {
    const std::string note = absl::StrCat(expired, " of the backup's ", expired + info.size,
                                          " keys had outlived their time to live, and are gone");
    context_.options.log({LogEvent::Level::kWarning, "restored_expired",
                          absl::StrCat("restoring ", Quoted(name), ": ", note), name});
    info.warning = info.warning.empty() ? note : absl::StrCat(note, "; ", info.warning);
  }
  return info;
}

void Catalog::WatchExpiry(const SessionPtr& session) {
  const double ttl_seconds = session->spec().ttl_seconds;
  if (ttl_seconds == 0 || session->is_retired()) return;
  const auto prod = [this, weak = std::weak_ptr(session)] {
    const SessionPtr due = weak.lock();
    if (due == nullptr) return;
    const auto expire = [this, due] {
      due->Open().IgnoreError();
      WatchExpiry(due);
      return absl::OkStatus();
    };
    due->Submit(std::make_unique<ActionJob>(
        expire, [this, due](const absl::Status& /*queue_is_full*/) { WatchExpiry(due); }));
  };
  // Requests expire keys by themselves, so this bounds only how stale an idle session's size is.
  constexpr std::chrono::microseconds kShortestInterval = std::chrono::milliseconds(10);
  expiry_timer_.PostAfter(std::max(SweepInterval(ttl_seconds), kShortestInterval), prod);
}

absl::Status Catalog::Recover(const std::function<bool()>& should_stop) {
  const MutexLock changing(changing_);
  const auto& folders = directory_.sessions();
  if (context_.is_disk_memory) {
    context_.options.log({LogEvent::Level::kWarning, "not_on_disk", std::string(kNotOnADisk)});
  }
  if (!folders.empty()) {
    context_.options.log({LogEvent::Level::kInfo, "recovering",
                          absl::StrCat("sessions to recover: ", folders.size())});
  }
  HASHERY_RETURN_IF_ERROR(LoadAll(should_stop));
  for (const SessionPtr& session : All()) {
    keeper_.Resume(*session);
    WatchExpiry(session);
  }
  keeper_.WatchDisk([this] { return All(); });
  const MutexLock lock(mutex_);
  revision_ = replicated_revision_ = directory_.last_serial();
  serving_ = absl::OkStatus();
  return absl::OkStatus();
}

absl::Status Catalog::LoadAll(const std::function<bool()>& should_stop) {
  const auto& folders = directory_.sessions();
  Mutex asking;
  bool is_stopped = false;
  const std::function<bool()> has_stopped = [&] {
    const MutexLock lock(asking);
    return is_stopped = is_stopped || should_stop();
  };
  // A large session has the disk and the device's spare memory to itself.
  constexpr int64_t kLargeSessionBytes = int64_t{16} << 20;
  SharedMutex turn;
  const std::vector<std::pair<std::string, DataDirectory::Folder>> all(folders.begin(),
                                                                       folders.end());
  const auto load = [&](size_t i, int64_t disk_bytes) {
    const auto& [name, folder] = all[i];
    if (has_stopped()) return;
    absl::StatusOr<SessionPtr> session = keeper_.Recover(name, folder, disk_bytes, has_stopped);
    const MutexLock lock(mutex_);
    if (session.ok()) sessions_[name] = *std::move(session);
  };
  const auto recover = [&](size_t i) {
    const int64_t disk_bytes = all[i].second->DiskBytes();
    if (disk_bytes > kLargeSessionBytes) {
      const WriterLock alone(turn);
      return load(i, disk_bytes);
    }
    const ReaderLock together(turn);
    load(i, disk_bytes);
  };
  ForEachSession(all.size(), recover);
  // A session that ran out of memory may fit now, since the others held extra while they loaded.
  for (size_t i = 0; all.size() >= kSessionsPerThread && !is_stopped && i < all.size(); ++i) {
    MutexLock lock(mutex_);
    const SessionPtr session = sessions_.at(all[i].first);
    lock.Unlock();
    if (absl::IsResourceExhausted(session->problem())) recover(i);
  }
  return is_stopped ? absl::CancelledError("recovery was stopped") : absl::OkStatus();
}

absl::Status Catalog::Close() {
  const MutexLock changing(changing_);
  {
    const MutexLock lock(mutex_);
    serving_ = ShuttingDown();
  }
  expiry_timer_.Stop();
  // Closing a log gives back the space that it had set aside, which a last snapshot may need.
  std::vector<SessionPtr> all = All();
  const auto unlogged = std::stable_partition(all.begin(), all.end(), [](const SessionPtr& each) {
    return HasLog(each->spec().durability);
  });
  const size_t logged = unlogged - all.begin();
  std::vector<absl::Status> closed(all.size());
  ForEachSession(logged, [&](size_t i) { closed[i] = keeper_.Close(*all[i]); });
  for (size_t i = logged; i < all.size(); ++i) closed[i] = keeper_.Close(*all[i]);
  absl::Status status;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!closed[i].ok() && !status.ok()) {
      context_.options.log(
          {LogEvent::Level::kError, "not_saved", std::string(closed[i].message()), all[i]->name()});
    }
    status.Update(closed[i]);
  }
  const MutexLock lock(mutex_);
  sessions_.clear();
  return status;
}

absl::Status Catalog::CheckServing() const {
  const MutexLock lock(mutex_);
  return serving_;
}

absl::StatusOr<Catalog::SessionPtr> Catalog::Find(const std::string& name) const {
  HASHERY_RETURN_IF_ERROR(ValidateName("session name", name));
  const MutexLock lock(mutex_);
  HASHERY_RETURN_IF_ERROR(serving_);
  const auto entry = sessions_.find(name);
  if (entry == sessions_.end()) return SessionNotFound(name);
  return entry->second;
}

std::shared_ptr<const void> Catalog::Hold(const SessionPtr& session) {
  MutexLock lock(mutex_);
  const auto entry = held_.emplace(session->id(), session);
  lock.Unlock();
  // The deleter's copy of the session goes after the lock.
  return {nullptr, [this, entry, session](const void* /*nothing*/) {
            const MutexLock ending(mutex_);
            held_.erase(entry);
          }};
}

Catalog::SessionPtr Catalog::FindHeld(const std::string& name, uint64_t id) const {
  const MutexLock lock(mutex_);
  const auto entry = held_.find(id);
  return entry != held_.end() && entry->second->name() == name ? entry->second : nullptr;
}

absl::StatusOr<std::vector<SessionInfo>> Catalog::List() const {
  std::vector<std::pair<std::string, SessionPtr>> named;
  {
    const MutexLock lock(mutex_);
    HASHERY_RETURN_IF_ERROR(serving_);
    named.assign(sessions_.begin(), sessions_.end());
  }
  // Without the mutex, which every request takes. A rename meanwhile does not show.
  std::vector<SessionInfo> all;
  all.reserve(named.size());
  for (auto& [name, session] : named) all.emplace_back(session->Describe()).name = std::move(name);
  return all;
}

int64_t Catalog::size() const {
  const MutexLock lock(mutex_);
  return std::ssize(sessions_);
}

bool Catalog::HasSessions() {
  const MutexLock changing(changing_);
  return !directory_.sessions().empty();
}

std::vector<Catalog::SessionPtr> Catalog::All() const {
  const MutexLock lock(mutex_);
  std::vector<SessionPtr> all;
  all.reserve(sessions_.size());
  for (const auto& [name, session] : sessions_) all.push_back(session);
  return all;
}

absl::Status Catalog::CheckCanAdd(const std::string& name, bool replace) const {
  HASHERY_RETURN_IF_ERROR(context_.role.CheckTakesWrites());
  HASHERY_RETURN_IF_ERROR(CheckNameIsFree(name, replace));
  HASHERY_RETURN_IF_ERROR(CheckDescriptorsFor(DescriptorUse::kFile));
  const int64_t most = context_.options.max_sessions;
  if (size() < most || Find(name).ok()) return absl::OkStatus();
  return ResourceExhausted("the server has ", size(), " sessions, and --max-sessions is ", most,
                           "; delete one first");
}

absl::Status Catalog::CheckNameIsFree(const std::string& name, bool replace) const {
  const absl::Status found = Find(name).status();
  if (found.ok() && !replace) {
    return absl::AlreadyExistsError(absl::StrCat(NameIsTaken(name), "; set replace to delete it"));
  }
  return absl::IsNotFound(found) ? absl::OkStatus() : found;
}

absl::StatusOr<SessionInfo> Catalog::Create(const CreateRequest& request) {
  const MutexLock changing(changing_);
  HASHERY_RETURN_IF_ERROR(context_.role.CheckTakesWrites());
  const absl::StatusOr<SessionPtr> existing = Find(request.name);
  if (existing.ok()) return OpenExisting(**existing, request);
  if (!absl::IsNotFound(existing.status())) return existing.status();
  if (request.spec.table.durability == Durability::kReplicated) {
    HASHERY_RETURN_IF_ERROR(context_.role.CheckMayHaveStandby());
  }
  HASHERY_ASSIGN_OR_RETURN(const auto created, NewSession::Begin(*this, request.name, false));
  HASHERY_RETURN_IF_ERROR(WriteFirstSnapshot(request, *created));
  HASHERY_RETURN_IF_ERROR(created->Load());
  return Add(*created);
}

absl::StatusOr<SessionInfo> Catalog::OpenExisting(Session& session, const CreateRequest& request) {
  absl::Status problem = session.problem();
  if (!problem.ok() && (request.exist_ok || absl::IsUnavailable(problem))) return problem;
  if (!request.exist_ok) {
    const auto check_it_made_it = [&] {
      if (session.FindRepeat(request.id, {WriteKind::kCreate}).value_or(nullptr)) {
        return absl::OkStatus();
      }
      return absl::AlreadyExistsError(NameIsTaken(request.name));
    };
    HASHERY_RETURN_IF_ERROR(session.CallBetweenBatches(check_it_made_it));
    return session.Describe();
  }
  const SessionSpec present = *session.definition();
  if (present.HasSchemaOf(request.spec)) return session.Describe();
  return absl::AlreadyExistsError(absl::StrCat(NameIsTaken(request.name), " with ",
                                               present.SchemaToString(), "; the request has ",
                                               request.spec.SchemaToString()));
}

absl::StatusOr<std::unique_ptr<Upload>> Catalog::BeginRestore(const std::string& name,
                                                              bool replace) {
  return NewSession::Begin(*this, name, replace);
}

absl::StatusOr<SessionInfo> Catalog::Name(const SessionPtr& session, const std::string& name,
                                          std::optional<uint64_t> serial) {
  HASHERY_RETURN_IF_ERROR(directory_.Name(session->files(), name, session->name(), serial));
  SessionPtr replaced;
  const MutexLock lock(mutex_);
  if (const auto old = sessions_.find(session->name());
      old != sessions_.end() && old->second == session) {
    sessions_.erase(old);
  }
  replaced = std::exchange(sessions_[name], session);
  if (replaced) replaced->Retire();
  session->Rename(name);
  Announce(replaced ? std::vector{replaced, session} : std::vector{session});
  return session->Describe();
}

absl::StatusOr<Catalog::SessionPtr> Catalog::FindAfterItsQueue(const std::string& name,
                                                               const Expectation& expect,
                                                               LastCheck last_check) {
  HASHERY_RETURN_IF_ERROR(context_.role.CheckTakesWrites());
  HASHERY_ASSIGN_OR_RETURN(SessionPtr session, Find(name));
  HASHERY_RETURN_IF_ERROR(session->AwaitQueue());
  HASHERY_RETURN_IF_ERROR(session->Check(expect));
  HASHERY_RETURN_IF_ERROR(last_check());
  return session;
}

absl::StatusOr<SessionInfo> Catalog::Rename(const RenameRequest& request, const SessionPtr& saved,
                                            LastCheck last_check) {
  const std::string& name = request.name;
  const std::string& new_name = request.new_name;
  const MutexLock changing(changing_);
  HASHERY_ASSIGN_OR_RETURN(const SessionPtr session,
                           FindAfterItsQueue(name, request.caller.expect, last_check));
  if (name == new_name) return session->Describe();
  HASHERY_RETURN_IF_ERROR(CheckNameIsFree(new_name, request.replace));
  const SessionPtr replaced = Find(new_name).value_or(nullptr);
  if (request.replaced_id && *request.replaced_id != (replaced ? replaced->id() : 0)) {
    return absl::AbortedError(absl::StrCat("another session has taken the name ", Quoted(new_name),
                                           ", or left it; this call was not applied"));
  }
  if (session != saved) HASHERY_RETURN_IF_ERROR(keeper_.Save(*session));
  MemoryQuotas::Account& account = *session->account();
  HASHERY_RETURN_IF_ERROR(
      account.TryRename(new_name, replaced ? replaced->account().get() : nullptr));
  absl::StatusOr<SessionInfo> renamed = Name(session, new_name);
  if (!renamed.ok()) account.Rename(name);
  return renamed;
}

absl::Status Catalog::Delete(const std::string& name, const Expectation& expect,
                             LastCheck last_check) {
  const MutexLock changing(changing_);
  HASHERY_ASSIGN_OR_RETURN(const SessionPtr session, FindAfterItsQueue(name, expect, last_check));
  return Unname(session);
}

absl::Status Catalog::Unname(const SessionPtr& session) {
  const std::string name = session->name();
  HASHERY_RETURN_IF_ERROR(directory_.Delete(name));
  session->Retire();
  {
    const MutexLock lock(mutex_);
    sessions_.erase(name);
    Announce({session});
  }
  // Kept until this thread is done, so that no lane waits for the file to close.
  std::shared_ptr<LogWriter> log;
  return session->CallBetweenBatches([&] {
    log = session->Unload();
    return absl::OkStatus();
  });
}

}  // namespace hashery

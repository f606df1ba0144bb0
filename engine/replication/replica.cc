#include "engine/replication/replica.h"

#include <utility>

#include "engine/core/internal/names.h"
#include "engine/replication/aside.h"
#include "engine/session/apply_effects.h"
#include "engine/session/catalog.h"
#include "engine/session/snapshot.h"

namespace hashery::replication {
namespace {

Record RecordOf(FrameType type, Bytes payload, const Owner& owner) {
  Record record(type);
  record.AddBytes(payload, owner);
  return record;
}

absl::StatusOr<RowLedger> LedgerOf(Device& device, const Table& table) {
  HASHERY_ASSIGN_OR_RETURN(const Record layout, RecordLayout(device, table));
  std::string bytes;
  for (const Bytes part : layout.Parts()) AppendBytes(bytes, part);
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Effect> effects,
                           DecodeChange(BytesIn(bytes), table.rows().arrays()));
  RowLedger ledger(table.spec());
  for (const Effect& each : effects) HASHERY_RETURN_IF_ERROR(ledger.Apply(each));
  return ledger;
}

// In the session's turn.
std::future<absl::Status> WhenStored(Session& session) {
  const auto stored = std::make_shared<std::promise<absl::Status>>();
  session.WhenLogged([stored](const absl::Status& status) { stored->set_value(status); });
  return stored->get_future();
}

}  // namespace

// Dropping it before it has a name leaves nothing behind.
struct Replica::NewCopy {
  NewCopy() = default;
  NewCopy(const NewCopy&) = delete;
  NewCopy& operator=(const NewCopy&) = delete;
  ~NewCopy() {
    if (folder == nullptr) return;
    if (session) session->Retire();
    if (draft) draft->Close().IgnoreError();
    DataDirectory::Discard(folder);
  }

  std::string name;
  FileHeader header{FileKind::kSnapshot};
  DataDirectory::Folder folder;
  std::shared_ptr<MemoryQuotas::Account> account;
  // Until the copy is whole.
  std::optional<Loader> loader;
  std::shared_ptr<LogWriter> draft;
  // From then on.
  SessionPtr session;
};

Replica::Replica(Runtime& runtime) : runtime_(runtime), context_(runtime.context()) {}

Replica::~Replica() {
  for (auto& [id, entry] : entries_) {
    entry.copy.reset();
    if (entry.is_unloaded) runtime_.keeper().ReloadLater(entry.named);
  }
}

std::vector<HeldCopy> Replica::Survey() {
  std::vector<HeldCopy> copies;
  for (const SessionPtr& session : runtime_.catalog().AllOnceSettled()) {
    Entry& entry = entries_[session->id()];
    entry.named = session;
    HeldCopy& copy = copies.emplace_back(HeldCopy{.id = session->id(),
                                                  .name = session->name(),
                                                  .serial = session->files()->serial(),
                                                  .is_replicated = session->is_replicated()});
    session
        ->CallBetweenBatches([&]() -> absl::Status {
          HASHERY_RETURN_IF_ERROR(session->Open().status());
          entry.loads = session->loads();
          copy.version = session->journal().history.latest();
          if (copy.is_replicated) unstored_[copy.id] = WhenStored(*session);
          return absl::OkStatus();
        })
        .IgnoreError();
  }
  return copies;
}

Replica::Entry* Replica::Find(uint64_t id) {
  const auto entry = entries_.find(id);
  return entry == entries_.end() || passed_over_.contains(id) ? nullptr : &entry->second;
}

Replica::SessionPtr Replica::TargetOf(const Entry& entry) {
  return entry.copy ? entry.copy->session : entry.named;
}

absl::Status Replica::PassOverOnError(uint64_t id, const absl::Status& status) {
  if (status.ok()) return status;
  Entry& entry = entries_.at(id);
  const std::string name = entry.copy ? entry.copy->name : entry.named ? entry.named->name() : "";
  // A session whose definition has not arrived may be replicated.
  bool is_replicated = entry.named == nullptr || entry.named->is_replicated();
  if (entry.copy && entry.copy->loader && entry.copy->loader->spec()) {
    is_replicated = entry.copy->loader->spec()->table.durability == Durability::kReplicated;
  }
  entry.copy.reset();
  passed_over_.insert(id);
  newly_failed_.push_back(id);
  const absl::Status cause =
      WithContext(status, absl::StrCat("cannot follow the session ", Quoted(name)));
  if (failures_.insert_or_assign(id, Failure{cause, is_replicated}).second) {
    context_.options.log({LogEvent::Level::kError, "cannot_follow",
                          absl::StrCat(cause.message(), "; it will be copied again"), name});
  }
  return absl::OkStatus();
}

absl::Status Replica::Take(uint64_t id, const BeginCopy& step) {
  HASHERY_RETURN_IF_ERROR(ValidateName("session name", step.name));
  passed_over_.erase(id);
  return PassOverOnError(id, Begin(id, entries_[id], step));
}

absl::Status Replica::Begin(uint64_t id, Entry& entry, const BeginCopy& step) {
  entry.copy = std::make_unique<NewCopy>();
  entry.ledger.reset();
  unstored_.erase(id);
  NewCopy& copy = *entry.copy;
  copy.name = step.name;
  // One that has been unloaded was kept aside before that.
  if (step.keep_aside && entry.named && !entry.is_unloaded) {
    HASHERY_RETURN_IF_ERROR(KeepAside(runtime_, *entry.named));
  }
  copy.header = {FileKind::kSnapshot, step.file_id, 1};
  HASHERY_ASSIGN_OR_RETURN(copy.folder, runtime_.directory().NewFolder(id));
  copy.account = std::make_shared<MemoryQuotas::Account>(context_.quotas, step.name);
  copy.loader.emplace(context_, copy.account, [](int64_t /*bytes*/) { return absl::OkStatus(); });
  return absl::OkStatus();
}

absl::Status Replica::Take(uint64_t id, std::span<const Bytes> frames, const Owner& owner) {
  Entry* const entry = Find(id);
  if (entry == nullptr) return absl::OkStatus();
  const bool is_loading = entry->copy && entry->copy->loader;
  return PassOverOnError(
      id, is_loading ? Load(*entry, frames, owner) : Apply(id, *entry, frames, owner));
}

absl::Status Replica::Load(Entry& entry, std::span<const Bytes> frames, const Owner& owner) {
  NewCopy& copy = *entry.copy;
  Loader& loader = *copy.loader;
  for (const Bytes frame : frames) {
    const bool is_first = !loader.spec();
    if (is_first) {
      HASHERY_RETURN_IF_ERROR(MakeRoomIfFull(entry, loader.BeginCopy(copy.header, frame)));
    }
    if (is_first && loader.spec()->table.durability != Durability::kNone) {
      HASHERY_ASSIGN_OR_RETURN(AppendableFile file, copy.folder->BeginDraft(copy.header));
      copy.draft =
          std::make_shared<LogWriter>(context_.disk, std::move(file), LogWriter::Options());
    }
    if (copy.draft) {
      Record record =
          RecordOf(is_first ? FrameType::kDefinition : FrameType::kChange, frame, owner);
      HASHERY_RETURN_IF_ERROR(copy.draft->Reserve(record.frame_bytes(), kSpareDiskBytes));
      copy.draft->Append(std::move(record));
    }
    if (!is_first) HASHERY_RETURN_IF_ERROR(MakeRoomIfFull(entry, loader.AddToCopy(frame)));
  }
  return absl::OkStatus();
}

// The next copy then has the old one's memory. The old one's files stay until it is whole.
absl::Status Replica::MakeRoomIfFull(Entry& entry, const absl::Status& loaded) {
  if (!absl::IsResourceExhausted(loaded) || entry.named == nullptr || entry.is_unloaded) {
    return loaded;
  }
  Session& old = *entry.named;
  if (!old.problem().ok() || !runtime_.keeper().Save(old).ok()) return loaded;
  const MutexLock lock(old.upkeep_mutex());
  std::shared_ptr<LogWriter> log;
  HASHERY_RETURN_IF_ERROR(old.CallBetweenBatches([&] {
    old.SetProblem(absl::UnavailableError("it is being copied from the primary again"));
    log = old.Unload();
    return absl::OkStatus();
  }));
  entry.is_unloaded = true;
  if (log) log->Close().IgnoreError();
  return loaded;
}

absl::Status Replica::Finish(Entry& entry) {
  NewCopy& copy = *entry.copy;
  Loader& loader = *copy.loader;
  if (!loader.spec()) return InvalidArgument("the copy has no definition");
  const std::shared_ptr<LogWriter> draft = std::exchange(copy.draft, nullptr);
  if (draft) {
    draft->Append(Record(FrameType::kEnd));
    // The disk flushes while the device builds the index.
    draft->When(LogWriter::Stage::kFlushed, [](const absl::Status& /*close_says*/) {});
  }
  absl::Status status = MakeRoomIfFull(entry, loader.FinishTable());
  if (draft) status.Update(draft->Close());
  HASHERY_RETURN_IF_ERROR(status);
  HASHERY_RETURN_IF_ERROR(loader.PublishCopy(*copy.folder));
  Keeper& keeper = runtime_.keeper();
  copy.session = keeper.NewSession(copy.name, loader.spec(), copy.folder, 0, copy.account);
  HASHERY_RETURN_IF_ERROR(loader.InstallIn(*copy.session));
  copy.loader.reset();
  entry.loads = copy.session->loads();
  keeper.Resume(*copy.session);
  return absl::OkStatus();
}

absl::Status Replica::Apply(uint64_t id, Entry& entry, std::span<const Bytes> frames,
                            const Owner& owner) {
  const SessionPtr session = TargetOf(entry);
  if (session == nullptr) return InvalidArgument("it has no copy to change");
  return session->CallBetweenBatches([&]() -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(Table* const table, session->Open());
    if (session->loads() != entry.loads) return absl::AbortedError("it was reloaded from disk");
    const std::vector<ColumnSpec> columns = table->spec().columns;
    const IndexKind index = table->spec().index;
    const bool was_frozen = table->is_frozen();
    absl::Status status;
    // An effect may own memory, which the device reads until the Wait.
    std::vector<std::vector<Effect>> effects(frames.size());
    for (size_t i = 0; i < frames.size() && status.ok(); ++i) {
      status = ApplyInTurn(entry, *session, *table, frames[i], owner, effects[i]);
    }
    status.Update(context_.device.Wait());
    // The table may be half changed, and only its files are sound.
    if (!session->problem().ok()) return status;
    const bool is_redefined = table->spec().columns != columns || table->spec().index != index ||
                              !std::ranges::equal(table->spec().columns, columns, {},
                                                  &ColumnSpec::placement, &ColumnSpec::placement) ||
                              table->is_frozen() != was_frozen;
    if (is_redefined) session->Redefine();
    // The waiter keeps the bytes counted until the disk has them, which slows a feed that outruns
    // it.
    const bool has_log = HasLog(session->spec().durability);
    session->WhenVisible(has_log        ? Session::Access::kRead
                         : is_redefined ? Session::Access::kRedefine
                                        : Session::Access::kWrite,
                         [owner](const absl::Status& /*fenced*/) {});
    if (session->is_replicated()) unstored_[id] = WhenStored(*session);
    return status;
  });
}

absl::Status Replica::ApplyInTurn(Entry& entry, Session& session, Table& table, Bytes change,
                                  const Owner& owner, std::vector<Effect>& effects) {
  HASHERY_ASSIGN_OR_RETURN(effects, DecodeChange(change, table.rows().arrays()));
  if (!entry.ledger) {
    HASHERY_ASSIGN_OR_RETURN(entry.ledger, LedgerOf(context_.device, table));
  }
  for (const Effect& each : effects) HASHERY_RETURN_IF_ERROR(entry.ledger->Apply(each));
  Record record = RecordOf(FrameType::kChange, change, owner);
  if (const std::shared_ptr<LogWriter>& log = session.journal().log) {
    HASHERY_RETURN_IF_ERROR(log->Reserve(record.frame_bytes()));
  }
  if (absl::Status applied = ApplyEffects(table, effects); !applied.ok()) {
    session.Fence(applied);
    return applied;
  }
  session.CommitCopy(std::move(record), effects);
  return absl::OkStatus();
}

absl::Status Replica::Take(uint64_t id, const CaughtUp& step) {
  Entry* const entry = Find(id);
  if (entry == nullptr) return absl::OkStatus();
  if (entry->copy && entry->copy->loader) {
    if (const absl::Status whole = Finish(*entry); !whole.ok()) return PassOverOnError(id, whole);
  }
  if (const SessionPtr session = TargetOf(*entry)) session->ExpectVersions(step.epoch_start);
  failures_.erase(id);
  return absl::OkStatus();
}

absl::Status Replica::Take(uint64_t id, const GiveName& step) {
  Catalog& catalog = runtime_.catalog();
  Entry& entry = entries_[id];
  // The serial 0 only moves the named copy out of another session's way.
  const bool names_copy = step.serial != 0 && entry.copy;
  const SessionPtr session = names_copy ? entry.copy->session : entry.named;
  // The failure may have cost the session a copy, or writes that its new name promises.
  if (session == nullptr || (step.serial != 0 && passed_over_.contains(id))) {
    return absl::AbortedError(absl::StrCat("the session ", Quoted(step.name), " is not whole"));
  }
  const uint64_t serial = step.serial != 0 ? step.serial : session->files()->serial();
  if (const auto stored = unstored_.find(id); stored != unstored_.end()) stored->second.wait();
  // A table that is published is on disk before it replaces another, as on the primary.
  HASHERY_RETURN_IF_ERROR(runtime_.keeper().Save(*session));

  const SessionPtr holder = catalog.Find(step.name).value_or(nullptr);
  if (holder && holder->id() != id) {
    if (step.keep_aside) HASHERY_RETURN_IF_ERROR(KeepAside(runtime_, *holder));
    // Only a session of another term can be in the way with a later serial.
    if (holder->files()->serial() > serial) HASHERY_RETURN_IF_ERROR(Remove(holder->id(), false));
  }
  if (names_copy) {
    // From here on the directory removes the folder if it has to.
    entry.copy->folder = nullptr;
    entry.copy.reset();
    // No moment may have two folders for one session, so the new one first takes the old one's
    // place.
    if (const SessionPtr old = entry.named) {
      HASHERY_RETURN_IF_ERROR(catalog.Mirror(session, old->name(), old->files()->serial()));
      entry.is_unloaded = false;
    }
    entry.named = session;
  }
  if (session->name() != step.name || session->files()->serial() != serial) {
    HASHERY_RETURN_IF_ERROR(catalog.Mirror(session, step.name, serial));
  }
  return holder && holder->id() != id ? Remove(holder->id(), false) : absl::OkStatus();
}

absl::Status Replica::Take(uint64_t id, const Drop& step) { return Remove(id, step.keep_aside); }

absl::Status Replica::Remove(uint64_t id, bool keep_aside) {
  const SessionPtr session = entries_[id].named;
  if (session && !session->is_retired()) {
    if (keep_aside) HASHERY_RETURN_IF_ERROR(KeepAside(runtime_, *session));
    HASHERY_RETURN_IF_ERROR(runtime_.catalog().Remove(session));
  }
  entries_.erase(id);
  failures_.erase(id);
  passed_over_.erase(id);
  unstored_.erase(id);
  return absl::OkStatus();
}

std::vector<uint64_t> Replica::AwaitStored() {
  for (auto& [id, stored] : std::exchange(unstored_, {})) {
    PassOverOnError(id, stored.get()).IgnoreError();
  }
  return std::exchange(newly_failed_, {});
}

absl::Status Replica::problem(bool only_replicated) const {
  for (const auto& [id, failure] : failures_) {
    if (failure.is_replicated || !only_replicated) return failure.cause;
  }
  return absl::OkStatus();
}

}  // namespace hashery::replication

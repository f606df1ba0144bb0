#include "engine/session/loader.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_replace.h"
#include "engine/batching/action_job.h"
#include "engine/storage/definition.h"

namespace hashery {
namespace {

constexpr int64_t kRowNumberBytes = sizeof(uint32_t);
constexpr int64_t kSmallWriteBytes = int64_t{64} << 10;
constexpr int64_t kLargestPieceBytes = int64_t{4} << 20;
// What the device needs for each listed row, beside its value.
constexpr int64_t kScratchBytesPerRow = 16;
constexpr const char* kCopyInErrors = "the primary's copy";

}  // namespace

Loader::Loader(JobContext& context, std::shared_ptr<MemoryQuotas::Account> account,
               std::function<absl::Status(int64_t)> progress)
    : context_(context), account_(std::move(account)), progress_(std::move(progress)) {
  BeginReplay();
}

void Loader::BeginReplay() {
  std::shared_ptr<RequestWindow>& window = loaded_.journal.window;
  window = std::make_shared<RequestWindow>(context_.kept_results, context_.options.request_window);
  replay_.emplace(static_cast<RowSink&>(*this), window.get());
}

Loader::~Loader() { DropTable(); }

void Loader::DropTable() {
  if (loaded_.table == nullptr) return;
  CallOnDevice(context_.batcher, [this] {
    loaded_.table.reset();
    return absl::OkStatus();
  }).IgnoreError();
}

// A table may once have had far more rows or columns than it ends with, or had them elsewhere. If
// those do not fit, one pass over the files finds what remains at the end, and another loads only
// that.
absl::Status Loader::Read(absl::FunctionRef<absl::Status(Replay&)> read) {
  const auto load = [&] {
    HASHERY_RETURN_IF_ERROR(read(*replay_));
    return FinishTable();
  };
  absl::Status status = load();
  if (!absl::IsResourceExhausted(status)) return status;
  DropTable();
  RowSink nowhere;
  Replay survey(nowhere);
  HASHERY_RETURN_IF_ERROR(read(survey));
  if (survey.layout().end >= end_ && survey.drops().empty() && !survey.has_moved_a_column()) {
    return status;
  }
  all_drops_ = survey.drops();
  for (const ColumnSpec& column : survey.spec()->table.columns) {
    last_placements_[column.name] = column.placement;
  }
  row_limit_ = survey.layout().end;
  end_ = 0;
  BeginReplay();
  return load();
}

absl::Status Loader::Recover(const SessionFiles& files) {
  HASHERY_RETURN_IF_ERROR(Read([&](Replay& replay) { return replay.ReadSession(files); }));
  HASHERY_ASSIGN_OR_RETURN(loaded_.log, replay_->ResumeLog(files));
  FinishJournal(files, replay_->generation());
  return absl::OkStatus();
}

absl::Status Loader::Adopt(const SessionFiles& files) {
  source_ = Table::LoadSource::kUser;
  HASHERY_RETURN_IF_ERROR(Read([&](Replay& replay) -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<File> draft,
                             files.OpenDraft(FileKind::kSnapshot, OpenMode::kRead));
    const std::string path = QuotedPath(draft->path());
    const absl::Status read = replay.ReadSnapshot(std::move(draft));
    // The sender knows nothing of the server's copy.
    return {read.code(), absl::StrReplaceAll(read.message(), {{path, "the backup"}})};
  }));
  const bool is_written = replay_->layout().end > 0 || replay_->history().latest().number > 0;
  const bool keeps_no_rows = spec()->table.durability == Durability::kNone && is_written;
  HASHERY_RETURN_IF_ERROR(PublishDraft(files, !keeps_no_rows));
  Journal& journal = loaded_.journal;
  // A new session has no earlier versions to keep clear of.
  if (!is_written) journal.epoch_start = 0;
  // The version on disk stands for the empty table.
  if (keeps_no_rows) journal.history.Advance(journal.VersionAfter(1));
  return absl::OkStatus();
}

absl::Status Loader::BeginCopy(const FileHeader& header, Bytes definition) {
  is_copy_ = true;
  return replay_->BeginSnapshot(header, {FrameType::kDefinition, definition}, kCopyInErrors);
}

absl::Status Loader::AddToCopy(Bytes change) {
  return replay_->ApplyChange({FrameType::kChange, change}, kCopyInErrors);
}

absl::Status Loader::PublishCopy(const SessionFiles& files) {
  return PublishDraft(files, spec()->table.durability != Durability::kNone);
}

absl::Status Loader::PublishDraft(const SessionFiles& files, bool keeps_rows) {
  const FileHeader header{FileKind::kSnapshot, replay_->session_id(), replay_->generation()};
  const SessionSpec definition = spec()->WithIndex(replay_->layout().index);
  HASHERY_RETURN_IF_ERROR(
      keeps_rows ? files.PublishDraft(FileKind::kSnapshot, header.generation)
                 : files.Create(header, {EncodeDefinition(definition), Record(FrameType::kEnd)}));
  if (HasLog(definition.table.durability)) {
    HASHERY_ASSIGN_OR_RETURN(loaded_.log, files.CreateLog(header.session_id, header.generation));
  }
  FinishJournal(files, header.generation);
  return absl::OkStatus();
}

absl::Status Loader::InstallIn(Session& session) {
  return session.CallBetweenBatches([&] {
    if (!session.is_retired()) session.Install(std::move(loaded_));
    return absl::OkStatus();
  });
}

TableSpec Loader::FollowArrays(const TableSpec& stored) {
  pending_.assign(arrays_.emplace(stored).count(), {});
  left_out_ = 0;
  TableSpec loaded = stored;
  loaded.columns.clear();
  for (int array = kFirstColumnArray; const ColumnSpec& column : stored.columns) {
    const auto so_far = replay_->drops().find(column.name);
    if (all_drops_[column.name] > (so_far == replay_->drops().end() ? 0 : so_far->second)) {
      left_out_ |= ArrayBit(array);
    } else {
      loaded.columns.push_back(column);
      if (const auto last = last_placements_.find(column.name); last != last_placements_.end()) {
        loaded.columns.back().placement = last->second;
      }
    }
    ++array;
  }
  return loaded;
}

absl::Status Loader::SetColumns(const TableSpec& spec) {
  // A new column's default depends on the keys, so those must be on the device.
  HASHERY_RETURN_IF_ERROR(SendAllPending());
  const TableSpec table = FollowArrays(spec);
  return CallOnDevice(context_.batcher, [&] {
    HASHERY_RETURN_IF_ERROR(loaded_.table->SetColumns(table.columns, source_));
    return context_.device.Wait();
  });
}

absl::Status Loader::Begin(const SessionSpec& spec) {
  const TableSpec table = FollowArrays(spec.table);
  pending_candidates_ = {};
  return CallOnDevice(context_.batcher, [&]() -> absl::Status {
    TableOptions options = TableOptions::Default();
    options.reserve_capacity = false;
    options.may_grow_to = [account = account_](int64_t bytes) { return account->RaiseTo(bytes); };
    HASHERY_ASSIGN_OR_RETURN(loaded_.table, Table::Create(context_.device, table, options));
    return absl::OkStatus();
  });
}

absl::Status Loader::Write(const effect::Write& write, int64_t end) {
  end_ = std::max(end_, std::min(end, row_limit_));
  for (auto [array, values] : write.ByArray(*arrays_)) {
    if ((left_out_ & ArrayBit(array)) != 0) continue;
    std::vector<uint64_t> stamps;
    if (array == kLastWriteArray && source_ == Table::LoadSource::kUser) {
      values = ClampStamps(values, stamps);
    }
    if (std::ssize(values) > kSmallWriteBytes && end <= row_limit_) {
      HASHERY_RETURN_IF_ERROR(SendPending(array));
      HASHERY_RETURN_IF_ERROR(Send(array, write.first, write.rows, values));
    } else {
      HASHERY_RETURN_IF_ERROR(AddPending(array, write, values));
    }
  }
  return absl::OkStatus();
}

absl::Status Loader::ChangeCandidates(const CandidateChange& change) {
  PendingCandidates& pending = pending_candidates_;
  if (change.forgotten > 0 || change.remaining == 0 || std::ssize(change.keys) > kSmallWriteBytes) {
    HASHERY_RETURN_IF_ERROR(SendPendingCandidates());
    return SendCandidates(change);
  }
  AppendBytes(pending.keys, change.keys);
  AppendBytes(pending.counts, change.counts);
  pending.remaining = change.remaining;
  return std::ssize(pending.keys) > kSmallWriteBytes ? SendPendingCandidates() : absl::OkStatus();
}

absl::Status Loader::SendPendingCandidates() {
  const PendingCandidates pending = std::exchange(pending_candidates_, {});
  if (pending.keys.empty()) return absl::OkStatus();
  return SendCandidates({BytesIn(pending.keys), BytesIn(pending.counts), 0, pending.remaining});
}

absl::Status Loader::SendCandidates(const CandidateChange& change) {
  return CallOnDevice(context_.batcher, [&] {
    absl::Status status = loaded_.table->candidates()->Load(change);
    status.Update(context_.device.Wait());
    return status;
  });
}

// A backup from a machine whose clock was ahead would otherwise keep its keys until that time.
Bytes Loader::ClampStamps(Bytes stamps, std::vector<uint64_t>& storage) {
  const auto now = static_cast<uint64_t>(WallTime().count());
  storage.resize(stamps.size() / sizeof(uint64_t));
  for (int64_t i = 0; i < std::ssize(storage); ++i) {
    const auto stamp = NumberAt<uint64_t>(stamps, i);
    has_clamped_stamps_ = has_clamped_stamps_ || stamp > now;
    storage[i] = std::min(stamp, now);
  }
  return std::as_bytes(std::span(storage));
}

absl::Status Loader::AddPending(int array, const effect::Write& write, Bytes values) {
  Pending& pending = pending_[array];
  const int64_t width = arrays_->width(array);
  for (int64_t i = 0; i < write.count; ++i) {
    const int64_t row =
        write.first == effect::Write::kListed ? NumberAt<uint32_t>(write.rows, i) : write.first + i;
    if (row >= row_limit_) continue;
    AppendNumbers(pending.rows, static_cast<uint32_t>(row));
    AppendBytes(pending.values, values.subspan(i * width, width));
    if (std::ssize(pending.rows) + std::ssize(pending.values) > kLargestPieceBytes) {
      HASHERY_RETURN_IF_ERROR(SendPending(array));
    }
  }
  return absl::OkStatus();
}

absl::Status Loader::SendPending(int array) {
  const Pending pending = std::exchange(pending_[array], {});
  if (pending.rows.empty()) return absl::OkStatus();
  return Send(array, effect::Write::kListed, BytesIn(pending.rows), BytesIn(pending.values));
}

absl::Status Loader::SendAllPending() {
  for (int array = 0; array < arrays_->count(); ++array) {
    HASHERY_RETURN_IF_ERROR(SendPending(array));
  }
  return absl::OkStatus();
}

absl::Status Loader::Send(int array, int64_t first, Bytes rows, Bytes values) {
  const int64_t width = arrays_->width(array);
  const int64_t total = std::ssize(values) / width;
  const int target = array - std::popcount(left_out_ & (ArrayBit(array) - 1));
  // A piece fits in the memory that tables leave free for requests.
  const int64_t piece_bytes = std::min(kLargestPieceBytes, context_.device.budget().limit() / 32);
  const int64_t most = std::max<int64_t>(piece_bytes / (width + kScratchBytesPerRow), 1);
  for (int64_t done = 0; done < total; done += most) {
    const int64_t count = std::min(most, total - done);
    const Bytes piece = values.subspan(done * width, count * width);
    HASHERY_RETURN_IF_ERROR(CallOnDevice(context_.batcher, [&] {
      Table& table = *loaded_.table;
      HASHERY_RETURN_IF_ERROR(table.GrowForLoad(end_, source_));
      if (first == effect::Write::kListed) {
        HASHERY_RETURN_IF_ERROR(table.LoadListed(
            target, rows.subspan(done * kRowNumberBytes, count * kRowNumberBytes), piece));
      } else {
        HASHERY_RETURN_IF_ERROR(table.LoadRange(target, first + done, piece));
      }
      return context_.device.Wait();
    }));
  }
  return absl::OkStatus();
}

absl::Status Loader::FinishTable() {
  HASHERY_RETURN_IF_ERROR(SendPendingCandidates());
  HASHERY_RETURN_IF_ERROR(SendAllPending());
  return CallOnDevice(context_.batcher, [&] {
    Table& table = *loaded_.table;
    HASHERY_RETURN_IF_ERROR(table.FinishLoad(replay_->layout(), source_));
    // A table that has lost its rows is trained from the start.
    const TableSpec& stored = replay_->spec()->table;
    const bool starts_again = stored.durability == Durability::kNone &&
                              source_ == Table::LoadSource::kDataDirectory && !is_copy_;
    for (int number = 0; const ColumnSpec& column : stored.columns) {
      table.SetSteps(number++, starts_again ? 0 : column.steps);
    }
    if (source_ == Table::LoadSource::kUser) HASHERY_RETURN_IF_ERROR(table.GrowAfterLoad());
    HASHERY_RETURN_IF_ERROR(table.SetFrozen(replay_->spec()->frozen));
    return context_.device.Wait();
  });
}

void Loader::FinishJournal(const SessionFiles& files, uint64_t generation) {
  loaded_.journal = {
      .session_id = replay_->session_id(),
      .history = replay_->history(),
      .snapshot_generation = generation,
      .window = loaded_.journal.window,
      .closed_bytes = files.DiskBytes() - (loaded_.log ? loaded_.log->end.offset : 0)};
  loaded_.journal.BeginEpoch();
}

}  // namespace hashery

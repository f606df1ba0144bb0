#include "engine/session/snapshot.h"

#include <algorithm>

#include "engine/storage/definition.h"

namespace hashery {
namespace {

using Stage = LogWriter::Stage;

constexpr int kMostPagesInOneTurn = 32;
// A log's flush may have to wait for this much of the snapshot.
constexpr int64_t kMostUnflushedBytes = int64_t{32} << 20;

}  // namespace

absl::Status SnapshotWriter::OnTable(absl::FunctionRef<absl::Status(Table&)> work) {
  if (stopping_) return ShuttingDown();
  if (session_.is_retired()) return SessionNotFound(session_.name());
  return session_.CallBetweenBatches([&]() -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(Table* const table, session_.Open());
    return work(*table);
  });
}

absl::Status SnapshotWriter::WriteDraft() {
  absl::Status status = Write();
  std::shared_ptr<LogWriter> log;
  status.Update(session_.CallBetweenBatches([&] {
    Journal& journal = session_.journal();
    journal.ReplaceWriter(journal.open_snapshot, nullptr);
    log = journal.log;
    writes_ = journal.writes;
    return session_.problem();
  }));
  // The pages hold the results of writes that only the log can complete.
  if (status.ok() && log) status = log->WaitFor(Stage::kFlushed);
  if (status.ok()) draft_->Append(Record(FrameType::kEnd));
  if (draft_) status.Update(draft_->Close());
  if (!status.ok()) session_.files()->RemoveDraft(FileKind::kSnapshot);
  return status;
}

absl::Status SnapshotWriter::Write() {
  int64_t expected_bytes = 0;
  HASHERY_RETURN_IF_ERROR(OnTable([&](Table& table) {
    const Journal& journal = session_.journal();
    header_.session_id = journal.session_id;
    header_.generation = journal.generation() + 1;
    expected_bytes = journal.LiveBytes(table);
    return absl::OkStatus();
  }));
  const SessionFiles& files = *session_.files();
  HASHERY_ASSIGN_OR_RETURN(AppendableFile file, files.BeginDraft(header_));
  draft_ = std::make_shared<LogWriter>(context_.disk, std::move(file), LogWriter::Options());
  HASHERY_RETURN_IF_ERROR(draft_->Reserve(expected_bytes));
  if (HasLog(session_.spec().durability)) {
    HASHERY_ASSIGN_OR_RETURN(next_log_, files.CreateLog(header_.session_id, header_.generation));
  }

  HASHERY_RETURN_IF_ERROR(OnTable([this](Table& table) { return Begin(table); }));
  if (old_log_) HASHERY_RETURN_IF_ERROR(old_log_->Close());
  while (!pages_->is_done()) {
    HASHERY_RETURN_IF_ERROR(AddPages());
    HASHERY_RETURN_IF_ERROR(WaitForDisk());
  }
  return absl::OkStatus();
}

absl::Status SnapshotWriter::Begin(Table& table) {
  HASHERY_ASSIGN_OR_RETURN(Record layout, RecordLayout(context_.device, table));
  Journal& journal = session_.journal();
  auto changes = SnapshotPages::Changes::kInALog;
  if (next_log_) {
    HASHERY_RETURN_IF_ERROR(journal.log->Reserve(Record::kFrameHeaderBytes));
    old_log_ = session_.SwitchLog(*std::move(next_log_));
  } else {
    journal.ReplaceWriter(journal.open_snapshot, draft_);
    changes = SnapshotPages::Changes::kBetweenPages;
  }
  pages_.emplace(context_, session_, table, std::move(layout), changes, *draft_);
  return absl::OkStatus();
}

absl::Status SnapshotWriter::AddPages() {
  absl::Status status = OnTable([this](Table& table) {
    draft_->Hold();
    return pages_->AddPages(session_.journal(), table, *draft_, /*may_stage=*/true);
  });
  status.Update(pages_->FetchStaged());
  draft_->Release(status);
  return status;
}

absl::StatusOr<Record> RecordLayout(Device& device, const Table& table) {
  const RowStore& rows = table.rows();
  const int64_t erased_count = rows.end() - rows.size();
  const bool has_free_list = table.spec().reuse_rows || erased_count == 0;
  HASHERY_ASSIGN_OR_RETURN(
      RowDownload download,
      RowDownload::Create(
          device, rows, {.row_numbers = erased_count, .listed = has_free_list ? 0 : erased_count}));
  RowSet erased{erased_count, rows.next_rows().free_list};
  if (!has_free_list) {
    HASHERY_ASSIGN_OR_RETURN(erased, download.ErasedRows());
  }
  const effect::Release release{download.Numbers(erased)};
  HASHERY_RETURN_IF_ERROR(device.Wait());

  const TableStats stats = table.stats();
  Record layout(FrameType::kChange);
  AddEffect(layout, effect::Extend{rows.end()});
  AddEffect(layout, release, download.owner());
  AddEffect(layout, effect::SetTotals{stats.evicted, stats.expired});
  if (const int64_t clock = table.frequency_clock(); clock > 0) {
    AddEffect(layout, effect::SetClock{clock});
  }
  if (stats.candidates > 0) {
    HASHERY_ASSIGN_OR_RETURN(const auto candidates, table.candidates()->DownloadAll());
    AddEffect(layout, candidates->change, candidates);
  }
  rows.history().ForEachNote(
      [&](const effect::Note& note, const auto& owner) { AddEffect(layout, note, owner); });
  return layout;
}

SnapshotPages::SnapshotPages(JobContext& context, Session& session, const Table& table,
                             Record layout, Changes changes, ChangeSink& sink)
    : context_(context),
      changes_(changes),
      definition_(session.live_definition()),
      end_row_(table.rows().end()),
      matched_bytes_(session.journal().recorded_bytes) {
  const Journal& journal = session.journal();
  for (uint8_t number = 0; const ColumnSpec& column : table.spec().columns) {
    const bool has_stepped = column.steps != definition_->table.columns[number].steps;
    if (has_stepped) AddEffect(layout, effect::SetSteps{number, column.steps});
    ++number;
  }
  for (const SessionVersion& last : journal.history.epochs()) {
    AddEffect(layout, effect::SetVersion{last});
  }
  journal.window->AddEffectsTo(layout);
  sink.Append(EncodeDefinition(*definition_));
  sink.Append(std::move(layout));
}

// It reads at least as fast as traffic writes, which bounds how far the log grows meanwhile.
absl::Status SnapshotPages::AddPages(const Journal& journal, const Table& table, ChangeSink& sink,
                                     bool may_stage) {
  const RowStore& rows = table.rows();
  const int64_t row_bytes = rows.arrays().RowBytes(rows.arrays().all()) + int64_t{sizeof(uint32_t)};
  const int64_t page_bytes =
      std::min(context_.options.snapshot_page_bytes, context_.device.budget().limit() / 64);
  const int64_t page_rows = std::max<int64_t>(page_bytes / row_bytes, 1);
  // Rows past a clear or a shrink are gone, and any that take their place are recorded as new.
  end_row_ = std::min(end_row_, rows.end());
  for (int page = 0; page < kMostPagesInOneTurn && next_row_ < end_row_; ++page) {
    if (page > 0 && matched_bytes_ >= journal.recorded_bytes) break;
    HASHERY_RETURN_IF_ERROR(FetchStaged());
    const int64_t count = std::min(page_rows, end_row_ - next_row_);
    Allowance::Share in_transit;
    if (may_stage && !context_.device.is_cpu())
      in_transit = context_.in_transit.Take(count * row_bytes);
    HASHERY_RETURN_IF_ERROR(AddPage(table, next_row_ + count, sink, std::move(in_transit)));
  }
  return absl::OkStatus();
}

absl::Status SnapshotPages::FetchStaged() {
  const OnLane lane(Lane::kCopies);
  std::optional<StagedPage> page = std::exchange(staged_, std::nullopt);
  return page ? page->download.Fetch() : absl::OkStatus();
}

// The arrays that a page holds: as the table numbers them, and as a replay will. With a log, every
// page is replayed before any change of columns. It then holds only the columns that the snapshot
// starts with and the table still has, and the log supplies or drops the others.
std::pair<ArraySet, ArraySet> SnapshotPages::PageArrays(const Table& table) const {
  const ArraySet all = table.rows().arrays().all();
  if (changes_ == Changes::kBetweenPages) return {all, all};
  const std::vector<ColumnSpec>& present = table.spec().columns;
  ArraySet replayed = all & (ArrayBit(kFirstColumnArray) - 1);
  // New columns go last, so those that remain come first, in their old order.
  int remaining = 0;
  for (int array = kFirstColumnArray; const ColumnSpec& column : definition_->table.columns) {
    if (remaining < std::ssize(present) && present[remaining] == column) {
      replayed |= ArrayBit(array);
      ++remaining;
    }
    ++array;
  }
  return {(all & (ArrayBit(kFirstColumnArray + remaining) - 1)) | table.rows().arrays().versions(),
          replayed | RowArrays(definition_->table).versions()};
}

// The page is staged if it has a share.
absl::Status SnapshotPages::AddPage(const Table& table, int64_t end, ChangeSink& sink,
                                    Allowance::Share in_transit) {
  const RowStore& rows = table.rows();
  const int64_t most = end - next_row_;
  HASHERY_ASSIGN_OR_RETURN(RowDownload download,
                           RowDownload::Create(context_.device, rows,
                                               {.row_numbers = most,
                                                .whole_rows = most,
                                                .listed = most,
                                                .is_staged = in_transit != nullptr}));
  HASHERY_ASSIGN_OR_RETURN(const RowSet live, download.LiveRows(next_row_, end));
  next_row_ = end;
  if (live.count == 0) return absl::OkStatus();
  const auto [in_table, in_replay] = PageArrays(table);
  effect::Write write = DownloadWrite(download, in_table, live);
  write.arrays = in_replay;
  HASHERY_RETURN_IF_ERROR(context_.device.Wait());
  Record page(FrameType::kChange);
  if (in_transit) page.BorrowAll();
  AddEffect(page, write, download.owner());
  matched_bytes_ += page.frame_bytes();
  sink.Append(std::move(page));
  if (in_transit) staged_ = StagedPage{std::move(in_transit), std::move(download)};
  return absl::OkStatus();
}

absl::Status SnapshotWriter::WaitForDisk() {
  const int64_t length = draft_->length();
  if (length - flushed_length_ < kMostUnflushedBytes) return draft_->WaitFor(Stage::kWritten);
  flushed_length_ = length;
  return draft_->WaitFor(Stage::kFlushed);
}

absl::Status SnapshotWriter::Publish() {
  const SessionFiles& files = *session_.files();
  if (absl::Status status = files.PublishDraft(FileKind::kSnapshot, generation()); !status.ok()) {
    files.RemoveDraft(FileKind::kSnapshot);
    return status;
  }
  files.KeepOnly(generation(), generation());
  session_.Count({.snapshots = 1});
  return session_.CallAndPublish([&] {
    Journal& journal = session_.journal();
    journal.snapshot_generation = generation();
    journal.closed_bytes = draft_->length();
    journal.writes_in_snapshot = writes_;
    journal.snapshot_time = std::chrono::steady_clock::now();
    return absl::OkStatus();
  });
}

}  // namespace hashery

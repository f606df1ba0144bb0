#include "engine/session/recorder.h"

namespace hashery {

int64_t WriteBounds::LogBytes(const RowArrays& arrays) const {
  // Two releases, a take, three writes, the totals, the clock, the candidates and the version.
  constexpr int64_t kMostEffects = 10;
  const int64_t stamped = arrays.stamps() == 0 ? 0 : named;
  const int64_t value_bytes =
      elements * arrays.RowBytes(arrays.all()) + stamped * arrays.RowBytes(arrays.stamps());
  return Record::kFrameHeaderBytes + (kMostEffects + results) * kEffectOverhead + result_bytes +
         (elements + released + stamped) * int64_t{sizeof(uint32_t)} + value_bytes +
         candidates() * arrays.candidate_bytes() + (has_runs ? RunMaskBytes(value_bytes) : 0) +
         Tracker::LogBytes(arrays, released);
}

effect::Write DownloadWrite(RowDownload& download, ArraySet arrays, const RowSet& rows) {
  return {arrays, rows.count, rows.list == nullptr ? rows.first : effect::Write::kListed,
          download.Numbers(rows), download.Values(arrays, rows)};
}

absl::StatusOr<Recorder> Recorder::Create(Device& device, Table& table, const WriteBounds& bounds) {
  Recorder recorder;
  recorder.table_ = &table;
  recorder.elements_ = bounds.elements;
  recorder.has_runs_ = bounds.has_runs;
  recorder.before_ = recorder.Now();
  const RowArrays& arrays = table.rows().arrays();
  const int64_t stamped = arrays.stamps() == 0 ? 0 : bounds.named;
  const int64_t updated = bounds.updates ? bounds.elements : stamped;
  HASHERY_ASSIGN_OR_RETURN(
      recorder.download_,
      RowDownload::Create(device, table.rows(),
                          {.row_numbers = bounds.elements + bounds.released + stamped,
                           .whole_rows = bounds.elements,
                           .stamps = stamped,
                           .listed = updated,
                           .batch = updated,
                           .runs = bounds.has_runs}));
  if (Candidates* const candidates = table.candidates()) {
    recorder.candidates_ = std::make_shared<Candidates::Download>();
    HASHERY_ASSIGN_OR_RETURN(
        recorder.candidates_->memory,
        device.Allocate(bounds.candidates() * arrays.candidate_bytes(), MemoryKind::kPinned));
    candidates->DownloadNextChangeTo(recorder.candidates_);
  }
  return recorder;
}

Recorder::State Recorder::Now() const {
  const TableStats stats = table_->stats();
  return {stats.end_row, stats.size,    table_->rows().next_rows().free_count,
          stats.evicted, stats.expired, table_->frequency_clock()};
}

absl::Status Recorder::Inserted(const int64_t* rows, const bool* inserted, ArraySet updated) {
  if (tracker_) updated = tracker_->Inserted(rows, inserted, elements_, updated);
  if (table_ == nullptr) return absl::OkStatus();
  const State now = Now();
  const int64_t evicted = now.evicted - before_.evicted;
  const int64_t added = now.size - before_.size + evicted;
  const int64_t fresh = now.end - before_.end;
  const ArraySet all = table_->rows().arrays().all();
  AddRelease(evicted);
  if (added > 0) Add(effect::Take{added});
  // The reused rows are still there, just above the top of the free list.
  HASHERY_RETURN_IF_ERROR(
      AddBatchWrite(all, {.count = added - fresh, .list = table_->rows().release_list()}));
  HASHERY_RETURN_IF_ERROR(AddBatchWrite(all, {.count = fresh, .first = before_.end}));
  if (updated != 0 && added < elements_) {
    HASHERY_ASSIGN_OR_RETURN(const RowSet others, download_->UpdatedRows(rows, inserted));
    HASHERY_RETURN_IF_ERROR(AddBatchWrite(updated, others));
  }
  AddTotals();
  before_ = now;
  return absl::OkStatus();
}

absl::Status Recorder::Pooled(const int32_t* rows) {
  HASHERY_RETURN_IF_ERROR(Inserted(nullptr, nullptr, 0));
  const ArraySet stamps = table_ == nullptr ? 0 : table_->rows().arrays().stamps();
  if (stamps == 0) return absl::OkStatus();
  HASHERY_ASSIGN_OR_RETURN(const RowSet named, download_->UpdatedRows(rows, nullptr));
  AddWrite(stamps, named);
  return absl::OkStatus();
}

absl::Status Recorder::Imported(const int64_t* rows) {
  if (tracker_) tracker_->Inserted(rows, nullptr, elements_, 0);
  if (table_ == nullptr) return absl::OkStatus();
  const int64_t end = Now().end;
  const int64_t passed_over = end - before_.end - elements_;
  Add(effect::Extend{end});
  AddRelease(passed_over);
  RowSet imported{.count = elements_, .first = before_.end};
  if (passed_over > 0) {
    HASHERY_ASSIGN_OR_RETURN(imported, download_->UpdatedRows(rows, nullptr));
  }
  AddWrite(table_->rows().arrays().all(), imported);
  AddTotals();
  return absl::OkStatus();
}

void Recorder::Erased() {
  if (table_ == nullptr) return;
  AddRelease(before_.size - Now().size);
  AddTotals();
  before_ = Now();
}

void Recorder::AddRelease(int64_t count) {
  if (count == 0) return;
  const uint32_t* listed = table_->rows().next_rows().free_list + before_.free_count;
  Add(effect::Release{download_->Numbers({count, listed})});
}

void Recorder::AddWrite(ArraySet arrays, const RowSet& rows) {
  if (rows.count > 0) Add(DownloadWrite(*download_, arrays, rows));
}

absl::Status Recorder::AddBatchWrite(ArraySet arrays, const RowSet& rows) {
  if (!has_runs_ || rows.count == 0) {
    AddWrite(arrays, rows);
    return absl::OkStatus();
  }
  // With no arrays, this reads only the rows' numbers.
  effect::Write write = DownloadWrite(*download_, 0, rows);
  write.arrays = arrays;
  write.has_runs = true;
  HASHERY_ASSIGN_OR_RETURN(write.values, download_->ValuesAsRuns(arrays, rows));
  Add(write);
  return absl::OkStatus();
}

void Recorder::AddTotals() {
  const State now = Now();
  if (now.frequency_clock != before_.frequency_clock) Add(effect::SetClock{now.frequency_clock});
  if (now.evicted == before_.evicted && now.expired == before_.expired) return;
  Add(effect::SetTotals{now.evicted, now.expired});
}

void Recorder::Remember(const RequestId& id, KeptResult result) {
  if (id.is_set()) results_.emplace_back(id, std::move(result));
}

Record Recorder::ToRecord() const {
  Record change(FrameType::kChange);
  const Owner rows = download_ ? download_->owner() : nullptr;
  for (const Effect& effect : effects_) {
    // A note's subject is not among the rows, and so must be copied.
    AddEffect(change, effect, std::holds_alternative<effect::Note>(effect) ? nullptr : rows);
  }
  if (candidates_ && candidates_->change.length() > 0) {
    AddEffect(change, candidates_->change, candidates_);
  }
  for (const auto& [id, result] : results_) {
    AddEffect(change, effect::Remember{id, BytesIn(*result)}, result);
  }
  for (const effect::Note& note : Notes()) AddEffect(change, note);
  return change;
}

std::vector<effect::Note> Recorder::Notes() const {
  return tracker_ ? tracker_->NotesOn(effects_) : std::vector<effect::Note>();
}

}  // namespace hashery

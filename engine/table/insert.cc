// An insert gives each key its row, in one of four ways, and then writes the columns.
//
//  - With on_missing=skip, a find is enough.
//  - Under admission, only the keys that have been named often enough are new (counts/).
//  - If the batch fits even if all its keys are new, the index may claim them in one pass.
//  - Otherwise the new keys are counted before anything changes, so that the table grows, evicts or
//    refuses by what the batch really adds.

#include <algorithm>

#include "engine/device/executor.h"
#include "engine/table/row_steps.h"
#include "engine/table/steps.h"
#include "engine/table/table.h"

namespace hashery {

absl::StatusOr<int64_t> Table::Insert(const InsertBatch& batch) {
  if (frequency_ && !frequency_->CanMerge(batch.request_ends)) {
    return absl::AbortedError("merged requests cannot age counts");
  }
  const bool adds = batch.on_missing != OnMissing::kSkip;
  const bool must_wait = candidates_ && batch.on_missing == OnMissing::kInsert;
  const bool claim =
      adds && FitsEvenIfAllAreNew(batch.count) && KeysAt(batch.keys).have_exact_fingerprints();
  const OnConflict rule = batch.columns.empty() ? OnConflict::kKeep : batch.on_conflict;
  const bool needs_occurrences = (adds && !claim) || rule == OnConflict::kReplace;
  HASHERY_ASSIGN_OR_RETURN(
      Occurrences occurrences,
      Occurrences::Create(device_, needs_occurrences ? batch.count : 0, index_options_.seed));
  std::optional<Sorter<uint32_t>> sorter;
  if (rule != OnConflict::kKeep && rule != OnConflict::kReplace) {
    HASHERY_ASSIGN_OR_RETURN(sorter, Sorter<uint32_t>::Create(device_, batch.count));
  }
  HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> ends, UploadRequestEnds(batch.request_ends));
  KeyAdmission admission(device_);
  KeyAdmission::Decision decision;
  if (must_wait) {
    HASHERY_ASSIGN_OR_RETURN(decision, Admit(batch, admission));
  } else if (adds) {
    HASHERY_ASSIGN_OR_RETURN(decision.change, PrepareToForget(batch.keys, batch.count, admission));
  }

  int64_t evicted = 0;
  const auto admitted = must_wait ? std::optional(std::ssize(decision.admitted)) : std::nullopt;
  if (adds && spec_.when_full == WhenFull::kEvict &&
      size() + admitted.value_or(batch.count) > size_limit()) {
    HASHERY_ASSIGN_OR_RETURN(evicted, EvictFor(batch, admitted, occurrences));
  }
  HASHERY_ASSIGN_OR_RETURN(const PlacedKeys placed, must_wait
                                                        ? PlaceAdmittedKeys(batch, admission)
                                                        : PlaceKeys(batch, claim, occurrences));
  ChangeCandidates(decision.change);
  WriteColumns(placed, batch, occurrences, sorter);
  StampWrite({placed.rows, placed.count, {ends.data(), ends.data() + ends.size()}});
  ReadColumns(placed, batch.returned);
  return evicted;
}

absl::StatusOr<RowSequence> Table::TakeNewRows(int64_t count, const NamedRows& named,
                                               const Candidates::Change& change) {
  HASHERY_RETURN_IF_ERROR(ReserveCandidates(change));
  if (spec_.when_full == WhenFull::kEvict && size() + count > size_limit()) {
    HASHERY_ASSIGN_OR_RETURN(Occurrences occurrences,
                             Occurrences::Create(device_, named.count, index_options_.seed));
    const uint32_t* first =
        occurrences.Find(Occurrences::Which::kFirst, {named.rows.data(), named.rows.width()});
    HASHERY_ASSIGN_OR_RETURN(
        const int64_t counts,
        ScanAndCount(device_, named.count, table_steps::CountDistinctKeys{first, named.rows}));
    HASHERY_RETURN_IF_ERROR(Evict(named, counts >> 32, count, nullptr).status());
  }
  if (count > 0) HASHERY_RETURN_IF_ERROR(GrowFor(count, 0, rows_.EndAfterTaking(count)));
  ChangeCandidates(change);
  return Take(count);
}

RowSequence Table::Take(int64_t count) {
  const RowSequence rows = rows_.next_rows();
  rows_.Take(count);
  if (frequency_) frequency_->Start(rows, count);
  return rows;
}

absl::StatusOr<KeyAdmission::Decision> Table::Admit(const InsertBatch& batch,
                                                    KeyAdmission& admission) {
  const Keys keys = KeysAt(batch.keys);
  index_->Find(keys, batch.count, rows_.stored_keys(), batch.rows);
  admission.Add({&*candidates_, keys, batch.count, batch.rows, spec_.admit_after});
  HASHERY_RETURN_IF_ERROR(admission.Decide());
  const KeyAdmission::Decision& decision = admission.decision(0);
  // An admitted key may have been a candidate between two of the requests.
  const int64_t most = candidates_->size() + decision.change.gained + std::ssize(decision.admitted);
  if (batch.request_ends.size() > 1 && most > candidates_->limit()) {
    return absl::AbortedError("merged requests cannot forget candidates");
  }
  HASHERY_RETURN_IF_ERROR(ReserveCandidates(decision.change));
  return decision;
}

absl::StatusOr<Candidates::Change> Table::PrepareToForget(const void* keys, int64_t count,
                                                          KeyAdmission& admission) {
  if (!candidates_ || candidates_->size() == 0) return Candidates::Change();
  admission.Add({&*candidates_, KeysAt(keys), count, BatchRows(), /*admit_after=*/1});
  HASHERY_RETURN_IF_ERROR(admission.Decide());
  HASHERY_RETURN_IF_ERROR(ReserveCandidates(admission.decision(0).change));
  return admission.decision(0).change;
}

absl::Status Table::ReserveCandidates(const Candidates::Change& change) {
  if (change.length == 0) return absl::OkStatus();
  std::optional<MemoryBudget::KeepSpare> spare;
  // A table at its limits must still be able to erase.
  if (const int64_t bytes = candidates_->AddedBytes(change); bytes > 0 && change.gained > 0) {
    HASHERY_RETURN_IF_ERROR(WithContext(CheckMemoryLimit(0, index_->bytes() + bytes),
                                        "counting candidates, up to max_candidates"));
    spare.emplace(SpareBytesFor(rows_.end()));
  }
  return candidates_->Reserve(change.length);
}

void Table::ChangeCandidates(const Candidates::Change& change) {
  if (change.length > 0) candidates_->Apply(change);
}

bool Table::FitsEvenIfAllAreNew(int64_t count) const {
  return size() + count <= std::min(size_limit(), index_->capacity()) &&
         count <= index_->headroom() && index_->HasMemoryFor(size() + count) &&
         rows_.EndAfterTaking(count) <= rows_.capacity();
}

absl::StatusOr<int64_t> Table::EvictFor(const InsertBatch& batch, std::optional<int64_t> admitted,
                                        Occurrences& occurrences) {
  const Keys keys = KeysAt(batch.keys);
  if (!admitted) index_->Find(keys, batch.count, rows_.stored_keys(), batch.rows);
  const uint32_t* first = occurrences.Find(Occurrences::Which::kFirst, keys);
  HASHERY_ASSIGN_OR_RETURN(
      const int64_t counts,
      ScanAndCount(device_, batch.count, table_steps::CountDistinctKeys{first, batch.rows}));
  const int64_t added = admitted.value_or(counts & 0xffffffff);
  if (size() + added <= size_limit()) return 0;
  if (batch.request_ends.size() > 1) return absl::AbortedError("merged requests cannot evict");
  return Evict({batch.rows, batch.count}, counts >> 32, added, batch.evicted);
}

// Also grows the table for the new keys, so that nothing can fail once keys have been evicted.
absl::StatusOr<int64_t> Table::Evict(const NamedRows& named, int64_t present, int64_t added,
                                     const RowsOutput* evicted) {
  if (present + added > size_limit()) {
    return ResourceExhausted("the request has ", present + added,
                             " distinct keys, more than max_rows, which is ", size_limit());
  }
  const int64_t excess = size() + added - size_limit();
  std::optional<Sorter<uint64_t>> least_used;
  if (frequency_) {
    HASHERY_ASSIGN_OR_RETURN(least_used, frequency_->LineUp(excess + present));
  } else {
    HASHERY_RETURN_IF_ERROR(recency_->LineUp(excess + present));
  }
  HASHERY_RETURN_IF_ERROR(GrowFor(added, excess, rows_.EndAfterTaking(added, excess)));
  HASHERY_RETURN_IF_ERROR(rows_.ReserveReleaseList(excess));

  if (frequency_) {
    frequency_->Pick(*least_used, named, excess, rows_.release_list());
  } else {
    // The request's own keys become the newest, and so are safe.
    recency_->Stamp(named);
    HASHERY_RETURN_IF_ERROR(recency_->Pick(excess, rows_.release_list()));
  }
  if (evicted != nullptr) {
    ForEach(device_, excess, table_steps::WidenRows{rows_.release_list(), evicted->rows});
    ReadRows(evicted->rows, excess, *evicted);
  }
  RemoveListedRows(excess);
  evicted_ += excess;
  return excess;
}

absl::StatusOr<PlacedKeys> Table::PlaceAdmittedKeys(const InsertBatch& batch,
                                                    const KeyAdmission& admission) {
  const PlacedKeys placed{KeysAt(batch.keys), batch.count, batch.rows, batch.inserted,
                          std::ssize(admission.decision(0).admitted)};
  device_.Fill(batch.inserted, 0, batch.count);
  if (placed.added == 0) return placed;
  HASHERY_RETURN_IF_ERROR(GrowFor(placed.added, 0, rows_.EndAfterTaking(placed.added)));
  const RowSequence new_rows = Take(placed.added);
  admission.GiveRows<int64_t>({{0, new_rows, batch.rows, batch.inserted}});
  KeyColumn().WriteInserted(placed, batch.keys);
  HASHERY_RETURN_IF_ERROR(index_->Add(rows_.stored_keys(), new_rows, placed.added));
  return placed;
}

absl::StatusOr<PlacedKeys> Table::PlaceKeys(const InsertBatch& batch, bool claim,
                                            Occurrences& occurrences) {
  PlacedKeys placed{KeysAt(batch.keys), batch.count, batch.rows, batch.inserted};
  if (batch.on_missing == OnMissing::kSkip) {
    index_->Find(placed.keys, batch.count, rows_.stored_keys(), batch.rows);
    device_.Fill(batch.inserted, 0, batch.count);
    return placed;
  }
  Claimed claimed;
  if (claim) {
    HASHERY_ASSIGN_OR_RETURN(claimed, index_->Claim(placed.keys, batch.count, rows_.next_rows(),
                                                    batch.rows, batch.inserted, rows_.keys()));
    placed.added = claimed.added;
  } else {
    HASHERY_ASSIGN_OR_RETURN(placed.added, NumberNewKeys(batch, occurrences));
    HASHERY_RETURN_IF_ERROR(GrowFor(placed.added, 0, rows_.EndAfterTaking(placed.added)));
  }
  if (placed.added == 0) return placed;

  const RowSequence new_rows = Take(placed.added);
  if (placed.added == batch.count && new_rows.free_count == 0)
    placed.first_row = new_rows.first_fresh;
  if (!claim) {
    KeyColumn().WriteInserted(placed, batch.keys);
    HASHERY_RETURN_IF_ERROR(index_->Add(rows_.stored_keys(), new_rows, placed.added));
  } else if (const int64_t count = claimed.leftover_count; count > 0) {
    HASHERY_RETURN_IF_ERROR(
        index_->Add(rows_.stored_keys(), {claimed.leftover_rows.data(), count}, count));
  }
  return placed;
}

// Fills in the batch's rows and flags, and changes nothing in the table.
absl::StatusOr<int64_t> Table::NumberNewKeys(const InsertBatch& batch, Occurrences& occurrences) {
  const Keys keys = KeysAt(batch.keys);
  index_->Find(keys, batch.count, rows_.stored_keys(), batch.rows);
  const uint32_t* first = occurrences.Find(Occurrences::Which::kFirst, keys, batch.rows);
  HASHERY_ASSIGN_OR_RETURN(const int64_t added,
                           ScanAndCount(device_, batch.count,
                                        table_steps::NumberNewKeys{first, rows_.next_rows(),
                                                                   batch.rows, batch.inserted}));
  if (added > 0 && added < batch.count) {
    ForEach(device_, batch.count, table_steps::ShareRowsOfFirsts{first, batch.rows});
  }
  return added;
}

void Table::WriteColumns(const PlacedKeys& placed, const InsertBatch& batch,
                         Occurrences& occurrences, std::optional<Sorter<uint32_t>>& sorter) {
  const bool conflicts = placed.added < placed.count && !batch.columns.empty();
  const bool reduces = conflicts && sorter;
  const uint32_t* last = conflicts && batch.on_conflict == OnConflict::kReplace
                             ? occurrences.Find(Occurrences::Which::kLast, placed.keys)
                             : nullptr;
  if (reduces) SortByRow(device_, placed.rows, placed.count, rows_.end(), *sorter);

  for (int number = 0; number < std::ssize(spec_.columns); ++number) {
    const ColumnAccess column = Column(number);
    const void* values = ValuesFor(batch.columns, number);
    if (values != nullptr && last != nullptr) {
      column.WriteLast(placed, values, last);
      continue;
    }
    column.WriteInserted(placed, values);
    if (values != nullptr && reduces)
      column.Reduce(placed, values, batch.on_conflict, *sorter, rows_.end());
  }
}

void Table::NoteInsert(const NamedRows& named, Frequency::Counter& counter) {
  if (recency_) recency_->Stamp(named);
  if (frequency_) counter.Add(*frequency_, named);
  if (expiry_) expiry_->Stamp(named.rows, named.count);
}

void Table::StampWrite(const NamedRows& named) {
  if (rows_.arrays().stamps() == 0) return;
  Frequency::Counter counter;
  NoteInsert(named, counter);
  counter.Run(device_);
}

}  // namespace hashery

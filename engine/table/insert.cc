// An insert gives each key its row, in one of three ways, and then writes the columns.
//
//  - With on_missing=skip, a find is enough.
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
  const bool adds = batch.on_missing == OnMissing::kInsert;
  const bool claim =
      adds && FitsEvenIfAllAreNew(batch.count) && index_->CanClaim(KeysAt(batch.keys));
  const OnConflict rule = batch.columns.empty() ? OnConflict::kKeep : batch.on_conflict;
  const bool needs_occurrences = (adds && !claim) || rule == OnConflict::kReplace;
  HASHERY_ASSIGN_OR_RETURN(
      Occurrences occurrences,
      Occurrences::Create(device_, needs_occurrences ? batch.count : 0, index_options_.seed));
  std::optional<Sorter<uint32_t>> sorter;
  if (rule != OnConflict::kKeep && rule != OnConflict::kReplace) {
    HASHERY_ASSIGN_OR_RETURN(sorter, Sorter<uint32_t>::Create(device_, batch.count));
  }
  HASHERY_ASSIGN_OR_RETURN(const Recency::Requests requests, PrepareStamps(batch.request_ends));

  int64_t evicted = 0;
  if (adds && recency_ && size() + batch.count > size_limit()) {
    HASHERY_ASSIGN_OR_RETURN(evicted, EvictFor(batch, occurrences));
  }
  HASHERY_ASSIGN_OR_RETURN(const PlacedKeys placed, PlaceKeys(batch, claim, occurrences));
  WriteColumns(placed, batch, occurrences, sorter);
  StampWrite(requests, placed);
  ReadColumns(placed, batch.returned);
  return evicted;
}

absl::StatusOr<RowSequence> Table::TakeNewRows(int64_t count) {
  HASHERY_RETURN_IF_ERROR(GrowFor(count, 0, rows_.EndAfterTaking(count)));
  const RowSequence rows = rows_.next_rows();
  rows_.Take(count);
  return rows;
}

bool Table::FitsEvenIfAllAreNew(int64_t count) const {
  return size() + count <= std::min(size_limit(), index_->capacity()) &&
         count <= index_->headroom() && rows_.EndAfterTaking(count) <= rows_.capacity();
}

// Also grows the table for the new keys, so that nothing can fail once keys have been evicted.
absl::StatusOr<int64_t> Table::EvictFor(const InsertBatch& batch, Occurrences& occurrences) {
  const Keys keys = KeysAt(batch.keys);
  index_->Find(keys, batch.count, rows_.stored_keys(), batch.rows);
  const uint32_t* first = occurrences.Find(Occurrences::Which::kFirst, keys);
  HASHERY_ASSIGN_OR_RETURN(
      const int64_t counts,
      ScanAndCount(device_, batch.count, table_steps::CountDistinctKeys{first, batch.rows}));
  const int64_t present = counts >> 32;
  const int64_t added = counts & 0xffffffff;
  const int64_t excess = size() + added - size_limit();
  if (excess <= 0) return 0;
  if (batch.request_ends.size() > 1) return absl::AbortedError("merged requests cannot evict");
  if (present + added > size_limit()) {
    return ResourceExhausted("the request has ", present + added,
                             " distinct keys, more than max_rows, which is ", size_limit());
  }
  HASHERY_RETURN_IF_ERROR(recency_->LineUp(excess + present));
  HASHERY_RETURN_IF_ERROR(GrowFor(added, excess, rows_.EndAfterTaking(added, excess)));
  HASHERY_RETURN_IF_ERROR(rows_.ReserveReleaseList(excess));

  // The request's own keys become the newest, and so are safe.
  recency_->Stamp({}, batch.rows, batch.count);
  HASHERY_RETURN_IF_ERROR(recency_->Pick(excess, rows_.release_list()));
  if (batch.evicted != nullptr) {
    ForEach(device_, excess, table_steps::WidenRows{rows_.release_list(), batch.evicted->rows});
    ReadRows(batch.evicted->rows, excess, *batch.evicted);
  }
  RemoveListedRows(excess);
  evicted_ += excess;
  return excess;
}

absl::StatusOr<PlacedKeys> Table::PlaceKeys(const InsertBatch& batch, bool claim,
                                            Occurrences& occurrences) {
  PlacedKeys placed{KeysAt(batch.keys), batch.count, batch.rows, batch.inserted};
  if (batch.on_missing == OnMissing::kSkip) {
    index_->Find(placed.keys, batch.count, rows_.stored_keys(), batch.rows);
    device_.Fill(batch.inserted, 0, batch.count);
    return placed;
  }
  if (claim) {
    HASHERY_ASSIGN_OR_RETURN(
        placed.added,
        index_->Claim(placed.keys, batch.count, rows_.next_rows(), batch.rows, batch.inserted));
  } else {
    HASHERY_ASSIGN_OR_RETURN(placed.added, NumberNewKeys(batch, occurrences));
    HASHERY_RETURN_IF_ERROR(GrowFor(placed.added, 0, rows_.EndAfterTaking(placed.added)));
  }
  if (placed.added == 0) return placed;

  const RowSequence new_rows = rows_.next_rows();
  if (placed.added == batch.count && new_rows.free_count == 0)
    placed.first_row = new_rows.first_fresh;
  rows_.Take(placed.added);
  KeyColumn().WriteInserted(placed, batch.keys);
  if (!claim) HASHERY_RETURN_IF_ERROR(index_->Add(rows_.stored_keys(), new_rows, placed.added));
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

void Table::StampWrite(const Recency::Requests& requests, const PlacedKeys& placed) {
  if (recency_) recency_->Stamp(requests, placed.rows, placed.count);
  if (expiry_) expiry_->Stamp(placed.rows, placed.count);
}

}  // namespace hashery

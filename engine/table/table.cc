#include "engine/table/table.h"

#include <algorithm>
#include <random>
#include <utility>

#include "engine/core/limits.h"
#include "engine/device/executor.h"
#include "engine/table/steps.h"

namespace hashery {

absl::StatusOr<std::unique_ptr<Table>> Table::Create(Device& device, const TableSpec& spec) {
  std::random_device entropy;
  return Create(device, spec, {.seed = std::uniform_int_distribution<uint64_t>()(entropy)});
}

absl::StatusOr<std::unique_ptr<Table>> Table::Create(Device& device, const TableSpec& spec,
                                                     const IndexOptions& index_options) {
  HASHERY_RETURN_IF_ERROR(spec.Validate());
  std::unique_ptr<Table> table(new Table(device, spec, index_options));
  HASHERY_RETURN_IF_ERROR(table->rows_.Reserve(table->initial_capacity()));
  HASHERY_ASSIGN_OR_RETURN(table->index_, table->NewIndex(table->initial_capacity()));
  return table;
}

Table::Table(Device& device, const TableSpec& spec, const IndexOptions& index_options)
    : device_(device), spec_(spec), index_options_(index_options), rows_(device, spec) {}

Keys Table::KeysAt(const void* data) const { return {data, static_cast<int>(spec_.key.bytes())}; }

int64_t Table::initial_capacity() const { return std::min(spec_.capacity, row_limit()); }

int64_t Table::row_limit() const { return spec_.max_rows > 0 ? spec_.max_rows : kMaxRows; }

absl::StatusOr<std::unique_ptr<Index>> Table::NewIndex(int64_t capacity) const {
  return Index::Create(device_, spec_.index, capacity, index_options_);
}

void Table::Find(const FindBatch& batch) {
  index_->Find(KeysAt(batch.keys), batch.count, rows_.stored_keys(), batch.rows);
  for (const ColumnOutput& output : batch.columns) {
    const RowCopy copy(output.values, rows_.column(output.column),
                       spec_.columns[output.column].type.bytes());
    ForEachTile(device_, batch.count, copy.pieces(), table_steps::Gather{copy, batch.rows});
  }
}

absl::Status Table::Insert(const InsertBatch& batch) {
  const bool claim = FitsEvenIfAllAreNew(batch.count) && index_->CanClaim(KeysAt(batch.keys));
  const bool replace = batch.on_conflict == OnConflict::kReplace && !batch.columns.empty();
  HASHERY_ASSIGN_OR_RETURN(
      Occurrences occurrences,
      Occurrences::Create(device_, !claim || replace ? batch.count : 0, index_options_.seed));

  HASHERY_ASSIGN_OR_RETURN(const int64_t added, claim ? AddKeysByClaiming(batch)
                                                      : AddKeysByCounting(batch, occurrences));
  const uint32_t* last = replace && added < batch.count
                             ? occurrences.Find(Occurrences::Which::kLast, KeysAt(batch.keys))
                             : nullptr;
  WriteColumns(batch, added, last);
  return absl::OkStatus();
}

bool Table::FitsEvenIfAllAreNew(int64_t count) const {
  return size() + count <= std::min(row_limit(), index_->capacity()) &&
         count <= index_->headroom() && rows_.EndAfterTaking(count) <= rows_.capacity();
}

absl::StatusOr<int64_t> Table::AddKeysByClaiming(const InsertBatch& batch) {
  HASHERY_ASSIGN_OR_RETURN(const int64_t added,
                           index_->Claim(KeysAt(batch.keys), batch.count, rows_.next_rows(),
                                         batch.rows, batch.inserted));
  rows_.Take(added);
  if (added > 0) WriteInserted(batch, rows_.keys(), batch.keys, spec_.key.bytes());
  return added;
}

// Counts the new keys before it changes anything, so the table grows, or refuses, only by what the
// batch really adds.
absl::StatusOr<int64_t> Table::AddKeysByCounting(const InsertBatch& batch,
                                                 Occurrences& occurrences) {
  const Keys keys = KeysAt(batch.keys);
  index_->Find(keys, batch.count, rows_.stored_keys(), batch.rows);
  const uint32_t* first = occurrences.Find(Occurrences::Which::kFirst, keys, batch.rows);
  const RowSequence new_rows = rows_.next_rows();
  HASHERY_ASSIGN_OR_RETURN(
      const int64_t added,
      ScanAndCount(device_, batch.count,
                   table_steps::NumberNewKeys{first, new_rows, batch.rows, batch.inserted}));
  if (added == 0) return 0;
  HASHERY_RETURN_IF_ERROR(MakeRoomFor(added));

  if (added < batch.count) {
    ForEach(device_, batch.count, table_steps::ShareRowsOfFirsts{first, batch.rows});
  }
  rows_.Take(added);
  WriteInserted(batch, rows_.keys(), batch.keys, keys.bytes());
  index_->Add(rows_.stored_keys(), new_rows, added, added);
  return added;
}

absl::Status Table::MakeRoomFor(int64_t added) {
  if (size() + added > row_limit()) {
    return ResourceExhausted("the table is full: it holds ", size(), " keys, the request adds ",
                             added, ", and ", spec_.max_rows > 0 ? "max_rows" : "the limit", " is ",
                             row_limit());
  }
  std::unique_ptr<Index> larger;
  if (size() + added > index_->capacity()) {
    HASHERY_ASSIGN_OR_RETURN(larger, NewIndex(size() + added));
  }
  HASHERY_RETURN_IF_ERROR(
      ReserveRows(rows_.EndAfterTaking(added), (larger ? larger : index_)->capacity()));

  if (larger) {
    index_ = std::move(larger);
  } else if (added > index_->headroom()) {
    index_->Clear();
  } else {
    return absl::OkStatus();
  }
  index_->Add(rows_.stored_keys(), RowSequence{}, rows_.end(), size());
  return absl::OkStatus();
}

absl::Status Table::ReserveRows(int64_t end, int64_t index_capacity) {
  if (end <= rows_.capacity()) return absl::OkStatus();
  // A quarter to spare lets most later inserts claim, but is no reason to fail this one.
  const int64_t generous = std::min({end + end / 4, index_capacity, row_limit()});
  if (generous > end && rows_.Reserve(generous).ok()) return absl::OkStatus();
  return rows_.Reserve(end);
}

void Table::WriteInserted(const InsertBatch& batch, void* column, const void* values,
                          int64_t bytes) {
  const RowCopy copy(column, values, bytes);
  ForEachTile(device_, batch.count, copy.pieces(),
              table_steps::WriteInserted{copy, batch.rows, batch.inserted});
}

void Table::WriteColumns(const InsertBatch& batch, int64_t added,
                         const uint32_t* last_occurrences) {
  for (int column = 0; column < std::ssize(spec_.columns); ++column) {
    const int64_t bytes = spec_.columns[column].type.bytes();
    const auto input = std::ranges::find(batch.columns, column, &ColumnInput::column);
    const void* values = input == batch.columns.end() ? nullptr : input->values;
    if (values != nullptr && last_occurrences != nullptr) {
      const RowCopy copy(rows_.column(column), values, bytes);
      ForEachTile(device_, batch.count, copy.pieces(),
                  table_steps::WriteLast{copy, batch.rows, last_occurrences});
    } else if (added > 0) {
      WriteInserted(batch, rows_.column(column), values, bytes);
    }
  }
}

absl::Status Table::Erase(const EraseBatch& batch) {
  HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> rows, device_.Allocate<int64_t>(batch.count));
  HASHERY_ASSIGN_OR_RETURN(Occurrences occurrences,
                           Occurrences::Create(device_, batch.count, index_options_.seed));
  HASHERY_ASSIGN_OR_RETURN(uint32_t* list, rows_.ReserveFreeList(batch.count));

  const Keys keys = KeysAt(batch.keys);
  index_->Remove(keys, batch.count, rows_.stored_keys(), rows.data());
  const table_steps::ListRemovedRows list_rows{rows.data(), list, batch.erased};
  HASHERY_ASSIGN_OR_RETURN(const int64_t removed, ScanAndCount(device_, batch.count, list_rows));
  if (removed > 0 && removed < batch.count) {
    // Some elements got no row, perhaps because a later one with the same key did.
    const uint32_t* first = occurrences.Find(Occurrences::Which::kFirst, keys);
    ForEach(device_, batch.count, table_steps::HandRowsToFirsts{first, rows.data()});
    Scan(device_, batch.count, list_rows);
  }
  rows_.Release(removed);
  return absl::OkStatus();
}

void Table::Clear() {
  rows_.Clear(initial_capacity());
  // With no memory for a smaller index, the one at hand serves as well.
  absl::StatusOr<std::unique_ptr<Index>> smaller = NewIndex(initial_capacity());
  if (smaller.ok()) {
    index_ = *std::move(smaller);
  } else {
    index_->Clear();
  }
}

}  // namespace hashery

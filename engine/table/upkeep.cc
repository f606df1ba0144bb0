// Growing, shrinking, redefining, expiring and measuring a table.

#include <algorithm>
#include <utility>

#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/limits.h"
#include "engine/index/slot.h"
#include "engine/table/host_rows.h"
#include "engine/table/table.h"

namespace hashery {

TableStats Table::stats() const {
  return {.index = spec_.index,
          .size = size(),
          .capacity = index_->capacity(),
          .end_row = rows_.end(),
          .load = static_cast<double>(size()) / static_cast<double>(index_->first_slots()),
          .index_bytes = index_->bytes(),
          .row_bytes = rows_.bytes() - rows_.host_bytes() + (recency_ ? recency_->bytes() : 0) +
                       (frequency_ ? frequency_->bytes() : 0) +
                       (candidates_ ? candidates_->bytes() : 0),
          .evicted = evicted_,
          .expired = expired_,
          .host_bytes = rows_.host_bytes(),
          .candidates = candidates_ ? candidates_->size() : 0};
}

absl::StatusOr<std::vector<int64_t>> Table::ProbeLengths() {
  return index_->ProbeLengths(rows_.stored_keys());
}

absl::Status Table::Expire(PrepareErase prepare) {
  if (!expiry_ || is_frozen_) return absl::OkStatus();
  HASHERY_ASSIGN_OR_RETURN(const int64_t count, expiry_->ListExpired());
  if (count == 0) return absl::OkStatus();
  HASHERY_RETURN_IF_ERROR(prepare(count));
  RemoveListedRows(count);
  expired_ += count;
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Index>> Table::NewIndex(IndexKind kind, int64_t capacity) const {
  return Index::Create(device_, kind, capacity, index_options_);
}

absl::Status Table::UseIndex(std::unique_ptr<Index> index) {
  index_ = std::move(index);
  return size() == 0 ? absl::OkStatus() : index_->Rebuild(rows_.stored_keys());
}

absl::Status Table::CheckMemoryLimit(int64_t rows, int64_t index_bytes) const {
  const int64_t needed =
      rows_.BytesAfterReserving(rows) + index_bytes + (candidates_ ? candidates_->bytes() : 0);
  if (const int64_t limit = spec_.memory_limit_bytes; limit > 0 && needed > limit) {
    return ResourceExhausted("the session would grow to at least ", FormatByteSize(needed),
                             ", past its memory limit of ", FormatByteSize(limit));
  }
  return may_grow_to_ ? may_grow_to_(needed) : absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Index>> Table::NewIndexWithin(IndexKind kind, int64_t capacity,
                                                             int64_t rows) const {
  // First by a slot for each key, so that one far past the limits takes nobody's memory meanwhile.
  HASHERY_RETURN_IF_ERROR(CheckMemoryLimit(rows, capacity * int64_t{sizeof(Slot)}));
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<Index> index, NewIndex(kind, capacity));
  HASHERY_RETURN_IF_ERROR(CheckMemoryLimit(rows, index->bytes()));
  return index;
}

absl::Status Table::GrowFor(int64_t added, int64_t evicted, int64_t end) {
  const int64_t new_size = size() + added - evicted;
  if (new_size > size_limit()) {
    return ResourceExhausted("the table is full: it holds ", size(), " keys, the request adds ",
                             added, ", and ", spec_.max_rows > 0 ? "max_rows" : "the limit", " is ",
                             size_limit());
  }
  if (end > kMaxRows) {
    return ResourceExhausted("the table has run out of row numbers: it needs ", end,
                             ", and the limit is ", kMaxRows);
  }
  const MemoryBudget::KeepSpare spare(SpareBytesFor(end));
  std::unique_ptr<Index> larger;
  if (new_size > index_->capacity()) {
    const int64_t next = std::min(index_->next_capacity(), size_limit());
    HASHERY_ASSIGN_OR_RETURN(larger, NewIndexWithin(spec_.index, std::max(new_size, next), end));
  }
  Index& index = larger ? *larger : *index_;
  HASHERY_RETURN_IF_ERROR(index.Reserve(new_size));
  if (larger || end > rows_.capacity())
    HASHERY_RETURN_IF_ERROR(CheckMemoryLimit(end, index.bytes()));
  HASHERY_RETURN_IF_ERROR(ReserveRows(end, index));

  if (larger) return UseIndex(std::move(larger));
  // A rebuild before an eviction would not free enough slots, so it is left to the call after it.
  if (evicted == 0 && added > index_->headroom()) return index_->Rebuild(rows_.stored_keys());
  return absl::OkStatus();
}

absl::Status Table::ReserveRows(int64_t end, const Index& index) {
  if (end <= rows_.capacity()) return absl::OkStatus();
  // A quarter to spare lets most later inserts claim, but is no reason to fail this one.
  int64_t generous = std::min(end + end / 4, kMaxRows);
  if (const int64_t most_keys = std::min(index.capacity(), size_limit()); end <= most_keys) {
    generous = std::min(generous, most_keys);
  }
  if (generous > end && CheckMemoryLimit(generous, index.bytes()).ok() &&
      rows_.Reserve(generous).ok()) {
    return absl::OkStatus();
  }
  return rows_.Reserve(end);
}

absl::Status Table::Reserve(int64_t capacity) {
  if (capacity < 0 || capacity > size_limit()) {
    return InvalidArgument("capacity: got ", capacity, ", expected 0 to ", size_limit(),
                           spec_.max_rows > 0 ? ", which is max_rows" : "");
  }
  const int64_t added = std::max<int64_t>(capacity - size(), 0);
  const MemoryBudget::KeepSpare spare(SpareBytesFor(capacity));
  std::unique_ptr<Index> larger;
  if (capacity > index_->capacity()) {
    HASHERY_ASSIGN_OR_RETURN(larger, NewIndexWithin(spec_.index, capacity, capacity));
  } else {
    HASHERY_RETURN_IF_ERROR(index_->Reserve(capacity));
  }
  const int64_t end = std::min(rows_.EndAfterTaking(added), kMaxRows);
  if (larger || end > rows_.capacity()) {
    HASHERY_RETURN_IF_ERROR(CheckMemoryLimit(end, (larger ? larger : index_)->bytes()));
  }
  HASHERY_RETURN_IF_ERROR(rows_.Reserve(end));
  return larger ? UseIndex(std::move(larger)) : absl::OkStatus();
}

absl::Status Table::Shrink() {
  HASHERY_RETURN_IF_ERROR(rows_.Shrink());
  if (recency_) recency_->Forget();
  if (frequency_) frequency_->Forget();
  if (candidates_) candidates_->Shrink();
  // With no memory for a smaller index, the one at hand stays.
  absl::StatusOr<std::unique_ptr<Index>> fitted = NewIndex(spec_.index, size());
  if (!fitted.ok() || (*fitted)->bytes() >= index_->bytes()) return absl::OkStatus();
  return UseIndex(*std::move(fitted));
}

absl::Status Table::SetIndex(IndexKind kind) {
  if (kind == spec_.index) return absl::OkStatus();
  // What was reserved stays reserved.
  const int64_t capacity = std::min(rows_.capacity(), index_->capacity());
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<Index> index, NewIndex(kind, capacity));
  if (index->bytes() > index_->bytes()) {
    HASHERY_RETURN_IF_ERROR(CheckMemoryLimit(0, index->bytes()));
  }
  spec_.index = kind;
  return UseIndex(std::move(index));
}

absl::Status Table::SetColumns(const std::vector<ColumnSpec>& columns, LoadSource source) {
  TableSpec changed = spec_;
  changed.columns = columns;
  HASHERY_RETURN_IF_ERROR(changed.Validate());
  std::vector<RowStore::ColumnMemory> memory;
  int64_t added_bytes = 0;
  for (const ColumnSpec& column : columns) {
    const auto kept = std::ranges::find(spec_.columns, column);
    const auto number = static_cast<int>(kept - spec_.columns.begin());
    const bool is_new = kept == spec_.columns.end();
    if (!is_new && kept->placement == column.placement) {
      memory.emplace_back(number);
      continue;
    }
    const int64_t width = column.type.bytes();
    GrowableBuffer values(device_, column.placement);
    added_bytes += values.BytesAfterReserving(rows_.capacity() * width) -
                   (is_new ? 0 : rows_.column_bytes(number));
    if (source == LoadSource::kUser && (is_new || added_bytes > 0)) {
      HASHERY_RETURN_IF_ERROR(CheckMemoryLimit(0, index_->bytes() + added_bytes));
    }
    HASHERY_RETURN_IF_ERROR(ReserveColumn(values, width, source));
    if (is_new) HASHERY_RETURN_IF_ERROR(WriteDefaults(column, values.data()));
    if (!is_new) CopyByStep(device_, values.data(), rows_.column(number), rows_.end(), width);
    memory.emplace_back(std::move(values));
  }
  rows_.SetColumns(changed, std::move(memory));
  spec_ = std::move(changed);
  return absl::OkStatus();
}

absl::Status Table::ReserveColumn(GrowableBuffer& values, int64_t width, LoadSource source) const {
  std::optional<MemoryBudget::KeepSpare> spare;
  if (source == LoadSource::kUser) spare.emplace(SpareBytesFor(rows_.end()));
  return values.Reserve(rows_.capacity() * width);
}

// Each row gets what a find gives for its key when the key is absent.
absl::Status Table::WriteDefaults(const ColumnSpec& column, std::byte* values) {
  constexpr int64_t kRowsAtOnce = int64_t{1} << 16;
  HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> no_rows,
                           device_.Allocate<int64_t>(std::min(rows_.end(), kRowsAtOnce)));
  device_.Fill(no_rows.data(), 0xff, no_rows.bytes());  // Every entry is -1.
  const ColumnAccess access(device_, column, values);
  for (int64_t first = 0; first < rows_.end(); first += kRowsAtOnce) {
    access.ReadOrDefault({KeysAt(rows_.keys() + first * spec_.key.bytes()),
                          std::min(kRowsAtOnce, rows_.end() - first), no_rows.data()},
                         values + first * column.type.bytes());
  }
  return absl::OkStatus();
}

void Table::Clear() {
  const int64_t capacity = initial_capacity();
  rows_.Clear(capacity);
  for (ColumnSpec& column : spec_.columns) column.steps = 0;
  if (recency_) recency_->Forget();
  if (frequency_) frequency_->Forget();
  SetFrequencyClock(0);
  if (candidates_) candidates_->Clear();
  // With no memory or quota for an index of the first size, the one at hand serves as well.
  if (absl::StatusOr<std::unique_ptr<Index>> first = NewIndex(spec_.index, capacity);
      first.ok() &&
      ((*first)->bytes() <= index_->bytes() || CheckMemoryLimit(0, (*first)->bytes()).ok())) {
    index_ = *std::move(first);
  } else {
    index_->Clear();
  }
}

}  // namespace hashery

#include "engine/table/row_store.h"

#include <algorithm>

#include "engine/device/executor.h"
#include "engine/table/steps.h"

namespace hashery {
namespace {

constexpr int64_t kListEntryBytes = sizeof(uint32_t);

int64_t BitmapBytes(int64_t rows) { return CeilDiv(rows, 32) * int64_t{sizeof(uint32_t)}; }

}  // namespace

RowStore::RowStore(Device& device, const TableSpec& spec)
    : device_(device),
      key_bytes_(static_cast<int>(spec.key.bytes())),
      keys_(device),
      erased_bits_(device),
      free_list_(device) {
  for (const ColumnSpec& column : spec.columns) {
    columns_.push_back({GrowableBuffer(device), column.type.bytes()});
  }
}

int64_t RowStore::bytes() const {
  int64_t total = keys_.bytes() + erased_bits_.bytes() + free_list_.bytes();
  for (const Column& column : columns_) total += column.values.bytes();
  return total;
}

StoredKeys RowStore::stored_keys() const {
  return {Keys(keys_.data(), key_bytes_), erased_bits_.data<uint32_t>()};
}

absl::Status RowStore::Reserve(int64_t capacity) {
  if (capacity <= capacity_) return absl::OkStatus();
  if (absl::Status status = ReserveArrays(capacity); !status.ok()) {
    TrimArrays(capacity_);
    return status;
  }
  const int64_t known = BitmapBytes(capacity_);
  device_.Fill(erased_bits_.data() + known, 0, BitmapBytes(capacity) - known);
  capacity_ = capacity;
  return absl::OkStatus();
}

absl::Status RowStore::ReserveArrays(int64_t capacity) {
  HASHERY_RETURN_IF_ERROR(keys_.Reserve(capacity * key_bytes_));
  for (Column& column : columns_) {
    HASHERY_RETURN_IF_ERROR(column.values.Reserve(capacity * column.row_bytes));
  }
  return erased_bits_.Reserve(BitmapBytes(capacity));
}

void RowStore::TrimArrays(int64_t capacity) {
  keys_.Trim(capacity * key_bytes_);
  for (Column& column : columns_) column.values.Trim(capacity * column.row_bytes);
  erased_bits_.Trim(BitmapBytes(capacity));
}

RowSequence RowStore::next_rows() const { return {free_list_.data<uint32_t>(), free_count_, end_}; }

int64_t RowStore::EndAfterTaking(int64_t count) const { return std::max(end_, size() + count); }

void RowStore::Take(int64_t count) {
  const int64_t reused = std::min(count, free_count_);
  end_ = EndAfterTaking(count);
  free_count_ -= reused;
  FlipErasedBits(free_count_, reused);
}

absl::StatusOr<uint32_t*> RowStore::ReserveFreeList(int64_t most) {
  const int64_t entries = std::min(NextPowerOfTwo(free_count_ + most), capacity_);
  HASHERY_RETURN_IF_ERROR(free_list_.Reserve(entries * kListEntryBytes));
  return free_list_.data<uint32_t>() + free_count_;
}

void RowStore::Release(int64_t count) {
  FlipErasedBits(free_count_, count);
  free_count_ += count;
}

void RowStore::Clear(int64_t capacity) {
  end_ = 0;
  free_count_ = 0;
  capacity_ = std::min(capacity, capacity_);
  TrimArrays(capacity_);
  free_list_.Trim(0);
  device_.Fill(erased_bits_.data(), 0, BitmapBytes(capacity_));
}

void RowStore::FlipErasedBits(int64_t first_listed, int64_t count) {
  ForEach(device_, count,
          table_steps::FlipErasedBits{free_list_.data<uint32_t>() + first_listed,
                                      erased_bits_.data<uint32_t>()});
}

}  // namespace hashery

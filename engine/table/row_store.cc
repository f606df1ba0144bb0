#include "engine/table/row_store.h"

#include <algorithm>

#include "engine/device/executor.h"
#include "engine/table/row_steps.h"

namespace hashery {
namespace {

constexpr int64_t kListEntryBytes = sizeof(uint32_t);
constexpr int64_t kStampBytes = sizeof(uint64_t);

int64_t BitmapBytes(int64_t rows) { return CeilDiv(rows, 32) * int64_t{sizeof(uint32_t)}; }

}  // namespace

RowStore::RowStore(Device& device, const TableSpec& spec)
    : device_(device),
      reuse_rows_(spec.reuse_rows),
      expires_(spec.ttl_seconds > 0),
      erased_bits_(device),
      free_list_(device) {
  const auto add = [&](int64_t row_bytes) {
    arrays_.push_back({GrowableBuffer(device), row_bytes});
  };
  add(spec.key.bytes());
  add(spec.when_full == WhenFull::kEvict ? kStampBytes : 0);
  add(expires_ ? kStampBytes : 0);
  for (const ColumnSpec& column : spec.columns) add(column.type.bytes());
}

int64_t RowStore::bytes() const {
  int64_t total = erased_bits_.bytes() + free_list_.bytes();
  for (const Array& array : arrays_) total += array.memory.bytes();
  return total;
}

StoredKeys RowStore::stored_keys() const {
  return {Keys(keys(), static_cast<int>(arrays_[kKeys].row_bytes)), erased_bits_.data<uint32_t>(),
          end_, size_};
}

absl::Status RowStore::Reserve(int64_t capacity) {
  if (capacity <= capacity_) return absl::OkStatus();
  if (absl::Status status = ReserveArrays(capacity); !status.ok()) {
    TrimTo(capacity_);
    return status;
  }
  const int64_t known = BitmapBytes(capacity_);
  device_.Fill(erased_bits_.data() + known, 0, BitmapBytes(capacity) - known);
  for (const int stamps : {kLastUse, kLastWrite}) {
    const auto& [memory, row_bytes] = arrays_[stamps];
    device_.Fill(memory.data() + capacity_ * row_bytes, 0, (capacity - capacity_) * row_bytes);
  }
  capacity_ = capacity;
  return absl::OkStatus();
}

absl::Status RowStore::ReserveArrays(int64_t capacity) {
  for (Array& array : arrays_) {
    HASHERY_RETURN_IF_ERROR(array.memory.Reserve(capacity * array.row_bytes));
  }
  if (expires_) HASHERY_RETURN_IF_ERROR(free_list_.Reserve(capacity * kListEntryBytes));
  return erased_bits_.Reserve(BitmapBytes(capacity));
}

void RowStore::TrimTo(int64_t capacity) {
  capacity_ = capacity;
  for (Array& array : arrays_) array.memory.Trim(capacity * array.row_bytes);
  erased_bits_.Trim(BitmapBytes(capacity));
  free_list_.Trim((expires_ ? capacity : free_count_) * kListEntryBytes);
}

RowSequence RowStore::next_rows() const { return {free_list_.data<uint32_t>(), free_count_, end_}; }

int64_t RowStore::EndAfterTaking(int64_t count, int64_t released) const {
  return reuse_rows_ ? std::max(end_, size_ - released + count) : end_ + count;
}

void RowStore::Take(int64_t count) {
  const int64_t reused = std::min(count, free_count_);
  end_ += count - reused;
  size_ += count;
  free_count_ -= reused;
  FlipErasedBits(reused);
}

void RowStore::ExtendTo(int64_t end) {
  size_ += end - end_;
  end_ = end;
}

absl::Status RowStore::ReserveReleaseList(int64_t most) {
  if (most == 0) return absl::OkStatus();
  const int64_t needed = std::min(free_count_ + most, capacity_);
  if (free_list_.Reserve(std::min(NextPowerOfTwo(needed), capacity_) * kListEntryBytes).ok()) {
    return absl::OkStatus();
  }
  return free_list_.Reserve(needed * kListEntryBytes);
}

void RowStore::Release(int64_t count) {
  FlipErasedBits(count);
  size_ -= count;
  if (reuse_rows_) free_count_ += count;
}

absl::Status RowStore::Shrink() {
  if (free_count_ > 0) HASHERY_RETURN_IF_ERROR(DropTrailingErasedRows());
  TrimTo(end_);
  return absl::OkStatus();
}

absl::Status RowStore::DropTrailingErasedRows() {
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint32_t> kept, device_.Allocate<uint32_t>(free_count_));
  device_.Fill(kept.data(), 0, kListEntryBytes);
  Scan(device_, end_, table_steps::FindEndOfLiveRows{stored_keys(), kept.data()});
  HASHERY_ASSIGN_OR_RETURN(const uint32_t end, device_.Read(kept.data()));

  Scan(device_, free_count_,
       table_steps::KeepFreeRowsBelow{free_list_.data<uint32_t>(), end, kept.data(),
                                      erased_bits_.data<uint32_t>()});
  end_ = end;
  free_count_ = end_ - size_;
  device_.Copy(free_list_.data(), kept.data(), free_count_ * kListEntryBytes);
  return absl::OkStatus();
}

void RowStore::Clear(int64_t capacity) {
  end_ = size_ = free_count_ = 0;
  TrimTo(std::min(capacity, capacity_));
  device_.Fill(erased_bits_.data(), 0, BitmapBytes(capacity_));
}

// For the rows just above the top of the free list.
void RowStore::FlipErasedBits(int64_t count) {
  ForEach(device_, count,
          table_steps::FlipErasedBits{release_list(), erased_bits_.data<uint32_t>()});
}

}  // namespace hashery

#include "engine/table/row_store.h"

#include <algorithm>
#include <utility>

#include "engine/device/executor.h"
#include "engine/table/row_steps.h"

namespace hashery {
namespace {

constexpr int64_t kListEntryBytes = sizeof(uint32_t);

int64_t BitmapBytes(int64_t rows) { return CeilDiv(rows, 32) * int64_t{sizeof(uint32_t)}; }

}  // namespace

RowStore::RowStore(Device& device, const TableSpec& spec)
    : device_(device),
      reuse_rows_(spec.reuse_rows),
      expires_(spec.ttl_seconds > 0),
      arrays_(spec),
      erased_bits_(device),
      free_list_(device),
      history_(spec.key.bytes()) {
  for (int array = 0; array < arrays_.count(); ++array) {
    const int column = array - kFirstColumnArray;
    const bool is_column = column >= 0 && column < arrays_.column_count();
    memory_.emplace_back(device, is_column ? spec.columns[column].placement : Placement::kDevice);
  }
}

int64_t RowStore::host_bytes() const {
  int64_t total = 0;
  for (const GrowableBuffer& each : memory_) {
    if (each.placement() == Placement::kHost) total += each.bytes();
  }
  return total;
}

int64_t RowStore::BytesAfterReserving(int64_t capacity) const {
  int64_t total = erased_bits_.BytesAfterReserving(BitmapBytes(capacity)) +
                  free_list_.BytesAfterReserving(expires_ ? capacity * kListEntryBytes : 0);
  for (int array = 0; array < arrays_.count(); ++array) {
    total += memory_[array].BytesAfterReserving(capacity * arrays_.width(array));
  }
  return total;
}

StoredKeys RowStore::stored_keys() const {
  return {Keys(keys(), static_cast<int>(arrays_.width(kKeyArray))), erased_bits_.data<uint32_t>(),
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
  for (const int stamps : {kLastUseArray, kLastWriteArray}) {
    const int64_t width = arrays_.width(stamps);
    device_.Fill(array(stamps) + capacity_ * width, 0, (capacity - capacity_) * width);
  }
  capacity_ = capacity;
  return absl::OkStatus();
}

absl::Status RowStore::ReserveArrays(int64_t capacity) {
  for (int array = 0; array < arrays_.count(); ++array) {
    HASHERY_RETURN_IF_ERROR(memory_[array].Reserve(capacity * arrays_.width(array)));
  }
  if (expires_) HASHERY_RETURN_IF_ERROR(free_list_.Reserve(capacity * kListEntryBytes));
  return erased_bits_.Reserve(BitmapBytes(capacity));
}

void RowStore::SetColumns(const TableSpec& spec, std::vector<ColumnMemory> columns) {
  std::vector<GrowableBuffer> old = std::exchange(memory_, {});
  for (int array = 0; array < kFirstColumnArray; ++array) memory_.push_back(std::move(old[array]));
  for (ColumnMemory& column : columns) {
    const int* kept = std::get_if<int>(&column);
    memory_.push_back(std::move(kept != nullptr ? old[kFirstColumnArray + *kept]
                                                : std::get<GrowableBuffer>(column)));
  }
  if (arrays_.has_versions()) memory_.push_back(std::move(old.back()));
  arrays_ = RowArrays(spec);
  history_.KeepColumns(spec.columns);
}

void RowStore::TrimTo(int64_t capacity) {
  capacity_ = capacity;
  for (int array = 0; array < arrays_.count(); ++array) {
    memory_[array].Trim(capacity * arrays_.width(array));
  }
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

absl::Status RowStore::Adopt(const RowLayout& layout) {
  TrimTo(layout.end);
  const int64_t free_bytes = std::ssize(layout.free_rows) * kListEntryBytes;
  HASHERY_RETURN_IF_ERROR(free_list_.Reserve(free_bytes));
  device_.Copy(free_list_.data(), layout.free_rows.data(), free_bytes);
  device_.Copy(erased_bits_.data(), layout.erased_bits.data(),
               std::min(BitmapBytes(layout.end),
                        std::ssize(layout.erased_bits) * int64_t{sizeof(uint32_t)}));
  end_ = layout.end;
  size_ = layout.size;
  free_count_ = std::ssize(layout.free_rows);
  history_ = layout.history;
  return absl::OkStatus();
}

// For the rows just above the top of the free list.
void RowStore::FlipErasedBits(int64_t count) {
  ForEach(device_, count,
          table_steps::FlipErasedBits{release_list(), erased_bits_.data<uint32_t>()});
}

}  // namespace hashery

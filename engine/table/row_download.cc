#include "engine/table/row_download.h"

#include <algorithm>

#include "engine/device/executor.h"
#include "engine/table/host_rows.h"
#include "engine/table/table.h"
#include "engine/table/transfer_steps.h"

namespace hashery {
namespace {

constexpr int64_t kRowNumberBytes = sizeof(uint32_t);
// A GPU gathers rows this much at a time, and copies each piece to the host.
constexpr int64_t kMostGatheredBytes = int64_t{16} << 20;

}  // namespace

absl::StatusOr<RowDownload> RowDownload::Create(Device& device, const RowStore& rows,
                                                const Bounds& bounds) {
  RowDownload download(device, rows);
  const RowArrays& arrays = rows.arrays();
  const int64_t value_bytes = bounds.whole_rows * arrays.RowBytes(arrays.all()) +
                              bounds.stamps * arrays.RowBytes(arrays.stamps());
  const int64_t most_bytes = value_bytes + (bounds.runs ? RunMaskBytes(value_bytes) : 0);
  HASHERY_ASSIGN_OR_RETURN(
      Buffer<std::byte> host,
      device.Allocate(bounds.row_numbers * kRowNumberBytes + most_bytes, MemoryKind::kPinned));
  download.next_ = host.data();
  download.host_ = std::make_shared<Buffer<std::byte>>(std::move(host));
  download.is_staged_ = bounds.is_staged;
  const int64_t piece_bytes = device.is_cpu() ? 0 : std::min(value_bytes, kMostGatheredBytes);
  HASHERY_ASSIGN_OR_RETURN(
      download.gathered_,
      device.Allocate(bounds.is_staged ? download.host_->bytes() : piece_bytes));
  HASHERY_ASSIGN_OR_RETURN(download.list_, device.Allocate<uint32_t>(bounds.listed));
  HASHERY_ASSIGN_OR_RETURN(
      download.runs_,
      device.Allocate<uint32_t>(bounds.runs ? most_bytes / int64_t{sizeof(uint32_t)} : 0));
  download.batch_ = bounds.batch;
  HASHERY_ASSIGN_OR_RETURN(download.occurrences_,
                           Occurrences::Create(device, bounds.batch, ProcessSeed()));
  return download;
}

absl::StatusOr<RowSet> RowDownload::UpdatedRows(BatchRows rows, const bool* inserted) {
  const uint32_t* first =
      occurrences_->Find(Occurrences::Which::kFirst, {rows.data(), rows.width()});
  HASHERY_ASSIGN_OR_RETURN(
      const int64_t count,
      ScanAndCount(*device_, batch_,
                   table_steps::ListUpdatedRows{rows, inserted, first, list_.data()}));
  return RowSet{count, list_.data()};
}

absl::StatusOr<RowSet> RowDownload::LiveRows(int64_t first, int64_t end) {
  const RowSet all{.count = end - first, .first = first};
  if (rows_->size() == rows_->end()) return all;
  HASHERY_ASSIGN_OR_RETURN(
      const int64_t count,
      ScanAndCount(*device_, all.count,
                   table_steps::ListRowsByState{rows_->stored_keys(), false, first, list_.data()}));
  return count == all.count ? all : RowSet{count, list_.data()};
}

absl::StatusOr<RowSet> RowDownload::ErasedRows() {
  HASHERY_ASSIGN_OR_RETURN(
      const int64_t count,
      ScanAndCount(*device_, rows_->end(),
                   table_steps::ListRowsByState{rows_->stored_keys(), true, 0, list_.data()}));
  return RowSet{count, list_.data()};
}

std::span<const std::byte> RowDownload::Numbers(const RowSet& set) {
  const std::byte* start = next_;
  if (set.list != nullptr) Append(set.list, set.count * kRowNumberBytes);
  return {start, next_};
}

std::span<const std::byte> RowDownload::Values(ArraySet arrays, const RowSet& set) {
  const std::byte* start = next_;
  for (int array = 0; array < rows_->arrays().count(); ++array) {
    if ((arrays & ArrayBit(array)) == 0) continue;
    const int64_t width = rows_->arrays().width(array);
    if (set.list == nullptr && !rows_->IsAcrossBus(array) && !is_staged_) {
      Append(rows_->array(array) + set.first * width, set.count * width);
    } else {
      Gather(array, set);
    }
  }
  return {start, next_};
}

absl::StatusOr<std::span<const std::byte>> RowDownload::ValuesAsRuns(ArraySet arrays,
                                                                     const RowSet& set) {
  const std::byte* start = next_;
  for (int array = 0; array < rows_->arrays().count(); ++array) {
    const int64_t width = rows_->arrays().width(array);
    if ((arrays & ArrayBit(array)) == 0 || !CanHoldRuns(width)) {
      Values(arrays & ArrayBit(array), set);
      continue;
    }
    const int64_t groups = set.count * width / kRunGroupBytes;
    const table_steps::ListRuns listing{reinterpret_cast<const uint32_t*>(rows_->array(array)),
                                        width / kRunGroupBytes,
                                        set.list,
                                        set.first,
                                        runs_.data(),
                                        runs_.data() + groups};
    HASHERY_ASSIGN_OR_RETURN(const int64_t runs, ScanAndCount(*device_, groups, listing));
    Append(runs_.data(), (groups + runs) * int64_t{sizeof(uint32_t)});
  }
  return std::span<const std::byte>(start, next_);
}

absl::Status RowDownload::Fetch() {
  device_->Copy(host_->data(), gathered_.data(), next_ - host_->data());
  return device_->Wait();
}

std::byte* RowDownload::target() const {
  return is_staged_ ? gathered_.data() + (next_ - host_->data()) : next_;
}

void RowDownload::Gather(int array, const RowSet& set) {
  const bool is_in_pieces = !device_->is_cpu() && !is_staged_;
  const int64_t width = rows_->arrays().width(array);
  const int64_t most = is_in_pieces ? gathered_.bytes() / width : set.count;
  for (int64_t done = 0; done < set.count; done += most) {
    const int64_t count = std::min(most, set.count - done);
    std::byte* const to = is_in_pieces ? gathered_.data() : target();
    if (set.list == nullptr) {
      CopyByStep(*device_, to, rows_->array(array) + (set.first + done) * width, count, width);
    } else {
      const RowCopy copy(to, rows_->array(array), width);
      ForEachTile(*device_, count, copy.pieces(), table_steps::GatherListed{copy, set.list + done});
    }
    if (is_in_pieces) device_->Copy(next_, gathered_.data(), count * width);
    next_ += count * width;
  }
}

void RowDownload::Append(const void* from, int64_t bytes) {
  device_->Copy(target(), from, bytes);
  next_ += bytes;
}

}  // namespace hashery

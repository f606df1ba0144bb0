#include "engine/table/host_rows.h"

#include <algorithm>

#include "engine/device/executor.h"
#include "engine/table/host_row_steps.h"
#include "engine/table/transfer_steps.h"

namespace hashery {
namespace {

// Less than this crosses the bus in the time that a sort's launches take.
constexpr int64_t kFewestFetchedBytes = int64_t{4} << 20;
// More than the sort and the lists take for each element.
constexpr int64_t kListBytesPerElement = 40;
constexpr int64_t kMostUploadedAtOnce = int64_t{4} << 20;

}  // namespace

void CopyByStep(Device& device, std::byte* to, const std::byte* from, int64_t count,
                int64_t width) {
  const RowCopy copy(to, from, width);
  ForEachTile(device, count, copy.pieces(), table_steps::CopyEntries{copy});
}

absl::Status UploadByStep(Device& device, std::byte* to, std::span<const std::byte> values,
                          int64_t width) {
  const int64_t total = std::ssize(values) / width;
  // A piece fits in the memory that tables leave free for requests.
  const int64_t piece_bytes = std::min(kMostUploadedAtOnce, device.budget().limit() / 32);
  const int64_t most = std::min(total, std::max<int64_t>(piece_bytes / width, 1));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<std::byte> piece, device.Allocate(most * width));
  for (int64_t done = 0; done < total; done += most) {
    const int64_t count = std::min(most, total - done);
    device.Copy(piece.data(), values.data() + done * width, count * width);
    CopyByStep(device, to + done * width, piece.data(), count, width);
  }
  return absl::OkStatus();
}

void FetchedRows::Add(size_t id, const RowStore& store, int column, Rows rows, int64_t count) {
  const int array = kFirstColumnArray + column;
  if (!store.IsAcrossBus(array) || count == 0 || end_key_ + store.end() >= UINT32_MAX) return;
  const int64_t width = store.arrays().width(array);
  batches_.push_back(
      {id, store.array(array), width, rows, count, elements_, end_key_, store.end()});
  elements_ += count;
  end_key_ += store.end() + 1;
  named_bytes_ += count * width;
}

void FetchedRows::Fetch() {
  // A fault of the device comes out of the caller's own Wait too.
  if (named_bytes_ < kFewestFetchedBytes || !CopyDistinctRows().ok()) batches_.clear();
}

const FetchedRows::Copies* FetchedRows::CopiesFor(size_t id) const {
  const auto batch = std::ranges::find(batches_, id, &Batch::id);
  return batch == batches_.end() ? nullptr : &batch->copies;
}

// It leaves as much again to the requests that cannot do without, and is counted as no refusal.
bool FetchedRows::HasRoomFor(int64_t bytes) const {
  return 2 * bytes <= device_.budget().limit() - device_.budget().used();
}

absl::Status FetchedRows::CopyDistinctRows() {
  constexpr int64_t kAlignment = 256;
  if (!HasRoomFor(elements_ * kListBytesPerElement)) return absl::ResourceExhaustedError("");
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint32_t> distinct, device_.Allocate<uint32_t>(elements_));
  HASHERY_ASSIGN_OR_RETURN(const std::vector<uint32_t> counts, ListDistinctRows(distinct.data()));
  const auto bytes_of = [&](size_t i) {
    return RoundUp(counts[i] * batches_[i].width, kAlignment);
  };
  int64_t bytes = 0;
  for (size_t i = 0; i < batches_.size(); ++i) bytes += bytes_of(i);
  if (!HasRoomFor(bytes)) return absl::ResourceExhaustedError("");
  HASHERY_ASSIGN_OR_RETURN(values_, device_.Allocate(bytes));

  std::byte* next = values_.data();
  for (size_t i = 0; i < batches_.size(); ++i) {
    Batch& batch = batches_[i];
    const RowCopy copy(next, batch.column, batch.width);
    ForEachTile(device_, counts[i], copy.pieces(),
                table_steps::GatherListed{copy, distinct.data() + batch.first_element});
    batch.copies = {next, places_.data() + batch.first_element};
    next += bytes_of(i);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<uint32_t>> FetchedRows::ListDistinctRows(uint32_t* distinct) {
  HASHERY_ASSIGN_OR_RETURN(places_, device_.Allocate<int32_t>(elements_));
  HASHERY_ASSIGN_OR_RETURN(Sorter<uint32_t> sorter, Sorter<uint32_t>::Create(device_, elements_));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint32_t> ranks, device_.Allocate<uint32_t>(elements_));
  // Steps write these across the bus.
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint32_t> counts,
                           device_.Allocate<uint32_t>(std::ssize(batches_), MemoryKind::kPinned));
  const auto range_of = [&](const Batch& batch) {
    const int64_t first = batch.first_element;
    return table_steps::RowsToFetch{sorter.keys() + first, sorter.values() + first,
                                    places_.data() + first, static_cast<uint32_t>(batch.first_key),
                                    static_cast<uint32_t>(batch.first_key + batch.end_row)};
  };
  for (const Batch& batch : batches_) {
    std::visit(
        [&]<typename Row>(const Row* rows) {
          ForEach(device_, batch.count, table_steps::ListRowsToFetch<Row>{range_of(batch), rows});
        },
        batch.rows);
  }
  sorter.Sort(0, BitWidth(end_key_));
  Scan(device_, elements_, table_steps::RankSortedKeys{sorter.keys(), ranks.data()});
  for (uint32_t* count = counts.data(); const Batch& batch : batches_) {
    ForEach(device_, batch.count,
            table_steps::PlaceFetchedRows{range_of(batch), ranks.data() + batch.first_element,
                                          batch.count, distinct + batch.first_element, count++});
  }
  HASHERY_RETURN_IF_ERROR(device_.Wait());
  return std::vector<uint32_t>(counts.data(), counts.data() + counts.size());
}

}  // namespace hashery

// Tracking a table's changes, and listing them.
#include <algorithm>

#include "engine/device/executor.h"
#include "engine/table/change_steps.h"
#include "engine/table/table.h"
#include "engine/table/transfer_steps.h"

namespace hashery {

void Table::SetRowVersions(const int64_t* rows, const bool* inserted, int64_t count,
                           int64_t version) {
  ForEach(device_, count, table_steps::SetRowVersions{rows, inserted, version, rows_.versions()});
}

void Table::SetRowVersions(const RowSequence& rows, int64_t count, int64_t version) {
  ForEach(device_, count, table_steps::SetVersionsOfSequence{rows, version, rows_.versions()});
}

// An evicting insert gives the rows to other keys at once, so the keys cannot be read afterwards.
void Table::ReleaseKeys(int64_t count) {
  if (const std::shared_ptr<ErasedKeys> erased = erased_keys_.lock()) {
    const int64_t width = spec_.key.bytes();
    const int64_t earlier = std::exchange(erased->bytes, erased->bytes + count * width);
    if (erased->is_whole()) {
      const RowCopy copy(erased->memory.data() + earlier, rows_.keys(), width);
      ForEachTile(device_, count, copy.pieces(),
                  table_steps::GatherListed{copy, rows_.release_list()});
    }
  }
  rows_.Release(count);
}

// Each stride ends with a wait, so it aims at the page's end by how dense the changes were so far.
absl::StatusOr<int64_t> Table::ListWrittenRows(int64_t since, int64_t& next, int64_t end,
                                               int64_t most, int64_t* rows) {
  constexpr int64_t kShortestStride = int64_t{1} << 16;
  // This bounds the work that is wasted where the changes become dense.
  constexpr int64_t kMostGrowth = 16;
  const int64_t start = next;
  int64_t count = 0;
  for (int64_t stride = most; count < most && next < std::min(end, rows_.end());) {
    stride = std::min({std::max(stride, kShortestStride), end - next, rows_.end() - next});
    const table_steps::ListWrittenRows list{
        rows_.stored_keys(), rows_.versions(), since, next, static_cast<uint64_t>(most - count),
        rows + count};
    HASHERY_ASSIGN_OR_RETURN(const int64_t found, ScanAndCount(device_, stride, list));
    next += stride;
    if (count + found > most) {
      HASHERY_ASSIGN_OR_RETURN(const int64_t last, device_.Read(rows + most - 1));
      next = last + 1;
      return most;
    }
    count += found;
    const int64_t needed = (most - count) * (next - start) / std::max<int64_t>(count, 1);
    stride = std::min(needed + needed / 8, kMostGrowth * (next - start));
  }
  if (next >= rows_.end()) next = end;
  return count;
}

absl::StatusOr<Table::List> Table::ListDistinct(const void* keys, int64_t skipped, int64_t count,
                                                bool present) {
  List list;
  HASHERY_ASSIGN_OR_RETURN(list.entries, device_.Allocate<uint32_t>(count));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> rows, device_.Allocate<int64_t>(count));
  HASHERY_ASSIGN_OR_RETURN(Occurrences occurrences,
                           Occurrences::Create(device_, skipped + count, index_options_.seed));
  const std::byte* own = static_cast<const std::byte*>(keys) + skipped * spec_.key.bytes();
  index_->Find(KeysAt(own), count, rows_.stored_keys(), rows.data());
  const table_steps::ListDistinctKeys step{
      rows.data(), occurrences.Find(Occurrences::Which::kFirst, KeysAt(keys)), skipped, present,
      list.entries.data()};
  HASHERY_ASSIGN_OR_RETURN(list.count, ScanAndCount(device_, count, step));
  return list;
}

absl::StatusOr<int64_t> Table::CopyAbsentKeys(const void* keys, int64_t count, void* absent) {
  HASHERY_ASSIGN_OR_RETURN(const List list, ListDistinct(keys, 0, count, /*present=*/false));
  const RowCopy copy(absent, keys, spec_.key.bytes());
  ForEachTile(device_, list.count, copy.pieces(),
              table_steps::GatherListed{copy, list.entries.data()});
  return list.count;
}

absl::StatusOr<Table::List> Table::PrepareToErase(const void* keys, int64_t count,
                                                  const void* spared, int64_t spared_count) {
  if (count == 0) return List();
  const int64_t width = spec_.key.bytes();
  HASHERY_ASSIGN_OR_RETURN(const Buffer<std::byte> both,
                           device_.Allocate((spared_count + count) * width));
  device_.Copy(both.data(), spared, spared_count * width);
  device_.Copy(both.data() + spared_count * width, keys, count * width);
  HASHERY_ASSIGN_OR_RETURN(List rows,
                           ListDistinct(both.data(), spared_count, count, /*present=*/true));
  HASHERY_RETURN_IF_ERROR(rows_.ReserveReleaseList(rows.count));
  return rows;
}

}  // namespace hashery

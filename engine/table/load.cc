// Filling a table from stored effects. A new table gets the rows' contents first, in any order, and
// then their layout. A table that serves gets one change at a time.
#include <algorithm>

#include "engine/device/executor.h"
#include "engine/table/host_rows.h"
#include "engine/table/table.h"
#include "engine/table/transfer_steps.h"

namespace hashery {

absl::Status Table::GrowForLoad(int64_t end, LoadSource source) {
  const int64_t known = rows_.end();
  if (end <= known) return absl::OkStatus();
  std::optional<MemoryBudget::KeepSpare> spare;
  if (source == LoadSource::kUser) {
    HASHERY_RETURN_IF_ERROR(CheckMemoryLimit(end, 0));
    spare.emplace(SpareBytesFor(end));
  }
  HASHERY_RETURN_IF_ERROR(rows_.Reserve(end));
  // A file need not write every row, and must not be able to read what the memory held before.
  for (int array = 0; array < rows_.arrays().count(); ++array) {
    const int64_t width = rows_.arrays().width(array);
    std::byte* const added = rows_.array(array) + known * width;
    rows_.IsAcrossBus(array) ? CopyByStep(device_, added, nullptr, end - known, width)
                             : device_.Fill(added, 0, (end - known) * width);
  }
  rows_.ExtendTo(end);
  return absl::OkStatus();
}

absl::Status Table::LoadRange(int array, int64_t first, std::span<const std::byte> values) {
  const int64_t width = rows_.arrays().width(array);
  std::byte* const to = rows_.array(array) + first * width;
  if (rows_.IsAcrossBus(array)) return UploadByStep(device_, to, values, width);
  device_.Copy(to, values.data(), std::ssize(values));
  return absl::OkStatus();
}

absl::Status Table::LoadListed(int array, std::span<const std::byte> rows,
                               std::span<const std::byte> values) {
  const int64_t width = rows_.arrays().width(array);
  const int64_t count = std::ssize(values) / width;
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint32_t> list, device_.Allocate<uint32_t>(count));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<std::byte> entries, device_.Allocate(count * width));
  HASHERY_ASSIGN_OR_RETURN(Occurrences occurrences,
                           Occurrences::Create(device_, count, index_options_.seed));
  device_.Copy(list.data(), rows.data(), list.bytes());
  device_.Copy(entries.data(), values.data(), entries.bytes());
  const uint32_t* last =
      occurrences.Find(Occurrences::Which::kLast, {list.data(), sizeof(uint32_t)});
  const RowCopy copy(rows_.array(array), entries.data(), width);
  ForEachTile(device_, count, copy.pieces(),
              table_steps::ScatterLastListed{copy, list.data(), last});
  return absl::OkStatus();
}

absl::Status Table::FinishLoad(const RowLayout& layout, LoadSource source) {
  HASHERY_RETURN_IF_ERROR(GrowForLoad(layout.end, source));
  HASHERY_RETURN_IF_ERROR(rows_.Adopt(layout));
  spec_.index = layout.index;
  SetTotals(layout.evicted, layout.expired);
  SetFrequencyClock(layout.frequency_clock);
  HASHERY_RETURN_IF_ERROR(ResumeWrites());
  // No index is made for equal keys. A stored table that only just fits is taken on its checksums.
  const absl::Status distinct = CheckKeysDiffer();
  if (source == LoadSource::kUser || !absl::IsResourceExhausted(distinct)) {
    HASHERY_RETURN_IF_ERROR(distinct);
  }

  std::optional<MemoryBudget::KeepSpare> spare;
  if (source == LoadSource::kUser) spare.emplace(SpareBytesFor(layout.end));
  IndexOptions tight = index_options_;
  tight.is_tight = true;
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<Index> index,
                           Index::Create(device_, spec_.index, size(), tight));
  if (spare) HASHERY_RETURN_IF_ERROR(CheckMemoryLimit(layout.end, index->bytes()));
  return UseIndex(std::move(index));
}

absl::Status Table::GrowAfterLoad() {
  if (is_shared_) return absl::OkStatus();
  // A linear index has one size for so many keys, tight or not.
  if (spec_.index != IndexKind::kLinear && size() > 0) {
    const MemoryBudget::KeepSpare spare(SpareBytesFor(rows_.end()));
    if (auto usual = NewIndex(spec_.index, std::max(size(), initial_capacity()));
        usual.ok() && CheckMemoryLimit(0, (*usual)->bytes()).ok()) {
      HASHERY_RETURN_IF_ERROR(UseIndex(*std::move(usual)));
    }
  }
  return Reserve(initial_capacity());
}

absl::Status Table::TakeRows(int64_t count) {
  HASHERY_RETURN_IF_ERROR(GrowFor(count, 0, rows_.EndAfterTaking(count)));
  rows_.Take(count);
  return absl::OkStatus();
}

absl::Status Table::ExtendRows(int64_t end, int64_t added_keys) {
  HASHERY_RETURN_IF_ERROR(GrowFor(added_keys, 0, end));
  rows_.ExtendTo(end);
  return absl::OkStatus();
}

absl::Status Table::IndexRows(std::span<const std::byte> rows, int64_t first, int64_t count) {
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint32_t> list,
                           device_.Allocate<uint32_t>(rows.empty() ? 0 : count));
  device_.Copy(list.data(), rows.data(), list.bytes());
  return index_->Add(rows_.stored_keys(), {list.data(), list.size(), first}, count);
}

absl::Status Table::ReleaseRows(std::span<const std::byte> rows, bool have_keys) {
  const int64_t count = std::ssize(rows) / int64_t{sizeof(uint32_t)};
  HASHERY_RETURN_IF_ERROR(rows_.ReserveReleaseList(count));
  device_.Copy(rows_.release_list(), rows.data(), std::ssize(rows));
  have_keys ? RemoveListedRows(count) : rows_.Release(count);
  return absl::OkStatus();
}

absl::Status Table::ResumeWrites() {
  if (expiry_) expiry_->SweepSoon();
  if (frequency_) frequency_->Resume();
  if (!recency_) return absl::OkStatus();
  recency_->Forget();
  return recency_->Resume();
}

absl::Status Table::CheckKeysDiffer() {
  const StoredKeys stored = rows_.stored_keys();
  HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> left_out,
                           device_.Allocate<int64_t>(stored.size < stored.end ? stored.end : 0));
  HASHERY_ASSIGN_OR_RETURN(Occurrences occurrences,
                           Occurrences::Create(device_, stored.end, index_options_.seed));
  ForEach(device_, left_out.size(), table_steps::LeaveOutErasedRows{stored, left_out.data()});
  const uint32_t* first =
      occurrences.Find(Occurrences::Which::kFirst, stored.keys, left_out.data());
  HASHERY_ASSIGN_OR_RETURN(const int64_t repeats,
                           ScanAndCount(device_, stored.end, table_steps::CountRepeats{first}));
  if (repeats == 0) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(repeats, " rows have the key of another row"));
}

}  // namespace hashery

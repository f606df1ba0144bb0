#include "engine/table/table.h"

#include <algorithm>
#include <random>

#include "engine/core/internal/limits.h"
#include "engine/device/executor.h"
#include "engine/table/row_steps.h"
#include "engine/table/steps.h"

namespace hashery {

uint64_t ProcessSeed() {
  static const uint64_t seed = TableOptions::Default().index.seed;
  return seed;
}

TableOptions TableOptions::Default() {
  std::random_device entropy;
  return {.index = {.seed = std::uniform_int_distribution<uint64_t>()(entropy)}};
}

absl::StatusOr<std::unique_ptr<Table>> Table::Create(Device& device, const TableSpec& spec,
                                                     const TableOptions& options) {
  HASHERY_RETURN_IF_ERROR(spec.Validate());
  std::unique_ptr<Table> table(new Table(device, spec, options));
  const int64_t capacity = options.reserve_capacity ? table->initial_capacity() : 0;
  std::optional<MemoryBudget::KeepSpare> spare;
  if (options.reserve_capacity) spare.emplace(SpareBytesFor(capacity));
  HASHERY_ASSIGN_OR_RETURN(table->index_,
                           spare ? table->NewIndexWithin(spec.index, capacity, capacity)
                                 : table->NewIndex(spec.index, capacity));
  HASHERY_RETURN_IF_ERROR(table->rows_.Reserve(capacity));
  return table;
}

Table::Table(Device& device, const TableSpec& spec, const TableOptions& options)
    : device_(device),
      spec_(spec),
      key_column_{.type = spec.key},
      index_options_(options.index),
      may_grow_to_(options.may_grow_to),
      rows_(device, spec) {
  if (spec.evict_by == EvictBy::kFrequency) {
    frequency_.emplace(device, rows_, spec);
  } else if (spec.when_full == WhenFull::kEvict) {
    recency_.emplace(device, rows_);
  }
  if (spec.admit_after > 1) candidates_.emplace(device, spec, options.index.seed);
  if (spec.ttl_seconds > 0) expiry_.emplace(device, rows_, spec.ttl_seconds, options.clock);
}

Keys Table::KeysAt(const void* data) const { return {data, static_cast<int>(spec_.key.bytes())}; }

ColumnAccess Table::KeyColumn() const { return {device_, key_column_, rows_.keys()}; }

ColumnAccess Table::Column(int number) const {
  return {device_, spec_.columns[number], rows_.column(number)};
}

int64_t Table::size_limit() const { return spec_.max_rows > 0 ? spec_.max_rows : kMaxRows; }

absl::StatusOr<Buffer<int64_t>> Table::UploadRequestEnds(RequestEnds request_ends) {
  if (spec_.when_full != WhenFull::kEvict || request_ends.size() < 2) return Buffer<int64_t>();
  HASHERY_ASSIGN_OR_RETURN(Buffer<int64_t> ends,
                           device_.Allocate<int64_t>(std::ssize(request_ends) - 1));
  device_.Copy(ends.data(), request_ends.data(), ends.bytes());
  return ends;
}

absl::Status Table::Find(const FindBatch& batch) {
  HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> ends,
                           UploadRequestEnds(recency_ ? batch.request_ends : RequestEnds()));
  const Keys keys = KeysAt(batch.keys);
  std::span<const ColumnOutput> columns = batch.columns;
  WordColumn first;
  // A long loop on the CPU is faster apart, where it can prefetch.
  constexpr int64_t kLongestFusedOnCpu = 64;
  if (!columns.empty() && (!device_.is_cpu() || batch.count <= kLongestFusedOnCpu)) {
    first = Column(columns.front().column).AsWords(columns.front().values);
    if (first.words > 0) columns = columns.subspan(1);
  }
  index_->FindAndRead(keys, batch.count, rows_.stored_keys(), batch.rows, first);
  ReadColumns({keys, batch.count, batch.rows}, columns);
  if (recency_ && !is_frozen_) {
    recency_->Stamp({batch.rows, batch.count, {ends.data(), ends.data() + ends.size()}});
  }
  return absl::OkStatus();
}

bool Table::FindOnlyWrites(const Device& device, const TableSpec& spec,
                           std::span<const int> columns) {
  if (spec.when_full == WhenFull::kEvict && spec.evict_by == EvictBy::kRecency) return false;
  return columns.empty() ||
         (columns.size() == 1 && !device.is_cpu() && IsWordColumn(spec.columns[columns.front()]));
}

void Table::ReadColumns(const PlacedKeys& batch, std::span<const ColumnOutput> outputs) const {
  for (const auto& [column, values] : outputs) {
    FetchedRows fetched(device_);
    fetched.Add(0, rows_, column, batch.rows, batch.count);
    fetched.Fetch();
    Column(column).ReadOrDefault(batch, values, fetched.CopiesFor(0));
  }
}

void Table::ReadRows(const int64_t* asked, int64_t count, const RowsOutput& output) {
  ForEach(device_, count, table_steps::KeepLiveRows{rows_.stored_keys(), asked, output.rows});
  KeyColumn().Read(output.rows, count, output.keys);
  for (const auto& [column, values] : output.columns)
    Column(column).Read(output.rows, count, values);
}

absl::StatusOr<int64_t> Table::ListRows(int64_t first, int64_t end, int64_t most, int64_t* rows) {
  HASHERY_ASSIGN_OR_RETURN(
      const int64_t live,
      ScanAndCount(device_, std::max<int64_t>(std::min(end, rows_.end()) - first, 0),
                   table_steps::ListLiveRows{rows_.stored_keys(), first,
                                             static_cast<uint64_t>(most), rows}));
  return std::min(live, most);
}

absl::Status Table::Erase(const EraseBatch& batch) {
  HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> rows, device_.Allocate<int64_t>(batch.count));
  HASHERY_ASSIGN_OR_RETURN(Occurrences occurrences,
                           Occurrences::Create(device_, batch.count, index_options_.seed));
  HASHERY_RETURN_IF_ERROR(rows_.ReserveReleaseList(batch.count));
  KeyAdmission admission(device_);
  HASHERY_ASSIGN_OR_RETURN(const Candidates::Change forgetting,
                           PrepareToForget(batch.keys, batch.count, admission));

  ChangeCandidates(forgetting);
  const Keys keys = KeysAt(batch.keys);
  index_->Remove(keys, batch.count, rows_.stored_keys(), rows.data());
  const table_steps::ListRemovedRows list_rows{rows.data(), rows_.release_list(), batch.erased};
  HASHERY_ASSIGN_OR_RETURN(const int64_t removed, ScanAndCount(device_, batch.count, list_rows));
  if (removed > 0 && removed < batch.count) {
    // Some elements got no row, perhaps because a later one with the same key did.
    const uint32_t* first = occurrences.Find(Occurrences::Which::kFirst, keys);
    ForEach(device_, batch.count, table_steps::HandRowsToFirsts{first, rows.data()});
    Scan(device_, batch.count, list_rows);
  }
  ReleaseKeys(removed);
  return absl::OkStatus();
}

absl::Status Table::EraseRows(int64_t count, absl::FunctionRef<void(uint32_t*)> list) {
  if (count == 0) return absl::OkStatus();
  HASHERY_RETURN_IF_ERROR(rows_.ReserveReleaseList(count));
  list(rows_.release_list());
  RemoveListedRows(count);
  return absl::OkStatus();
}

void Table::RemoveListedRows(int64_t count) {
  index_->RemoveRows(rows_.stored_keys(), rows_.release_list(), count);
  ReleaseKeys(count);
}

}  // namespace hashery

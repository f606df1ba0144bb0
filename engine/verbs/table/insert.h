#pragma once

#include <algorithm>
#include <cstring>

#include "engine/core/internal/limits.h"
#include "engine/storage/definition.h"
#include "engine/verbs/table/rows.h"

namespace hashery::verbs {

// Adds or updates keys. The inputs are the keys and each written column. The outputs are the rows,
// whether each element added its key, and each returned column.
struct Insert {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kRows, WriteKind::kInsert};
  using Result = TableResult;

  TensorView keys;
  std::vector<ColumnView> columns;
  OnConflict on_conflict = OnConflict::kKeep;
  OnMissing on_missing = OnMissing::kInsert;
  bool return_evicted = false;
  ColumnNames returned_columns;  // Left out, none.
  // From Validate.
  ColumnNumbers written;
  ColumnNumbers returned;
  ColumnNumbers evicted_columns;
  EntryTypes evicted_entries;

  struct Work {
    // Whole for each request, since a batch that evicts never has more than one.
    std::optional<Outputs> evicted;
    int64_t evicted_count = 0;
    // Whether every element added its key, at consecutive rows.
    bool is_one_range = false;
  };

  absl::Status Validate(const Target& target, Plan& plan) {
    const TableSpec& spec = target.table;
    HASHERY_ASSIGN_OR_RETURN(written, PlanKeysAndValues(target, keys, columns, plan));
    if (returned_columns) {
      HASHERY_ASSIGN_OR_RETURN(returned, spec.SelectColumns(returned_columns));
    }
    plan.outputs = {{DType::kInt64}, {DType::kBool}};
    plan.outputs_read_by_host = kFirstReturned;
    AddColumnEntries(spec, returned, plan.outputs);
    if (return_evicted) {
      HASHERY_ASSIGN_OR_RETURN(evicted_columns, spec.SelectColumns(std::nullopt));
      evicted_entries = RowEntries(spec, evicted_columns);
      plan.rest_of_reply = {MostEvicted(spec, plan.elements) * BytesPerElement(evicted_entries),
                            std::ssize(evicted_entries)};
    }
    // Columns are returned as they are after the whole batch, so no later request may change them.
    if (returned.empty() || written.empty() || on_conflict == OnConflict::kKeep) {
      MergeKey& key = plan.merge_key.emplace(MergeKey{static_cast<int>(on_conflict),
                                                      static_cast<int>(on_missing), return_evicted,
                                                      std::ssize(written)});
      key.insert(key.end(), written.begin(), written.end());
      key.insert(key.end(), returned.begin(), returned.end());
    }
    return absl::OkStatus();
  }

  // A repeat writes nothing, and returns those of its columns that the table still has.
  void KeepOnlyForRepeat(const TableSpec& table) {
    columns.clear();
    return_evicted = false;
    if (!returned_columns) return;
    std::erase_if(*returned_columns,
                  [&](const auto& name) { return !table.FindColumn(name).ok(); });
  }

  WriteBounds Bounds(const Batch& batch) const {
    const int64_t most_evicted = MostEvicted(batch.table.spec(), batch.count());
    return {.elements = batch.count(),
            .updates = UpdatedArrays(batch.table) != 0,
            .released = most_evicted,
            .result_bytes = batch.count() * int64_t{sizeof(uint32_t)} +
                            most_evicted * BytesPerElement(evicted_entries) +
                            (return_evicted ? kMostColumnsBytes : 0)};
  }

  absl::Status Apply(BatchOf<Insert>& batch) const {
    Table& table = batch.table;
    Work& work = batch.work;
    RowsOutput evicted;
    if (return_evicted) {
      HASHERY_ASSIGN_OR_RETURN(work.evicted,
                               AllocateOutputs(batch.context, evicted_entries,
                                               MostEvicted(table.spec(), batch.count())));
      evicted = RowsOnDevice(*work.evicted, evicted_columns);
    }
    const int64_t end_before = table.rows().end();
    const InsertBatch insert{.keys = batch.input(0),
                             .count = batch.count(),
                             .columns = ColumnsOnDevice<ColumnInput>(batch.inputs, 1, written),
                             .on_conflict = on_conflict,
                             .rows = batch.output<int64_t>(0),
                             .inserted = batch.output<bool>(1),
                             .on_missing = on_missing,
                             .returned = Returned(batch),
                             .evicted = return_evicted ? &evicted : nullptr,
                             .request_ends = batch.ends};
    HASHERY_ASSIGN_OR_RETURN(work.evicted_count, table.Insert(insert));
    if (return_evicted && work.evicted_count > 0) work.evicted->Download();
    work.is_one_range = table.rows().end() - end_before == batch.count();
    return batch.recorder.Inserted(insert.rows, insert.inserted, UpdatedArrays(table));
  }

  Result Answer(const BatchOf<Insert>& batch, size_t request) const {
    const OutputSlice slice = batch.Slice(request);
    const TableSpec& spec = batch.table.spec();
    Result result{slice[0], slice[1], ColumnsIn(slice, kFirstReturned, spec, returned)};
    if (const Work& work = batch.work; work.evicted) {
      result.evicted =
          RowsIn({*work.evicted, evicted_entries, 0, work.evicted_count}, spec, evicted_columns);
    }
    return result;
  }

  static void Keep(const BatchOf<Insert>& batch, const Result& result, std::string& kept) {
    const int64_t count = result.rows.length();
    const Bytes rows = result.rows.data;
    const Bytes inserted = result.changed.data;
    const bool is_range = batch.work.is_one_range && count > 0;
    AppendNumbers(kept, is_range ? NumberAt<int64_t>(rows, 0) : kAbsent);
    const int64_t evicted = result.evicted ? result.evicted->rows.length() : kAbsent;
    if (evicted > 0) {
      AppendNumbers(kept, kColumnsFollow);
      std::vector<ColumnSpec> columns = batch.table.spec().columns;
      std::erase_if(columns, [](const ColumnSpec& column) { return column.is_state; });
      AppendColumns(kept, columns);
    }
    AppendNumbers(kept, evicted);
    const int64_t listed = is_range ? 0 : count;
    const size_t start = kept.size();
    kept.resize(start + listed * sizeof(uint32_t));
    char* const to = kept.data() + start;
    for (int64_t i = 0; i < listed; ++i) {
      const uint32_t element = static_cast<uint32_t>(NumberAt<int64_t>(rows, i) + 1) |
                               static_cast<uint32_t>(inserted[i]) * kInsertedBit;
      std::memcpy(to + i * sizeof(element), &element, sizeof(element));
    }
    if (!result.evicted) return;
    AppendBytes(kept, result.evicted->rows.data);
    AppendBytes(kept, result.evicted->keys.data);
    for (const ColumnView& column : result.evicted->columns) AppendBytes(kept, column.values.data);
  }

  // Gives the first request's rows, flags and evicted rows, and the columns as they are now.
  absl::StatusOr<Result> Recall(Batch& batch, Decoder& kept, const Owner& memory) const {
    const TableSpec& spec = batch.table.spec();
    const int64_t count = batch.count();
    const int64_t first_row = kept.TakeBetween(kAbsent, kMaxRows);
    int64_t evicted = kept.TakeBetween(kColumnsFollow, count);
    TableSpec evicted_from = spec;
    std::erase_if(evicted_from.columns, [](const ColumnSpec& column) { return column.is_state; });
    if (evicted == kColumnsFollow) {
      evicted_from.columns = TakeColumns(kept);
      HASHERY_RETURN_IF_ERROR(evicted_from.Validate());
      evicted = kept.TakeBetween<int64_t>(1, count);
    }
    const Bytes listed = kept.TakeArray(first_row == kAbsent ? count : 0, sizeof(uint32_t));
    Result result;
    if (evicted != kAbsent) {
      result.evicted = {TakeTensor(kept, memory, {DType::kInt64}, evicted),
                        TakeTensor(kept, memory, spec.key, evicted)};
      for (const ColumnSpec& column : evicted_from.columns) {
        result.evicted->columns.push_back(
            {column.name, TakeTensor(kept, memory, column.type, evicted)});
      }
    }
    HASHERY_RETURN_IF_ERROR(CloseKeptResult(kept));

    const auto expanded = std::make_shared<std::string>();
    std::string inserted;
    for (int64_t i = 0; i < count; ++i) {
      const uint32_t element = first_row == kAbsent
                                   ? NumberAt<uint32_t>(listed, i)
                                   : static_cast<uint32_t>(first_row + i + 1) | kInsertedBit;
      AppendNumbers(*expanded, int64_t{element & ~kInsertedBit} - 1);
      AppendNumbers(inserted, element >= kInsertedBit);
    }
    *expanded += inserted;
    Decoder tensors(BytesIn(*expanded));
    result.rows = TakeTensor(tensors, expanded, {DType::kInt64}, count);
    result.changed = TakeTensor(tensors, expanded, {DType::kBool}, count);
    if (returned.empty()) return result;

    HASHERY_RETURN_IF_ERROR(batch.Start());
    HASHERY_RETURN_IF_ERROR(ReadAgain(batch, result.rows.data));
    result.columns = ColumnsIn(batch.Slice(0), kFirstReturned, spec, returned);
    return result;
  }

 private:
  static constexpr size_t kFirstReturned = 2;
  static constexpr int64_t kAbsent = -1;
  // Kept ahead of evicted rows, whose columns the table may not have by the time of a repeat.
  static constexpr int64_t kColumnsFollow = -2;
  // A kept element is its row plus one, under this bit if it added its key.
  static constexpr uint32_t kInsertedBit = uint32_t{1} << 31;

  // Each key may evict one, but no more go than the table holds.
  static int64_t MostEvicted(const TableSpec& spec, int64_t count) {
    return spec.when_full == WhenFull::kEvict ? std::min(count, spec.max_rows) : 0;
  }

  // The arrays that are written in rows that the insert does not add.
  ArraySet UpdatedArrays(const Table& table) const {
    ArraySet updated = table.rows().arrays().stamps();
    if (on_conflict == OnConflict::kKeep) return updated;
    for (const int column : written) updated |= ArrayBit(kFirstColumnArray + column);
    return updated;
  }

  // An element that got no row reads as the default again, even if a later one gave its key a row.
  absl::Status ReadAgain(Batch& batch, Bytes first_rows) const {
    Device& device = batch.context.device;
    const TableSpec& spec = batch.table.spec();
    HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> rows, device.Allocate<int64_t>(batch.count()));
    HASHERY_RETURN_IF_ERROR(batch.table.Find({batch.input(0), batch.count(), rows.data()}));
    std::vector<int64_t> on_host(batch.count());
    device.Copy(on_host.data(), rows.data(), rows.bytes());
    HASHERY_RETURN_IF_ERROR(device.Wait());
    for (int64_t i = 0; i < batch.count(); ++i) {
      if (NumberAt<int64_t>(first_rows, i) == kAbsent) on_host[i] = kAbsent;
    }
    device.Copy(rows.data(), on_host.data(), rows.bytes());
    const PlacedKeys placed{Keys(batch.input(0), static_cast<int>(spec.key.bytes())), batch.count(),
                            rows.data()};
    for (const auto& [column, values] : Returned(batch)) {
      ColumnAccess(device, spec.columns[column], batch.table.rows().column(column))
          .ReadOrDefault(placed, values);
    }
    return batch.Finish();
  }

  std::vector<ColumnOutput> Returned(const Batch& batch) const {
    return ColumnsOnDevice<ColumnOutput>(*batch.outputs, kFirstReturned, returned);
  }
};

}  // namespace hashery::verbs

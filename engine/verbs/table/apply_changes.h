#pragma once

#include <algorithm>
#include <string>

#include "engine/core/internal/names.h"
#include "engine/verbs/table/rows.h"

namespace hashery::verbs {

// Brings a copy to a later version of its source: writes some keys and erases others in one commit.
// The inputs are the written keys, each of their columns, and the erased keys.
struct ApplyChanges {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kRows, WriteKind::kApplyChanges};
  using Result = std::monostate;

  TensorView keys;
  std::vector<ColumnView> columns;
  TensorView erased;
  std::string version;
  std::string base_version;
  ColumnNumbers written;  // From Validate.

  absl::Status Validate(const Target& target, Plan& plan) {
    if (target.table.when_full == WhenFull::kEvict) {
      return absl::FailedPreconditionError("a table that evicts cannot be kept equal to another");
    }
    HASHERY_RETURN_IF_ERROR(ChangeHistory::ValidateSourceVersion(version));
    HASHERY_ASSIGN_OR_RETURN(written, PlanKeysAndValues(target, keys, columns, plan));
    plan.inputs.push_back(&erased);
    return ValidateList("erased", erased, target.table.key);
  }

  void KeepOnlyForRepeat(const TableSpec& /*table*/) { columns.clear(); }

  absl::StatusOr<WriteBounds> Bounds(const Batch& batch) const {
    const auto held = batch.table.rows().history().SourceVersionAt(
        batch.session.journal().history.latest().number);
    if (!base_version.empty() && (held == nullptr || *held != base_version)) {
      return absl::OutOfRangeError(absl::StrCat("the table ", Quoted(batch.session.name()),
                                                " is not a copy of version ", Quoted(base_version),
                                                "; start again: send it the whole table"));
    }
    return WriteBounds{.elements = batch.count(),
                       .updates = UpdatedArrays(batch.table) != 0,
                       .released = std::min(erased.length(), batch.table.size()),
                       .result_bytes = kEffectOverhead + std::ssize(version)};
  }

  // The insert is the last step that can fail.
  absl::Status Apply(Batch& batch) const {
    Table& table = batch.table;
    Device& device = batch.context.device;
    const int64_t count = batch.count();
    HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> rows, device.Allocate<int64_t>(count));
    HASHERY_ASSIGN_OR_RETURN(const Buffer<bool> inserted, device.Allocate<bool>(count));
    HASHERY_ASSIGN_OR_RETURN(const Table::List going,
                             table.PrepareToErase(batch.input(1 + written.size()), erased.length(),
                                                  batch.input(0), count));
    const InsertBatch insert{.keys = batch.input(0),
                             .count = count,
                             .columns = ColumnsOnDevice<ColumnInput>(batch.inputs, 1, written),
                             .on_conflict = OnConflict::kReplace,
                             .rows = rows.data(),
                             .inserted = inserted.data(),
                             .on_missing = OnMissing::kAdmit};
    HASHERY_RETURN_IF_ERROR(table.Insert(insert).status());
    HASHERY_RETURN_IF_ERROR(
        batch.recorder.Inserted(insert.rows, insert.inserted, UpdatedArrays(table)));
    HASHERY_RETURN_IF_ERROR(table.EraseRows(going.count, [&](uint32_t* list) {
      device.Copy(list, going.entries.data(), going.count * int64_t{sizeof(uint32_t)});
    }));
    batch.recorder.Erased();
    const int64_t own_version = batch.session.journal().VersionAfter(1).number;
    return batch.ApplyAndRecord(
        effect::Note{effect::Note::Kind::kCopied, own_version, BytesIn(version)});
  }

 private:
  ArraySet UpdatedArrays(const Table& table) const {
    ArraySet updated = table.rows().arrays().stamps();
    for (const int column : written) updated |= ArrayBit(kFirstColumnArray + column);
    return updated;
  }
};

}  // namespace hashery::verbs

// Freezing a table, and sharing its memory with other processes.

#include <algorithm>
#include <utility>

#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/names.h"
#include "engine/device/executor.h"
#include "engine/index/probe.h"
#include "engine/table/steps.h"
#include "engine/table/table.h"

namespace hashery {
namespace {

constexpr absl::string_view kCannotMove = "cannot move the table to pages of its own";

int64_t BytesHeld(const TableStats& stats) {
  return stats.index_bytes + stats.row_bytes + stats.host_bytes;
}

}  // namespace

std::vector<Table::ReadArray> Table::ReadArrays() {
  std::vector<ReadArray> arrays = {{&index_->slot_memory(), index_->slot_bytes()}};
  const auto add = [&](int array) {
    const int64_t width = rows_.arrays().width(array);
    arrays.push_back({&rows_.memory(array), rows_.end() * width, width});
  };
  rows_.stored_keys().keys.have_exact_fingerprints() ? arrays.push_back({}) : add(kKeyArray);
  for (int array = kFirstColumnArray; const ColumnSpec& column : spec_.columns) {
    if (!column.is_state) add(array);
    ++array;
  }
  return arrays;
}

absl::StatusOr<SharedArrays> Table::Share() {
  for (int array = kFirstColumnArray; const ColumnSpec& column : spec_.columns) {
    if (!rows_.IsAcrossBus(array++) || column.is_state) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(ColumnField(column.name), " is in host memory, which a GPU's table cannot ",
                     "share; thaw the table, move the column to the device, and freeze it again"));
  }
  const std::vector<ReadArray> arrays = ReadArrays();
  // Each array takes whole pages, which for a small table is many times its size.
  int64_t added = 0;
  for (const auto& [memory, used_bytes, row_bytes] : arrays) {
    if (memory == nullptr) continue;
    added += RoundUp(std::max<int64_t>(memory->bytes(), 1), Mapping::kUnit) - memory->bytes();
  }
  if (added > 0 && may_grow_to_) {
    HASHERY_RETURN_IF_ERROR(WithContext(may_grow_to_(BytesHeld(stats()) + added), kCannotMove));
  }

  SharedArrays shared{.key = spec_.key, .columns = spec_.columns, .index = index_->probe().shape()};
  std::erase_if(shared.columns, [](const ColumnSpec& column) { return column.is_state; });
  const MemoryBudget::KeepSpare spare(0);
  is_shared_ = true;
  for (const auto& [memory, used_bytes, row_bytes] : arrays) {
    std::shared_ptr<const Mapping>& pages = shared.arrays.emplace_back();
    if (memory == nullptr) continue;
    // A row that an import passed over holds whatever the memory held before this table had it.
    if (row_bytes > 0 && size() < rows_.end() && !memory->is_shared()) {
      const RowCopy zeros(memory->data(), nullptr, row_bytes);
      ForEachTile(device_, rows_.end(), zeros.pieces(),
                  table_steps::ZeroErasedRows{zeros, rows_.stored_keys()});
    }
    HASHERY_ASSIGN_OR_RETURN(pages, WithContext(memory->Share(used_bytes), kCannotMove));
  }
  HASHERY_RETURN_IF_ERROR(device_.Wait());
  return shared;
}

absl::Status Table::SetFrozen(bool frozen) {
  if (!frozen && is_shared_) HASHERY_RETURN_IF_ERROR(Unshare());
  is_frozen_ = frozen;
  return absl::OkStatus();
}

absl::Status Table::Unshare() {
  std::vector<ReadArray> arrays = ReadArrays();
  std::erase_if(arrays, [](const ReadArray& array) { return array.memory == nullptr; });
  const MemoryBudget::KeepSpare spare(SpareBytesFor(rows_.end()));
  std::vector<std::pair<GrowableBuffer*, GrowableBuffer>> copies;
  int64_t bytes = BytesHeld(stats());
  for (const ReadArray& array : arrays) {
    if (!array.memory->has_readers()) continue;
    bytes += array.memory->bytes();
    const absl::Status allowed = may_grow_to_ ? may_grow_to_(bytes) : absl::OkStatus();
    absl::StatusOr<GrowableBuffer> copy =
        allowed.ok() ? array.memory->PrivateCopy(array.used_bytes) : allowed;
    if (!copy.ok()) {
      return ResourceExhausted("the table is mapped, so a thaw has to copy it; close its views ",
                               "first, or make room: ", copy.status().message());
    }
    copies.emplace_back(array.memory, *std::move(copy));
  }
  // From here on, the last reader may free what the copies are made from.
  HASHERY_RETURN_IF_ERROR(device_.Wait());
  for (auto& [memory, copy] : copies) *memory = std::move(copy);
  for (const ReadArray& array : arrays) {
    HASHERY_RETURN_IF_ERROR(array.memory->Unshare(array.used_bytes));
  }
  is_shared_ = false;
  return absl::OkStatus();
}

}  // namespace hashery

#include "engine/session/tracker.h"

#include <algorithm>

#include "engine/core/internal/limits.h"
#include "engine/storage/encoding.h"

namespace hashery {
namespace {

// The history would not keep more.
int64_t BytesOfErasedKeys(const RowArrays& arrays, int64_t count) {
  return std::min(count * arrays.width(kKeyArray), ChangeHistory::kMostBytes);
}

int64_t SizeWithEvicted(const Table& table) { return table.size() + table.stats().evicted; }

}  // namespace

absl::StatusOr<Tracker> Tracker::Create(Device& device, Table& table,
                                        std::shared_ptr<const SessionSpec> definition,
                                        int64_t version, int64_t most_released) {
  Tracker tracker;
  tracker.table_ = &table;
  tracker.definition_ = std::move(definition);
  tracker.version_ = version;
  tracker.size_before_ = SizeWithEvicted(table);
  tracker.end_before_ = table.rows().end();
  tracker.erased_ = std::make_shared<Table::ErasedKeys>();
  const int64_t bytes =
      BytesOfErasedKeys(table.rows().arrays(), std::min(most_released, table.size()));
  HASHERY_ASSIGN_OR_RETURN(tracker.erased_->memory, device.Allocate(bytes, MemoryKind::kPinned));
  table.CopyErasedKeysTo(tracker.erased_);
  return tracker;
}

int64_t Tracker::LogBytes(const RowArrays& arrays, int64_t most_released) {
  if (!arrays.has_versions()) return 0;
  return BytesOfErasedKeys(arrays, most_released) +
         (1 + kMaxColumns) * (kEffectOverhead + kMaxNameLength);
}

ArraySet Tracker::Inserted(const int64_t* rows, const bool* inserted, int64_t count,
                           ArraySet updated) const {
  if (count == 0) return updated;
  const RowStore& store = table_->rows();
  if (rows == nullptr) {
    // The batch only added keys. The reused rows are just above the top of the free list.
    const int64_t fresh = store.end() - end_before_;
    Wrote({.count = SizeWithEvicted(*table_) - size_before_ - fresh, .list = store.release_list()});
    Wrote({.count = fresh, .first = end_before_});
    return updated;
  }
  // Renewing a key's place in the order of eviction or expiry changes nothing that a copy holds.
  const bool changes_values = (updated & ~store.arrays().stamps()) != 0;
  table_->SetRowVersions(rows, changes_values ? nullptr : inserted, count, version_);
  return changes_values ? updated | store.arrays().versions() : updated;
}

ArraySet Tracker::Wrote(const RowSet& rows) const {
  table_->SetRowVersions(RowSequence{rows.list, rows.list == nullptr ? 0 : rows.count, rows.first},
                         rows.count, version_);
  return table_->rows().arrays().versions();
}

std::vector<effect::Note> Tracker::NotesOn(std::span<const Effect> effects) const {
  using Kind = effect::Note::Kind;
  std::vector<effect::Note> notes;
  bool knows_erased_keys = erased_->is_whole();
  for (const Effect& each : effects) {
    if (std::holds_alternative<effect::Clear>(each)) knows_erased_keys = false;
    const auto* set = std::get_if<effect::SetColumns>(&each);
    if (set == nullptr) continue;
    for (const ColumnSpec& column : set->columns) {
      if (definition_->table.FindColumn(column.name).ok()) continue;
      notes.push_back({Kind::kColumnAdded, version_, BytesIn(column.name)});
    }
  }
  if (!knows_erased_keys) {
    notes.push_back({Kind::kForgotten, version_});
  } else if (erased_->bytes > 0) {
    notes.push_back(
        {Kind::kErased, version_, {erased_->memory.data(), static_cast<size_t>(erased_->bytes)}});
  }
  return notes;
}

}  // namespace hashery

#include "engine/session/apply_effects.h"

#include "engine/core/status.h"

namespace hashery {
namespace {

// A change writes the keys of exactly the rows that it adds.
bool AddsKeys(const effect::Write& write) { return (write.arrays & ArrayBit(kKeyArray)) != 0; }

// Readers may have a frozen table's memory mapped, so not even its primary may change it.
bool SuitsFrozenTable(const Effect& each) {
  return std::holds_alternative<effect::SetFrozen>(each) ||
         std::holds_alternative<effect::Note>(each) ||
         std::holds_alternative<effect::Remember>(each) ||
         std::holds_alternative<effect::SetVersion>(each);
}

struct EffectApplier {
  absl::Status operator()(const effect::Release& release) const {
    return table.ReleaseRows(release.rows, /*have_keys=*/!has_extended);
  }
  absl::Status operator()(const effect::Take& take) const { return table.TakeRows(take.count); }
  absl::Status operator()(const effect::Extend& extend) {
    has_extended = true;
    return table.ExtendRows(extend.end, added_keys);
  }
  absl::Status operator()(const effect::Write& write) const {
    const bool is_listed = write.first == effect::Write::kListed;
    for (const auto& [array, values] : write.ByArray(table.rows().arrays())) {
      HASHERY_RETURN_IF_ERROR(is_listed ? table.LoadListed(array, write.rows, values)
                                        : table.LoadRange(array, write.first, values));
    }
    return AddsKeys(write) ? table.IndexRows(write.rows, write.first, write.count)
                           : absl::OkStatus();
  }
  // Only a shrink truncates, and where it ends follows from the rows.
  absl::Status operator()(const effect::Truncate& /*truncate*/) const { return table.Shrink(); }
  absl::Status operator()(const effect::Clear& /*clear*/) const {
    table.Clear();
    return absl::OkStatus();
  }
  absl::Status operator()(const effect::SetTotals& totals) const {
    table.SetTotals(totals.evicted, totals.expired);
    return absl::OkStatus();
  }
  absl::Status operator()(const effect::SetIndex& set) const { return table.SetIndex(set.index); }
  absl::Status operator()(const effect::SetColumns& set) const {
    return table.SetColumns(set.columns, Table::LoadSource::kUser);
  }
  absl::Status operator()(const effect::SetSteps& set) const {
    table.SetSteps(set.column, set.steps);
    return absl::OkStatus();
  }
  absl::Status operator()(const effect::Note& note) const { return table.AddNote(note); }
  absl::Status operator()(const effect::SetFrozen& set) const {
    return table.SetFrozen(set.frozen);
  }
  absl::Status operator()(const effect::ChangeCandidates& change) const {
    return table.candidates()->Load(change);
  }
  absl::Status operator()(const effect::SetClock& set) const {
    table.SetFrequencyClock(set.clock);
    return absl::OkStatus();
  }
  absl::Status operator()(const effect::Remember& /*remember*/) const { return absl::OkStatus(); }
  absl::Status operator()(const effect::SetVersion& /*set*/) const { return absl::OkStatus(); }

  Table& table;
  int64_t added_keys = 0;
  // After an Extend, a Release names the new rows that an import passed over.
  bool has_extended = false;
};

}  // namespace

absl::Status ApplyEffects(Table& table, std::span<const Effect> change) {
  EffectApplier apply{table};
  for (const Effect& each : change) {
    const auto* write = std::get_if<effect::Write>(&each);
    if (write != nullptr && AddsKeys(*write)) apply.added_keys += write->count;
  }
  for (const Effect& each : change) {
    if (table.is_frozen() && !SuitsFrozenTable(each)) {
      return InvalidArgument("a change writes to a frozen table");
    }
    HASHERY_RETURN_IF_ERROR(std::visit(apply, each));
  }
  return absl::OkStatus();
}

}  // namespace hashery

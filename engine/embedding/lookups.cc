#include "engine/embedding/lookups.h"

#include <algorithm>

#include "engine/device/executor.h"
#include "engine/embedding/insert_steps.h"
#include "engine/embedding/pool_steps.h"

namespace hashery::embedding {
namespace {

bool StampsRows(const Table& table) { return table.rows().arrays().stamps() != 0; }

// Padding is no key, so it must not move the clock by which counts age.
bool AgesWithPadding(const Lookup& lookup) {
  return lookup.inserts && lookup.bags.padding_key &&
         lookup.bags.table->spec().evict_by == EvictBy::kFrequency;
}

bool HasDefault(const Lookup& lookup) {
  const ColumnSpec& column = lookup.bags.table->spec().columns[lookup.bags.column];
  return !std::holds_alternative<std::monostate>(column.default_value);
}

PoolPart PoolPartOf(const Lookup& lookup, const FoundKeys::Part& found,
                    const FetchedRows::Copies* fetched) {
  const Bags& bags = lookup.bags;
  const ColumnSpec& column = bags.table->spec().columns[bags.column];
  const int64_t width = column.type.elements();
  const std::optional<table_steps::DefaultValue> default_value = DefaultOf(column);
  const std::byte* const stored =
      fetched != nullptr ? fetched->values : bags.table->rows().column(bags.column);
  return {.stored = {stored, column.type.dtype, width},
          .result = {lookup.result, lookup.result_dtype, width},
          .rows = fetched != nullptr ? fetched->places : found.rows,
          .splits = found.splits,
          .weights = bags.weights,
          .sizes = found.sizes,
          .keys = found.keys,
          .default_value = default_value.value_or(table_steps::DefaultValue()),
          .key_count = static_cast<uint32_t>(bags.key_count),
          .has_default = default_value.has_value()};
}

}  // namespace

template <typename T>
absl::StatusOr<T*> Lookups::Keep(int64_t count) {
  HASHERY_ASSIGN_OR_RETURN(Buffer<std::byte> memory, device_.Allocate(count * int64_t{sizeof(T)}));
  return reinterpret_cast<T*>(kept_.emplace_back(std::move(memory)).data());
}

absl::Status Lookups::Find(uint32_t* late_refusal) {
  const auto needs_report = [](const Lookup& lookup) {
    return lookup.bags.row_splits != nullptr || HasDefault(lookup);
  };
  has_reports_ = std::ranges::any_of(lookups_, &Lookup::inserts) ||
                 (std::ranges::any_of(lookups_, needs_report) &&
                  (late_refusal == nullptr || device_.IsIdle()));
  std::vector<const Bags*> all;
  all.reserve(lookups_.size());
  for (const Lookup& lookup : lookups_) all.push_back(&lookup.bags);
  for (size_t first = 0; first < all.size();) {
    const size_t count = CountOneLaunch(std::span<const Bags* const>(all).subspan(first));
    FoundKeys& found = launches_.emplace_back(device_);
    for (const Lookup& lookup : std::span(lookups_).subspan(first, count)) {
      found.Add(lookup.bags, lookup.inserts);
    }
    HASHERY_RETURN_IF_ERROR(found.Find(has_reports_ ? nullptr : late_refusal));
    for (size_t i = 0; i < count; ++i) {
      if (!AgesWithPadding(lookups_[first + i])) continue;
      const FoundKeys::Part& part = found.parts()[i];
      ForEachInWarps(device_, part.bags->key_count, CountPadding{part.rows, part.report});
    }
    admissions_.emplace_back(device_);
    first += count;
  }
  if (!has_reports_) return absl::OkStatus();

  for (const FoundKeys& found : launches_) found.DownloadReports();
  HASHERY_RETURN_IF_ERROR(device_.Wait());
  for (size_t first = 0, launch = 0; const FoundKeys& found : launches_) {
    HASHERY_RETURN_IF_ERROR(found.CheckSplits());
    for (size_t i = 0; const FoundKeys::Part& part : found.parts()) {
      const Report& report = found.report(i);
      const bool stamps = StampsRows(*part.bags->table) && part.bags->key_count > 0;
      to_insert_[first + i] = {
          .writes = lookups_[first + i].inserts && (report.has_absent_keys != 0 || stamps),
          .keys = part.keys,
          .rows = part.rows,
          .padding = report.padding};
      ++i;
    }
    HASHERY_RETURN_IF_ERROR(ListKeysToInsert(found, first));
    HASHERY_RETURN_IF_ERROR(ListKeysToAdmit(found, admissions_[launch++], first));
    first += found.parts().size();
  }
  return absl::OkStatus();
}

absl::Status Lookups::Pool() {
  for (size_t first = 0, launch = 0; const FoundKeys& found : launches_) {
    HASHERY_RETURN_IF_ERROR(FinishInserts(first, first + found.parts().size()));
    NoteInserts(found, admissions_[launch++], first);
    PoolOneLaunch(found, first);
    first += found.parts().size();
  }
  return absl::OkStatus();
}

absl::Status Lookups::FinishInserts(size_t first_lookup, size_t end_lookup) {
  FillNewRows fill;
  int64_t most_numbers = 1;
  for (size_t i = first_lookup; i < end_lookup; ++i) {
    const ToInsert& own = to_insert_[i];
    if (!own.new_rows || own.positions.empty()) continue;
    const Table& table = *lookups_[i].bags.table;
    for (int number = 0; const ColumnSpec& column : table.spec().columns) {
      if (fill.parts.is_full()) {
        ForEachTile(device_, fill.parts.elements(), most_numbers, fill);
        fill = {};
      }
      fill.parts.Add({own.keys, own.positions.data(), *own.new_rows,
                      DefaultOf(column).value_or(ZeroOf(column)), table.rows().column(number),
                      number == 0 ? table.rows().keys() : nullptr},
                     keys_to_insert(i));
      most_numbers = std::max(most_numbers, column.type.elements());
      ++number;
    }
  }
  if (fill.parts.elements() == 0) return absl::OkStatus();
  ForEachTile(device_, fill.parts.elements(), most_numbers, fill);

  IndexNewRows index;
  absl::Status status;
  for (size_t i = first_lookup; i < end_lookup; ++i) {
    const std::optional<RowSequence>& rows = to_insert_[i].new_rows;
    if (!rows || keys_to_insert(i) == 0) continue;
    Table& table = *lookups_[i].bags.table;
    const StoredKeys stored = table.rows().stored_keys();
    if (linear::Add add{}; table.index().LeaveAddTo(add, stored, *rows, keys_to_insert(i))) {
      index.parts.Add(add, keys_to_insert(i));
    } else {
      status.Update(table.index().Add(stored, *rows, keys_to_insert(i)));
    }
  }
  ForEach(device_, index.parts.elements(), index);
  return status;
}

// Gives the new keys' elements their rows, and then stamps all the rows that were named.
void Lookups::NoteInserts(const FoundKeys& found, const KeyAdmission& admission,
                          size_t first_lookup) {
  const std::span<const ToInsert> all =
      std::span(to_insert_).subspan(first_lookup, found.parts().size());
  if (std::ranges::none_of(all, &ToInsert::writes)) return;
  FindAddedRows added;
  std::vector<KeyAdmission::NewRows<int32_t>> admitted;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!all[i].new_rows || all[i].positions.empty()) continue;
    if (all[i].request) {
      admitted.push_back({*all[i].request, *all[i].new_rows, all[i].rows});
    } else {
      added.parts.Add(found.parts()[i].ForSearch(), found.parts()[i].bags->key_count);
    }
  }
  ForEach(device_, added.parts.elements(), added);
  admission.GiveRows(admitted);

  Frequency::Counter counter;
  for (size_t i = 0; i < all.size(); ++i) {
    const Lookup& lookup = lookups_[first_lookup + i];
    if (all[i].new_rows) lookup.bags.table->NoteInsert(all[i].named(lookup), counter);
  }
  counter.Run(device_);
}

void Lookups::PoolOneLaunch(const FoundKeys& found, size_t first_lookup) {
  FetchedRows fetched(device_);
  bool needs_defaults = false;
  for (size_t i = 0; i < found.parts().size(); ++i) {
    const Lookup& lookup = lookups_[first_lookup + i];
    const FoundKeys::Part& own = found.parts()[i];
    const int64_t key_count = lookup.bags.key_count;
    const ToInsert& inserted = to_insert_[first_lookup + i];
    const bool added_all = inserted.new_rows && !inserted.request;
    if (!added_all && HasDefault(lookup) &&
        (!has_reports_ || found.report(i).has_absent_keys != 0)) {
      needs_defaults = true;
    }
    // A lookup that inserts has stamped its rows by that.
    if (!lookup.inserts) lookup.bags.table->NoteUse(own.rows, key_count);
    fetched.Add(i, lookup.bags.table->rows(), lookup.bags.column, own.rows, key_count);
  }
  fetched.Fetch();

  Parts<PoolPart> keys;
  Parts<PoolPart> bags;
  int most_pieces = 1;
  for (size_t i = 0; i < found.parts().size(); ++i) {
    const Lookup& lookup = lookups_[first_lookup + i];
    PoolPart part = PoolPartOf(lookup, found.parts()[i], fetched.CopiesFor(i));
    if (!has_reports_) part.has_bad_splits = &found.parts()[i].report->has_bad_splits;
    most_pieces = std::max(most_pieces, part.stored.pieces());
    if (part.splits == nullptr) {
      keys.Add(part, CeilDiv(lookup.bags.key_count, kVectorsAtOnce));
    } else {
      bags.Add(part, lookup.bags.bag_count);
    }
  }
  if (needs_defaults) {
    ForEachTile(device_, keys.elements(), most_pieces, GatherVectors<true>{keys});
    ForEachTile(device_, bags.elements(), most_pieces, PoolBags<true>{bags});
  } else {
    ForEachTile(device_, keys.elements(), most_pieces, GatherVectors<false>{keys});
    ForEachTile(device_, bags.elements(), most_pieces, PoolBags<false>{bags});
  }
}

absl::Status Lookups::ListKeysToInsert(const FoundKeys& found, size_t first_lookup) {
  constexpr int64_t kCellsPerKey = 2;
  const std::span<const FoundKeys::Part> parts = found.parts();
  const auto count_of = [&](size_t i) {
    const Lookup& lookup = lookups_[first_lookup + i];
    const bool has_keys = lookup.inserts && found.report(i).has_absent_keys != 0 &&
                          lookup.bags.table->candidates() == nullptr;
    return has_keys ? lookup.bags.key_count : 0;
  };
  int64_t total = 0;
  for (size_t i = 0; i < parts.size(); ++i) total += count_of(i);
  if (total == 0) return absl::OkStatus();

  HASHERY_ASSIGN_OR_RETURN(uint32_t* const positions, Keep<uint32_t>(total));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint32_t> scratch,
                           device_.Allocate<uint32_t>((kCellsPerKey + 1) * total));
  uint32_t* const cell_of = scratch.data() + kCellsPerKey * total;
  Parts<DistinctPart> all;
  for (size_t i = 0; i < parts.size(); ++i) {
    const int64_t count = count_of(i);
    all.Add({.keys = parts[i].keys,
             .rows = parts[i].rows,
             .cells = {.turns = scratch.data() + kCellsPerKey * all.elements(),
                       .count = static_cast<uint32_t>(kCellsPerKey * count),
                       .last_position = count - 1},
             .report = parts[i].report},
            count);
  }
  device_.Fill(scratch.data(), 0xff, kCellsPerKey * total * int64_t{sizeof(uint32_t)});
  ForEach(device_, total, MeetEqualKeys{all, ProcessSeed(), cell_of});
  Scan(device_, total, ListDistinctKeys{all, cell_of, positions});
  found.DownloadReports();
  HASHERY_RETURN_IF_ERROR(device_.Wait());
  for (size_t i = 0; i < parts.size(); ++i) {
    const Report& report = found.report(i);
    to_insert_[first_lookup + i].positions = {positions + report.first_distinct,
                                              positions + report.end_distinct};
  }
  return absl::OkStatus();
}

absl::Status Lookups::ListKeysToAdmit(const FoundKeys& found, KeyAdmission& admission,
                                      size_t first_lookup) {
  const std::span<ToInsert> all = std::span(to_insert_).subspan(first_lookup, found.parts().size());
  for (size_t i = 0; i < all.size(); ++i) {
    const Bags& bags = *found.parts()[i].bags;
    const Candidates* const candidates = bags.table->candidates();
    if (!all[i].writes || found.report(i).has_absent_keys == 0 || candidates == nullptr) continue;
    all[i].request = admission.Add(
        {candidates, all[i].keys, bags.key_count, all[i].rows, bags.table->spec().admit_after});
  }
  HASHERY_RETURN_IF_ERROR(admission.Decide());
  for (ToInsert& own : all) {
    if (!own.request) continue;
    own.positions = admission.decision(*own.request).admitted;
    own.change = admission.decision(*own.request).change;
  }
  return absl::OkStatus();
}

absl::Status Lookups::Insert(size_t lookup) {
  ToInsert& own = to_insert_[lookup];
  if (!own.writes) return absl::OkStatus();
  const Bags& bags = lookups_[lookup].bags;
  const absl::StatusOr<RowSequence> rows =
      bags.table->TakeNewRows(keys_to_insert(lookup), own.named(lookups_[lookup]), own.change);
  if (rows.ok()) own.new_rows = *rows;
  return bags.Blame(rows.status());
}

}  // namespace hashery::embedding

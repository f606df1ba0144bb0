#pragma once

// Least-frequently-used order, with counts that age.
//
// Time is the number of keys that inserts have named, and a request happens at the time at which it
// starts. Every count halves at the end of each period, and a request that crosses that end stops
// the clock there. A row keeps its count as of its last use, so halving touches no row, and the log
// holds only the rows that were named.
//
// Ordering every row for each eviction would cost a pass over the table. Instead a list has all the
// rows before some cutoff in the order, and only those are sorted. Rows only move back in the
// order, so the list stays complete if new rows join it. No result depends on the cutoff.

#include <cstdint>
#include <optional>

#include "engine/device/sorter.h"
#include "engine/table/batches.h"
#include "engine/table/counts/frequency_steps.h"
#include "engine/table/row_store.h"

namespace hashery {

class Frequency {
 public:
  // The length of a period, in keys for each of `max_rows`.
  static constexpr int64_t kPeriodPerRow = 10;

  // Counts the uses of up to kTablesPerLaunch tables in shared launches.
  class Counter {
   public:
    // Moves the table's clock on, so its new rows must have been started.
    void Add(Frequency& table, const NamedRows& named);
    void Run(Device& device) const;

   private:
    Parts<frequency_steps::Part> parts_;
  };

  Frequency(Device& device, const RowStore& rows, const TableSpec& spec);

  int64_t bytes() const { return list_.bytes(); }
  int64_t clock() const { return clock_; }
  void set_clock(int64_t clock) { clock_ = clock; }
  // Whether all the requests start in this period. `request_ends` is in host memory.
  bool CanMerge(RequestEnds request_ends) const;

  // For new rows, before their first use is counted.
  void Start(const RowSequence& rows, int64_t count);

  // Makes sure that `count` rows are ready to be picked, of which some may yet be spared. Returns
  // the memory that Pick needs.
  absl::StatusOr<Sorter<uint64_t>> LineUp(int64_t count);
  // Lists the `count` rows that go first, in order, of those that the request does not name.
  void Pick(Sorter<uint64_t>& sorter, const NamedRows& spared, int64_t count, uint32_t* list);

  // For rows that come with their counts.
  void Resume();
  // Gives back the list's memory.
  void Forget();

 private:
  frequency_steps::Use* uses() const;
  frequency_steps::Clock Now() const;
  frequency_steps::Order order() const { return {rows_.stored_keys(), uses(), Now()}; }
  void AddPart(Parts<frequency_steps::Part>& parts, const NamedRows& named) const;
  // Leaves each row that is still before the cutoff in the list once, and the rows rising.
  absl::Status TidyList();
  absl::Status ListAbout(int64_t count);
  absl::StatusOr<frequency_steps::Cutoff> CutoffAfterAbout(int64_t count) const;

  Device& device_;
  const RowStore& rows_;
  const int64_t period_;
  const uint64_t earlier_uses_;  // What a key's admission has taken before it has a row.
  int64_t clock_ = 0;
  Buffer<uint32_t> list_;
  int64_t listed_ = 0;
  frequency_steps::Cutoff cutoff_;
  int64_t listed_in_period_ = 0;
  // Entries that were sorted because the list was made for a larger request.
  int64_t needless_work_ = 0;
};

}  // namespace hashery

#pragma once

#include <memory>
#include <string>

#include "bench/measure.h"
#include "bench/steps.h"
#include "engine/core/internal/limits.h"
#include "engine/table/table.h"

namespace hashery::bench {

// A table of random int64 keys, and the arrays of one batch, all on the device. Key number k is
// meant to get row k, which is how each measurement checks its results.
class TableBench {
 public:
  // `prefix` starts the name of each figure.
  static absl::StatusOr<TableBench> Create(Run& run, std::string prefix, int64_t batch,
                                           const TableSpec& spec,
                                           const TableOptions& options = TableOptions::Default());

  Table& table() { return *table_; }

  // Chooses the keys of the batch.
  void Use(const Numbering& numbering);
  absl::Status Insert(int64_t part_length, OnConflict rule = OnConflict::kKeep);
  absl::Status Find(int64_t part_length = kMaxElements);
  absl::Status Erase(int64_t part_length = kMaxElements);
  // Counts the elements that the last find got wrong. Unless `numbered`, any row will do for a hit.
  absl::Status CheckRows(bool absent, bool numbered = true);

  // Each reports a rate. The inserts start from an empty table, and the others need a full one.
  absl::Status MeasureInsert(const std::string& name, int64_t part_length,
                             int64_t repeats_of_a_key = 1);
  absl::Status MeasureFind(const std::string& name, const std::string& ceiling, bool absent,
                           int64_t part_length = kMaxElements);
  absl::Status MeasureAdd(const std::string& name);
  absl::Status MeasureErase(const std::string& name, int64_t part_length = kMaxElements);
  // Reports "zipf_find" in a full table, and then "zipf_insert" into an empty one.
  absl::Status MeasureZipf(int64_t part_length);
  // Erases and refills a random half of the keys again and again, and compares finds with before.
  absl::Status MeasureChurn(const std::string& name, int rounds);

  void ReportBytesPerRow(const std::string& name);

 private:
  TableBench(Run& run, std::string prefix, int64_t batch)
      : run_(run), device_(run.device), prefix_(std::move(prefix)), batch_(batch) {}

  absl::Status Time(const std::string& name, const std::string& ceiling, const Action& work,
                    const Action& prepare = nullptr);
  absl::Status Clear();
  absl::Status ExpectSize(int64_t size) const;

  Run& run_;
  Device& device_;
  std::string prefix_;
  int64_t batch_;
  std::unique_ptr<Table> table_;
  Numbering numbering_{};
  Buffer<uint64_t> keys_;
  Buffer<int64_t> rows_;
  Buffer<bool> changed_;
  Buffer<std::byte> values_;
};

}  // namespace hashery::bench

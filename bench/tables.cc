#include <algorithm>

#include "bench/table_bench.h"

namespace hashery::bench {
namespace {

constexpr std::array kIndexes = {IndexKind::kLinear, IndexKind::kCuckoo, IndexKind::kSlab};
constexpr int64_t kMillion = int64_t{1} << 20;

TableSpec SpecOf(IndexKind index, int64_t capacity, int64_t value_words = 0) {
  TableSpec spec{.key = {DType::kInt64}, .index = index, .capacity = capacity};
  if (value_words > 0) spec.columns.push_back({"value", {DType::kInt64, {value_words}}});
  return spec;
}

absl::Status MeasureSet(Run& run, IndexKind index) {
  HASHERY_ASSIGN_OR_RETURN(TableBench bench, TableBench::Create(run, absl::StrCat(Name(index), "."),
                                                                run.keys, SpecOf(index, run.keys)));
  HASHERY_RETURN_IF_ERROR(bench.MeasureInsert("insert_each_key_8_times", run.keys, 8));
  HASHERY_RETURN_IF_ERROR(bench.MeasureInsert("insert_in_batches_of_1m", kMillion));
  HASHERY_RETURN_IF_ERROR(bench.MeasureInsert("insert", run.keys));
  HASHERY_RETURN_IF_ERROR(bench.MeasureFind("find_hit", "one_read", false));
  HASHERY_RETURN_IF_ERROR(bench.MeasureFind("find_miss", "one_read", true));
  HASHERY_RETURN_IF_ERROR(bench.MeasureZipf(run.keys));
  return bench.MeasureErase("erase");
}

// The same keys in batches of the sizes that callers send, one after another.
absl::Status MeasureBatches(Run& run, int64_t length) {
  HASHERY_ASSIGN_OR_RETURN(TableBench bench,
                           TableBench::Create(run, absl::StrCat("linear.batch_", length, "."),
                                              run.keys, SpecOf(IndexKind::kLinear, run.keys)));
  HASHERY_RETURN_IF_ERROR(bench.MeasureInsert("insert", length));
  HASHERY_RETURN_IF_ERROR(bench.MeasureFind("find", "", false, length));
  HASHERY_RETURN_IF_ERROR(bench.MeasureZipf(length));
  return bench.MeasureErase("erase", length);
}

absl::Status MeasureValues(Run& run, int64_t count, int64_t words, const char* ceiling) {
  HASHERY_ASSIGN_OR_RETURN(
      TableBench bench, TableBench::Create(run, absl::StrCat("linear.value_", 8 * words, "_bytes."),
                                           count, SpecOf(IndexKind::kLinear, count, words)));
  HASHERY_RETURN_IF_ERROR(bench.MeasureInsert("insert", count));
  HASHERY_RETURN_IF_ERROR(bench.MeasureFind("find_hit", ceiling, false));
  return bench.MeasureAdd("add");
}

absl::Status MeasureCrowdedCuckoo(Run& run) {
  TableOptions options = TableOptions::Default();
  options.index.cuckoo_load = 0.97;
  HASHERY_ASSIGN_OR_RETURN(TableBench bench,
                           TableBench::Create(run, "cuckoo.load_0.97.", run.keys,
                                              SpecOf(IndexKind::kCuckoo, run.keys), options));
  HASHERY_RETURN_IF_ERROR(bench.MeasureInsert("insert", run.keys));
  HASHERY_RETURN_IF_ERROR(bench.MeasureFind("find_hit", "", false));
  return bench.MeasureFind("find_miss", "", true);
}

// Lets a table with an 8-byte value grow by itself until it is full at `run.keys` or more, and then
// adds one key.
absl::Status MeasureGrowthOf(Run& run, IndexKind index) {
  const std::string prefix = absl::StrCat(Name(index), ".growth.");
  const int64_t batch = run.keys / 16;
  HASHERY_ASSIGN_OR_RETURN(TableBench bench,
                           TableBench::Create(run, prefix, batch, SpecOf(index, 0, 1)));
  const Table& table = bench.table();
  const auto add = [&](int64_t count) {
    bench.Use({table.size(), count, count, false});
    return bench.Insert(count);
  };
  while (table.size() < run.keys || table.size() < table.stats().capacity) {
    const int64_t spare = table.stats().capacity - table.size();
    HASHERY_RETURN_IF_ERROR(add(spare > 0 ? std::min(spare, batch) : batch));
  }
  const TableStats full = table.stats();
  const auto rows = static_cast<double>(full.size);
  run.Report(prefix + "rows_when_full", rows, "rows");
  bench.ReportBytesPerRow("bytes_per_row_when_full");
  bench.Use({0, batch, batch, true});
  HASHERY_ASSIGN_OR_RETURN(const double find,
                           MedianSeconds(run.device, run.repeats, [&] { return bench.Find(); }));
  run.ReportRate(prefix + "find_oldest_when_full", batch, find);

  MemoryBudget& budget = run.device.budget();
  const int64_t others = budget.used() - full.index_bytes - full.row_bytes;
  budget.TakePeak();
  const double start = Now();
  HASHERY_RETURN_IF_ERROR(add(1));
  HASHERY_RETURN_IF_ERROR(run.device.Wait());
  run.Report(prefix + "pause", (Now() - start) * 1e3, "ms");
  run.Report(prefix + "peak_bytes_per_row", static_cast<double>(budget.TakePeak() - others) / rows,
             "B");
  bench.ReportBytesPerRow("bytes_per_row_after");
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureTables(Run& run) {
  for (const IndexKind index : kIndexes) HASHERY_RETURN_IF_ERROR(MeasureSet(run, index));
  for (int64_t length = 1 << 14; length <= std::min(kMillion, run.keys); length *= 4) {
    HASHERY_RETURN_IF_ERROR(MeasureBatches(run, length));
  }
  HASHERY_RETURN_IF_ERROR(MeasureCrowdedCuckoo(run));
  HASHERY_RETURN_IF_ERROR(MeasureValues(run, run.keys, 1, "two_reads"));
  return MeasureValues(run, run.keys / 4, 32, "");
}

absl::Status MeasureChurn(Run& run) {
  const int64_t keys = run.keys / 16 * 16;
  for (const IndexKind index : kIndexes) {
    HASHERY_ASSIGN_OR_RETURN(
        TableBench bench,
        TableBench::Create(run, absl::StrCat(Name(index), "."), keys, SpecOf(index, keys)));
    bench.Use({0, keys, keys, false});
    HASHERY_RETURN_IF_ERROR(bench.Insert(keys));
    HASHERY_RETURN_IF_ERROR(bench.MeasureChurn("find_after_100_rounds_of_churn", 100));
  }
  return absl::OkStatus();
}

absl::Status MeasureGrowth(Run& run) {
  for (const IndexKind index : kIndexes) HASHERY_RETURN_IF_ERROR(MeasureGrowthOf(run, index));
  return absl::OkStatus();
}

absl::Status MeasureScale(Run& run) {
  const int64_t total = 16 * run.keys;
  for (const IndexKind index : kIndexes) {
    const std::string prefix = absl::StrCat(Name(index), ".scale.");
    HASHERY_ASSIGN_OR_RETURN(TableBench bench,
                             TableBench::Create(run, prefix, run.keys, SpecOf(index, 0)));
    const auto time_batches = [&](const std::string& name, bool shuffled,
                                  const Action& work) -> absl::Status {
      double seconds = 0;
      for (int64_t first = 0; first < total; first += run.keys) {
        bench.Use({first, run.keys, run.keys, shuffled});
        HASHERY_RETURN_IF_ERROR(run.device.Wait());
        const double start = Now();
        HASHERY_RETURN_IF_ERROR(work());
        HASHERY_RETURN_IF_ERROR(run.device.Wait());
        seconds += Now() - start;
        HASHERY_RETURN_IF_ERROR(bench.CheckRows(false));
      }
      run.ReportRate(prefix + name, total, seconds);
      return absl::OkStatus();
    };
    HASHERY_RETURN_IF_ERROR(
        time_batches("insert_with_growth", false, [&] { return bench.Insert(run.keys); }));
    HASHERY_RETURN_IF_ERROR(time_batches("find_hit", true, [&] { return bench.Find(); }));
    run.Report(prefix + "keys", static_cast<double>(bench.table().size()), "keys");
  }
  return absl::OkStatus();
}

}  // namespace hashery::bench

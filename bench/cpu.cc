#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "bench/table_bench.h"
#include "engine/device/cpu/cpu_device.h"

namespace hashery::bench {
namespace {

constexpr int64_t kMostKeys = int64_t{1} << 24;

absl::Status MeasureAbseil(Run& run, Device& host, int64_t count) {
  absl::flat_hash_map<uint64_t, int64_t> map(count);
  std::vector<uint64_t> keys(count);
  const Numbering shuffled{0, count, count, true};
  for (int64_t i = 0; i < count; ++i) {
    map.emplace(Numbering::KeyOf(i), i);
    keys[i] = Numbering::KeyOf(shuffled.At(i));
  }
  std::vector<int64_t> rows(count);
  // The second form is as batched as the map allows.
  for (const int64_t ahead : {0, 16}) {
    HASHERY_ASSIGN_OR_RETURN(const double seconds, MedianSeconds(host, run.repeats, [&] {
                               for (int64_t i = 0; i < count; ++i) {
                                 if (ahead > 0 && i + ahead < count) map.prefetch(keys[i + ahead]);
                                 const auto entry = map.find(keys[i]);
                                 rows[i] = entry == map.end() ? -1 : entry->second;
                               }
                               return absl::OkStatus();
                             }));
    run.ReportRate(
        ahead > 0 ? "cpu.flat_hash_map.find_hit_with_prefetch" : "cpu.flat_hash_map.find_hit",
        count, seconds);
  }
  for (int64_t i = 0; i < count; ++i) {
    if (Numbering::KeyOf(rows[i]) != keys[i])
      return absl::InternalError("flat_hash_map gave a wrong row");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureCpu(Run& run) {
  const int64_t count = std::min(run.keys, kMostKeys);
  CpuDevice all_cores({});
  HASHERY_RETURN_IF_ERROR(MeasureAbseil(run, all_cores, count));
  for (int threads = 1; threads <= all_cores.threads(); threads *= 2) {
    CpuDevice device({.threads = threads});
    Run on_cpu{{count, run.repeats}, device};
    {
      HASHERY_ASSIGN_OR_RETURN(
          TableBench bench, TableBench::Create(on_cpu, absl::StrCat("cpu.threads_", threads, "."),
                                               count, {.key = {DType::kInt64}, .capacity = count}));
      HASHERY_RETURN_IF_ERROR(bench.MeasureInsert("insert", count));
      HASHERY_RETURN_IF_ERROR(bench.MeasureFind("find_hit", "", false));
    }
    run.figures.insert(run.figures.end(), on_cpu.figures.begin(), on_cpu.figures.end());
  }
  return absl::OkStatus();
}

}  // namespace hashery::bench

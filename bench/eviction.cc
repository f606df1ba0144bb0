// How often a table that evicts has the id that is asked for. The results depend on no device.

#include <algorithm>
#include <random>

#include "bench/measure.h"
#include "engine/table/table.h"

namespace hashery::bench {
namespace {

constexpr int64_t kIdsPerRow = 10;
constexpr int64_t kDrawsPerId = 10;
constexpr int64_t kRequestsPerTable = 10;

// The id of rank r has the weight 1 / r.
std::vector<int64_t> DrawZipfIds(int64_t distinct, int64_t count) {
  std::vector<double> sums;
  sums.reserve(distinct);
  for (double sum = 0; std::ssize(sums) < distinct;) {
    sums.push_back(sum += 1 / static_cast<double>(sums.size() + 1));
  }
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same ids.
  std::vector<int64_t> ids(count);
  for (int64_t& id : ids) {
    const double place = static_cast<double>(random() >> 11) * 0x1p-53 * sums.back();
    id = std::ranges::lower_bound(sums, place) - sums.begin();
  }
  return ids;
}

// The share of the stream's second half that met a row which was there already.
absl::StatusOr<double> HitRate(Device& device, const TableSpec& spec,
                               const Buffer<int64_t>& stream) {
  const int64_t length = spec.max_rows / kRequestsPerTable;
  HASHERY_ASSIGN_OR_RETURN(const auto table, Table::Create(device, spec));
  HASHERY_ASSIGN_OR_RETURN(const auto rows, device.Allocate<int64_t>(length));
  HASHERY_ASSIGN_OR_RETURN(const auto inserted, device.Allocate<bool>(length));
  std::vector<int64_t> rows_on_host(length);
  int64_t asked = 0;
  int64_t hits = 0;
  for (int64_t first = 0; first + length <= stream.size(); first += length) {
    const int64_t added_before = table->size() + table->stats().evicted;
    const InsertBatch batch{.keys = stream.data() + first,
                            .count = length,
                            .rows = rows.data(),
                            .inserted = inserted.data()};
    HASHERY_RETURN_IF_ERROR(table->Insert(batch).status());
    if (2 * first < stream.size()) continue;
    device.Copy(rows_on_host.data(), rows.data(), rows.bytes());
    HASHERY_RETURN_IF_ERROR(device.Wait());
    const int64_t added = table->size() + table->stats().evicted - added_before;
    asked += length;
    hits += length - std::ranges::count(rows_on_host, kNoRow) - added;
  }
  return static_cast<double>(hits) / static_cast<double>(asked);
}

}  // namespace

absl::Status MeasureEviction(Run& run) {
  const int64_t rows = std::clamp<int64_t>(run.keys / 256, 100, 10'000);
  const std::vector<int64_t> ids = DrawZipfIds(kIdsPerRow * rows, kDrawsPerId * kIdsPerRow * rows);
  HASHERY_ASSIGN_OR_RETURN(const auto stream, run.device.Allocate<int64_t>(std::ssize(ids)));
  run.device.Copy(stream.data(), ids.data(), stream.bytes());
  HASHERY_RETURN_IF_ERROR(run.device.Wait());
  for (const EvictBy order : {EvictBy::kRecency, EvictBy::kFrequency}) {
    for (const int64_t admit_after : {1, 3}) {
      const TableSpec spec{.key = {DType::kInt64},
                           .max_rows = rows,
                           .when_full = WhenFull::kEvict,
                           .admit_after = admit_after,
                           .evict_by = order};
      HASHERY_ASSIGN_OR_RETURN(const double rate, HitRate(run.device, spec, stream));
      run.Report(absl::StrCat("hit_rate.", Name(order), ".admit_after_", admit_after), 100 * rate,
                 "%");
    }
  }
  // No table of that size does better on average.
  const auto commonest = std::ranges::count_if(ids, [rows](int64_t id) { return id < rows; });
  run.Report("hit_rate.best",
             100 * static_cast<double>(commonest) / static_cast<double>(ids.size()), "%");
  return absl::OkStatus();
}

}  // namespace hashery::bench

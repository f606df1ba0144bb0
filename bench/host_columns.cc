// Columns in the host's memory, beside the speed of the bus.

#include <algorithm>

#include "bench/measure.h"
#include "bench/steps.h"
#include "engine/device/executor.h"
#include "engine/table/table.h"

namespace hashery::bench {
namespace {

constexpr int64_t kValueWords = 32;
constexpr int64_t kValueBytes = kValueWords * sizeof(uint64_t);

absl::StatusOr<double> BusBytesPerSecond(Run& run, int64_t bytes) {
  Device& device = run.device;
  HASHERY_ASSIGN_OR_RETURN(const auto on_host, device.Allocate(bytes, MemoryKind::kPinned));
  HASHERY_ASSIGN_OR_RETURN(const auto on_device, device.Allocate(bytes));
  std::fill_n(on_host.data(), bytes, std::byte{1});
  HASHERY_ASSIGN_OR_RETURN(const double seconds, MedianSeconds(device, run.repeats, [&] {
                             device.Copy(on_device.data(), on_host.data(), bytes);
                             return absl::OkStatus();
                           }));
  return static_cast<double>(bytes) / seconds;
}

// Each find has distinct keys from all over the table, so every value crosses the bus.
absl::StatusOr<double> FoundBytesPerSecond(Run& run, int64_t batch) {
  constexpr int64_t kBatches = 16;
  Device& device = run.device;
  const int64_t size = kBatches * batch;
  const ColumnSpec column{
      .name = "value", .type = {DType::kUint64, {kValueWords}}, .placement = Placement::kHost};
  HASHERY_ASSIGN_OR_RETURN(
      const auto table,
      Table::Create(device, {.key = {DType::kUint64}, .columns = {column}, .capacity = size}));
  HASHERY_ASSIGN_OR_RETURN(const auto keys, device.Allocate<uint64_t>(batch));
  HASHERY_ASSIGN_OR_RETURN(const auto rows, device.Allocate<int64_t>(batch));
  HASHERY_ASSIGN_OR_RETURN(const auto inserted, device.Allocate<bool>(batch));
  HASHERY_ASSIGN_OR_RETURN(const auto values, device.Allocate<uint64_t>(batch * kValueWords));
  const int64_t words = values.size();
  for (int64_t first = 0; first < size; first += batch) {
    ForEach(device, batch, MakeKeys{{first, batch, batch, false}, keys.data()});
    ForEach(device, words, MakeKeys{{first * kValueWords, words, words, false}, values.data()});
    const InsertBatch insert{keys.data(),       batch,       {{0, values.data()}},
                             OnConflict::kKeep, rows.data(), inserted.data()};
    HASHERY_RETURN_IF_ERROR(table->Insert(insert).status());
  }

  const Numbering sample{0, size, size, /*shuffled=*/true};
  ForEach(device, batch, MakeKeys{sample, keys.data()});
  HASHERY_ASSIGN_OR_RETURN(
      const double seconds, MedianSeconds(device, run.repeats, [&] {
        return table->Find({keys.data(), batch, rows.data(), {{0, values.data()}}});
      }));
  HASHERY_ASSIGN_OR_RETURN(
      const int64_t wrong,
      ScanAndCount(device, words, CountWrongWords{sample, kValueWords, values.data()}));
  if (wrong > 0) return absl::InternalError(absl::StrCat("a find got ", wrong, " words wrong"));
  return static_cast<double>(values.bytes()) / seconds;
}

}  // namespace

absl::Status MeasureHostColumns(Run& run) {
  const int64_t batch = run.keys / 64;
  HASHERY_ASSIGN_OR_RETURN(const double bus, BusBytesPerSecond(run, batch * kValueBytes));
  run.Report("host.bus", bus / 1e9, "GB/s");
  HASHERY_ASSIGN_OR_RETURN(const double found, FoundBytesPerSecond(run, batch));
  run.Report("host.find", found / 1e9, "GB/s");
  run.Report("host.find_of_bus", found / bus, "x");
  return MeasureHostEmbeddings(run);
}

}  // namespace hashery::bench

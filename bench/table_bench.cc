#include "bench/table_bench.h"

#include <algorithm>

#include "engine/device/executor.h"

namespace hashery::bench {

absl::StatusOr<TableBench> TableBench::Create(Run& run, std::string prefix, int64_t batch,
                                              const TableSpec& spec, const TableOptions& options) {
  TableBench bench(run, std::move(prefix), batch);
  Device& device = run.device;
  HASHERY_ASSIGN_OR_RETURN(bench.table_, Table::Create(device, spec, options));
  HASHERY_ASSIGN_OR_RETURN(bench.keys_, device.Allocate<uint64_t>(batch));
  HASHERY_ASSIGN_OR_RETURN(bench.rows_, device.Allocate<int64_t>(batch));
  HASHERY_ASSIGN_OR_RETURN(bench.changed_, device.Allocate<bool>(batch));
  const int64_t words = spec.columns.empty() ? 0 : batch * spec.columns[0].type.bytes() / 8;
  HASHERY_ASSIGN_OR_RETURN(bench.values_, device.Allocate(8 * words));
  ForEach(device, words,
          MakeKeys{{0, words, words, false}, reinterpret_cast<uint64_t*>(bench.values_.data())});
  return bench;
}

void TableBench::Use(const Numbering& numbering) {
  numbering_ = numbering;
  ForEach(device_, numbering.count, MakeKeys{numbering, keys_.data()});
}

absl::Status TableBench::Insert(int64_t part_length, OnConflict rule) {
  for (int64_t at = 0; at < numbering_.count; at += part_length) {
    InsertBatch batch{.keys = keys_.data() + at,
                      .count = std::min(part_length, numbering_.count - at),
                      .on_conflict = rule,
                      .rows = rows_.data() + at,
                      .inserted = changed_.data() + at};
    if (values_.bytes() > 0)
      batch.columns.push_back({0, values_.data() + at * (values_.bytes() / batch_)});
    HASHERY_RETURN_IF_ERROR(table_->Insert(batch).status());
  }
  return absl::OkStatus();
}

absl::Status TableBench::Find(int64_t part_length) {
  for (int64_t at = 0; at < numbering_.count; at += part_length) {
    FindBatch batch{keys_.data() + at, std::min(part_length, numbering_.count - at),
                    rows_.data() + at};
    if (values_.bytes() > 0)
      batch.columns.push_back({0, values_.data() + at * (values_.bytes() / batch_)});
    HASHERY_RETURN_IF_ERROR(table_->Find(batch));
  }
  return absl::OkStatus();
}

absl::Status TableBench::Erase(int64_t part_length) {
  for (int64_t at = 0; at < numbering_.count; at += part_length) {
    HASHERY_RETURN_IF_ERROR(table_->Erase(
        {keys_.data() + at, std::min(part_length, numbering_.count - at), changed_.data() + at}));
  }
  return absl::OkStatus();
}

absl::Status TableBench::CheckRows(bool absent, bool numbered) {
  HASHERY_ASSIGN_OR_RETURN(
      const int64_t wrong,
      ScanAndCount(device_, numbering_.count,
                   CountWrongRows{numbering_, absent, numbered, rows_.data()}));
  if (wrong == 0) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(prefix_, " gave ", wrong, " wrong rows"));
}

absl::Status TableBench::MeasureInsert(const std::string& name, int64_t part_length,
                                       int64_t repeats_of_a_key) {
  Use({0, batch_, batch_ / repeats_of_a_key, repeats_of_a_key > 1});
  HASHERY_RETURN_IF_ERROR(
      Time(name, "", [&] { return Insert(part_length); }, [this] { return Clear(); }));
  HASHERY_RETURN_IF_ERROR(ExpectSize(numbering_.distinct));
  return CheckRows(false, !numbering_.shuffled);
}

absl::Status TableBench::MeasureFind(const std::string& name, const std::string& ceiling,
                                     bool absent, int64_t part_length) {
  Use({absent ? batch_ : 0, batch_, batch_, true});
  HASHERY_RETURN_IF_ERROR(Time(name, ceiling, [&] { return Find(part_length); }));
  return CheckRows(absent);
}

absl::Status TableBench::MeasureAdd(const std::string& name) {
  Use({0, batch_, batch_, true});
  HASHERY_RETURN_IF_ERROR(Time(name, "", [this] { return Insert(batch_, OnConflict::kAdd); }));
  return CheckRows(false);
}

absl::Status TableBench::MeasureErase(const std::string& name, int64_t part_length) {
  const Action refill = [this] {
    table_->Clear();
    Use({0, batch_, batch_, false});
    absl::Status status = Insert(batch_);
    Use({0, batch_, batch_, true});
    return status;
  };
  HASHERY_RETURN_IF_ERROR(Time(name, "", [&] { return Erase(part_length); }, refill));
  return ExpectSize(0);
}

absl::Status TableBench::MeasureZipf(int64_t part_length) {
  Use({.first = 0, .count = batch_, .distinct = batch_, .shuffled = true, .zipf = true});
  HASHERY_RETURN_IF_ERROR(Time("zipf_find", "", [&] { return Find(part_length); }));
  HASHERY_RETURN_IF_ERROR(CheckRows(false));
  HASHERY_RETURN_IF_ERROR(
      Time("zipf_insert", "", [&] { return Insert(part_length); }, [this] { return Clear(); }));
  return CheckRows(false, /*numbered=*/false);
}

absl::Status TableBench::MeasureChurn(const std::string& name, int rounds) {
  // The keys are in sixteen groups. Each round replaces eight of them, chosen at random, with new
  // keys, so that keys of many ages are mixed.
  constexpr int kGroups = 16;
  const int64_t group = batch_ / kGroups;
  std::vector<int64_t> firsts;
  for (int64_t k = 0; k < kGroups; ++k) firsts.push_back(k * group);
  const auto for_each_group = [&](int groups, const Action& action) -> absl::Status {
    for (int k = 0; k < groups; ++k) {
      Use({firsts[k], group, group, true});
      HASHERY_RETURN_IF_ERROR(action());
    }
    return absl::OkStatus();
  };
  const auto time_finds = [&]() -> absl::StatusOr<double> {
    double total = 0;
    HASHERY_RETURN_IF_ERROR(for_each_group(kGroups, [&]() -> absl::Status {
      HASHERY_ASSIGN_OR_RETURN(const double seconds,
                               MedianSeconds(device_, run_.repeats, [this] { return Find(); }));
      total += seconds;
      return CheckRows(false, false);
    }));
    return total;
  };

  HASHERY_ASSIGN_OR_RETURN(const double fresh, time_finds());
  int64_t next = batch_;
  for (int round = 0; round < rounds; ++round) {
    std::ranges::sort(firsts, {}, [=](int64_t first) { return Mix(first + round); });
    HASHERY_RETURN_IF_ERROR(for_each_group(kGroups / 2, [this] { return Erase(); }));
    for (int k = 0; k < kGroups / 2; ++k) firsts[k] = std::exchange(next, next + group);
    HASHERY_RETURN_IF_ERROR(for_each_group(kGroups / 2, [&] { return Insert(group); }));
  }
  HASHERY_ASSIGN_OR_RETURN(const double churned, time_finds());
  run_.Report(prefix_ + name, fresh / churned, "of a fresh table");
  return ExpectSize(batch_);
}

void TableBench::ReportBytesPerRow(const std::string& name) {
  const TableStats stats = table_->stats();
  run_.Report(
      prefix_ + name,
      static_cast<double>(stats.index_bytes + stats.row_bytes) / static_cast<double>(stats.size),
      "B");
}

absl::Status TableBench::Time(const std::string& name, const std::string& ceiling,
                              const Action& work, const Action& prepare) {
  HASHERY_ASSIGN_OR_RETURN(const double seconds,
                           MedianSeconds(device_, run_.repeats, work, prepare));
  run_.ReportRate(prefix_ + name, batch_, seconds, ceiling);
  return absl::OkStatus();
}

absl::Status TableBench::Clear() {
  table_->Clear();
  return absl::OkStatus();
}

absl::Status TableBench::ExpectSize(int64_t size) const {
  if (table_->size() == size) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(prefix_, " has ", table_->size(), " keys, not ", size));
}

}  // namespace hashery::bench

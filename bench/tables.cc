#include <algorithm>

#include "bench/measure.h"
#include "bench/steps.h"
#include "engine/device/executor.h"
#include "engine/table/table.h"

namespace hashery::bench {
namespace {

// A table of random int64 keys, with everything on the device. Each measurement checks its results.
class TableBench {
 public:
  TableBench(Run& run, std::string prefix, int64_t count)
      : run_(run), device_(run.device), prefix_(std::move(prefix)), count_(count) {}

  absl::Status Create(int64_t value_bytes) {
    TableSpec spec{.key = {DType::kInt64}, .capacity = count_};
    if (value_bytes > 0) spec.columns.push_back({"value", {DType::kUint8, {value_bytes}}});
    HASHERY_ASSIGN_OR_RETURN(table_, Table::Create(device_, spec));
    HASHERY_ASSIGN_OR_RETURN(keys_, device_.Allocate<uint64_t>(count_));
    HASHERY_ASSIGN_OR_RETURN(rows_, device_.Allocate<int64_t>(count_));
    HASHERY_ASSIGN_OR_RETURN(changed_, device_.Allocate<bool>(count_));
    HASHERY_ASSIGN_OR_RETURN(values_, device_.Allocate(count_ * value_bytes));
    const int64_t words = values_.bytes() / 8;
    ForEach(device_, words,
            MakeKeys{{0, words, words, false}, reinterpret_cast<uint64_t*>(values_.data())});
    return absl::OkStatus();
  }

  absl::Status Fill() {
    table_->Clear();
    Use({0, count_, count_, false});
    return Insert(count_);
  }

  absl::Status MeasureInsert(const std::string& name, int64_t batch, int64_t repeats_of_a_key = 1) {
    Use({0, count_, count_ / repeats_of_a_key, repeats_of_a_key > 1});
    const Action clear = [this] {
      table_->Clear();
      return absl::OkStatus();
    };
    HASHERY_RETURN_IF_ERROR(Time(name, "", [&] { return Insert(batch); }, clear));
    HASHERY_RETURN_IF_ERROR(ExpectSize(name, numbering_.distinct));
    return numbering_.shuffled ? absl::OkStatus() : ExpectRows(name, false);
  }

  absl::Status MeasureFind(const std::string& name, const std::string& ceiling, bool absent) {
    Use({absent ? count_ : 0, count_, count_, true});
    FindBatch batch{keys_.data(), count_, rows_.data()};
    if (values_.bytes() > 0) batch.columns.push_back({0, values_.data()});
    HASHERY_RETURN_IF_ERROR(Time(name, ceiling, [&] {
      table_->Find(batch);
      return absl::OkStatus();
    }));
    return ExpectRows(name, absent);
  }

  absl::Status MeasureErase(const std::string& name) {
    const Action refill = [this] {
      absl::Status status = Fill();
      Use({0, count_, count_, true});
      return status;
    };
    HASHERY_RETURN_IF_ERROR(Time(
        name, "", [this] { return table_->Erase({keys_.data(), count_, changed_.data()}); },
        refill));
    return ExpectSize(name, 0);
  }

  void ReportMemory(const std::string& name) {
    run_.Report(prefix_ + name,
                static_cast<double>(table_->bytes()) / static_cast<double>(table_->size()), "B");
  }

 private:
  void Use(const Numbering& numbering) {
    numbering_ = numbering;
    ForEach(device_, count_, MakeKeys{numbering, keys_.data()});
  }

  absl::Status Insert(int64_t batch_length) {
    for (int64_t at = 0; at < count_; at += batch_length) {
      InsertBatch batch{.keys = keys_.data() + at,
                        .count = std::min(batch_length, count_ - at),
                        .rows = rows_.data() + at,
                        .inserted = changed_.data() + at};
      if (values_.bytes() > 0) {
        batch.columns.push_back({0, values_.data() + at * (values_.bytes() / count_)});
      }
      HASHERY_RETURN_IF_ERROR(table_->Insert(batch));
    }
    return absl::OkStatus();
  }

  absl::Status Time(const std::string& name, const std::string& ceiling, const Action& work,
                    const Action& prepare = nullptr) {
    HASHERY_ASSIGN_OR_RETURN(const double seconds,
                             MedianSeconds(device_, run_.repeats, work, prepare));
    run_.ReportRate(prefix_ + name, count_, seconds, ceiling);
    return absl::OkStatus();
  }

  absl::Status ExpectSize(const std::string& name, int64_t size) const {
    if (table_->size() == size) return absl::OkStatus();
    return absl::InternalError(absl::StrCat(name, " left ", table_->size(), " keys, not ", size));
  }

  absl::Status ExpectRows(const std::string& name, bool absent) {
    HASHERY_ASSIGN_OR_RETURN(
        const int64_t wrong,
        ScanAndCount(device_, count_, CountWrongRows{numbering_, absent, rows_.data()}));
    if (wrong == 0) return absl::OkStatus();
    return absl::InternalError(absl::StrCat(name, " gave ", wrong, " wrong rows"));
  }

  Run& run_;
  Device& device_;
  const std::string prefix_;
  const int64_t count_;
  std::unique_ptr<Table> table_;
  Numbering numbering_{};
  Buffer<uint64_t> keys_;
  Buffer<int64_t> rows_;
  Buffer<bool> changed_;
  Buffer<std::byte> values_;
};

absl::Status MeasureSet(Run& run) {
  TableBench bench(run, "table.", run.keys);
  HASHERY_RETURN_IF_ERROR(bench.Create(0));
  HASHERY_RETURN_IF_ERROR(bench.MeasureInsert("insert_each_key_8_times", run.keys, 8));
  HASHERY_RETURN_IF_ERROR(bench.MeasureInsert("insert_in_batches_of_1m", 1 << 20));
  HASHERY_RETURN_IF_ERROR(bench.MeasureInsert("insert", run.keys));
  HASHERY_RETURN_IF_ERROR(bench.MeasureFind("find_hit", "one_read", false));
  HASHERY_RETURN_IF_ERROR(bench.MeasureFind("find_miss", "one_read", true));
  return bench.MeasureErase("erase");
}

absl::Status MeasureValues(Run& run, int64_t count, int64_t value_bytes, const char* ceiling) {
  TableBench bench(run, absl::StrCat("table.value_", value_bytes, "_bytes."), count);
  HASHERY_RETURN_IF_ERROR(bench.Create(value_bytes));
  HASHERY_RETURN_IF_ERROR(bench.MeasureInsert("insert", count));
  bench.ReportMemory("bytes_per_row");
  return bench.MeasureFind("find_hit", ceiling, false);
}

}  // namespace

absl::Status MeasureTables(Run& run) {
  HASHERY_RETURN_IF_ERROR(MeasureSet(run));
  HASHERY_RETURN_IF_ERROR(MeasureValues(run, run.keys, 8, "two_reads"));
  return MeasureValues(run, run.keys / 4, 256, "");
}

}  // namespace hashery::bench

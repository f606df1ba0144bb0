// Lookups and training steps in the engine, with no server. docs/benchmarks.md defines the
// workloads.

#include <cmath>
#include <numeric>
#include <random>

#include "bench/measure.h"
#include "engine/embedding/lookups.h"
#include "engine/embedding/updates.h"

namespace hashery::bench {
namespace {

constexpr int64_t kEmbeddingWidth = 128;
constexpr int kSetsOfIds = 4;

struct Workload {
  std::string name;
  int tables;
  int64_t rows;     // In each table.
  int64_t bags;     // In each table, in one step.
  int64_t bag_ids;  // With 1 there are no row splits.
  Placement placement = Placement::kDevice;

  int64_t ids() const { return bags * bag_ids; }
};

class EmbeddingBench {
 public:
  EmbeddingBench(Run& run, Workload workload) : run_(run), load_(std::move(workload)) {}

  absl::Status Measure() {
    HASHERY_RETURN_IF_ERROR(FillTables(SpecFor(load_.rows)));
    HASHERY_ASSIGN_OR_RETURN(ids_, device().Allocate<int64_t>(kSetsOfIds * all_ids()));
    HASHERY_ASSIGN_OR_RETURN(vectors_,
                             device().Allocate<float>(load_.tables * load_.bags * kEmbeddingWidth));
    std::vector<int64_t> splits(load_.bags + 1);
    for (int64_t i = 0; i <= load_.bags; ++i) splits[i] = i * load_.bag_ids;
    HASHERY_ASSIGN_OR_RETURN(splits_, device().Allocate<int64_t>(std::ssize(splits)));
    HASHERY_RETURN_IF_ERROR(Upload(splits_.data(), splits));
    HASHERY_RETURN_IF_ERROR(UploadKnownIds());

    HASHERY_RETURN_IF_ERROR(Time("forward", [&] { return Forward(/*inserts=*/false); }));
    HASHERY_RETURN_IF_ERROR(Time("sgd_step", [&] { return Step(Sgd{kRate}); }));
    run_.Report(NameOf("distinct_ids"), static_cast<double>(distinct_), "ids");
    run_.Report(NameOf("working_memory"), static_cast<double>(working_bytes_) / kMebibyte, "MiB");
    if (load_.placement == Placement::kHost) return absl::OkStatus();
    HASHERY_RETURN_IF_ERROR(Time(
        "sgd_step_with_new_ids", [&] { return Step(Sgd{kRate}); }, [&] { return RenewATenth(); }));
    HASHERY_RETURN_IF_ERROR(
        Time("row_wise_adagrad_step", [&] { return Step(RowWiseAdagrad{kRate}); }));
    HASHERY_RETURN_IF_ERROR(Time("adam_step", [&] { return Step(Adam{kRate}); }));
    if (load_.name != "published") return absl::OkStatus();
    HASHERY_RETURN_IF_ERROR(MeasureCountedSteps());
    return MeasureOrderedAdd();
  }

 private:
  // The looked-up vectors serve as their own gradients, which this keeps from growing.
  static constexpr double kRate = 1e-6;

  Device& device() { return run_.device; }
  int64_t all_ids() const { return load_.tables * load_.ids(); }
  std::string NameOf(const std::string& figure) const {
    return absl::StrCat("embedding.", load_.name, ".", figure);
  }

  absl::Status Upload(int64_t* to, const std::vector<int64_t>& numbers) {
    device().Copy(to, numbers.data(), std::ssize(numbers) * int64_t{sizeof(int64_t)});
    return device().Wait();
  }

  TableSpec SpecFor(int64_t capacity) const {
    ColumnSpec vectors{"embedding", {DType::kFloat32, {kEmbeddingWidth}}, NormalDefault{0, 0.01}};
    vectors.placement = load_.placement;
    return {.key = {DType::kInt64}, .columns = {vectors}, .capacity = capacity};
  }

  absl::Status FillTables(const TableSpec& spec) {
    tables_.clear();
    std::vector<int64_t> every_id(load_.rows);
    std::iota(every_id.begin(), every_id.end(), 1);
    // In no order, so that hot ids are not neighbours in memory.
    std::ranges::shuffle(every_id, random_);
    HASHERY_ASSIGN_OR_RETURN(const auto keys, device().Allocate<int64_t>(load_.rows));
    HASHERY_RETURN_IF_ERROR(Upload(keys.data(), every_id));
    for (int i = 0; i < load_.tables; ++i) {
      HASHERY_ASSIGN_OR_RETURN(tables_.emplace_back(), Table::Create(device(), spec));
      HASHERY_RETURN_IF_ERROR(Insert(*tables_.back(), keys.data(), load_.rows, {}));
    }
    return absl::OkStatus();
  }

  absl::Status Insert(Table& table, const int64_t* keys, int64_t count,
                      std::vector<ColumnInput> added) {
    HASHERY_ASSIGN_OR_RETURN(const auto rows, device().Allocate<int64_t>(count));
    HASHERY_ASSIGN_OR_RETURN(const auto inserted, device().Allocate<bool>(count));
    return table
        .Insert({keys, count, std::move(added), OnConflict::kAdd, rows.data(), inserted.data(),
                 OnMissing::kAdmit})
        .status();
  }

  // A power law from 1 to the number of rows.
  std::vector<int64_t> DrawIds() {
    constexpr double kExponent = -0.05;
    const double span = std::pow(static_cast<double>(load_.rows), kExponent) - 1;
    std::uniform_real_distribution<double> uniform;
    std::vector<int64_t> ids(all_ids());
    for (int64_t& id : ids) {
      id = static_cast<int64_t>(std::pow(uniform(random_) * span + 1, 1 / kExponent));
    }
    return ids;
  }

  absl::Status UploadKnownIds() {
    for (int set = 0; set < kSetsOfIds; ++set) {
      HASHERY_RETURN_IF_ERROR(Upload(ids_.data() + set * all_ids(), DrawIds()));
    }
    return absl::OkStatus();
  }

  // Gives the next step ids of which a tenth of the distinct ones have never been seen.
  absl::Status RenewATenth() {
    if (drawn_.empty()) drawn_ = DrawIds();
    std::vector<int64_t> ids = drawn_;
    for (int64_t& id : ids) id += Mix(id) % 10 == 0 ? (steps_ + 1) << 32 : 0;
    return Upload(ids_.data() + (steps_ + 1) % kSetsOfIds * all_ids(), ids);
  }

  embedding::Bags BagsOf(int table) const {
    return {.table = tables_[table].get(),
            .keys = ids_.data() + steps_ % kSetsOfIds * all_ids() + table * load_.ids(),
            .key_count = load_.ids(),
            .row_splits = load_.bag_ids > 1 ? splits_.data() : nullptr,
            .bag_count = load_.bags};
  }
  float* VectorsOf(int table) const {
    return vectors_.data() + table * load_.bags * kEmbeddingWidth;
  }

  absl::Status Forward(bool inserts) {
    ++steps_;
    std::vector<embedding::Lookup> all;
    all.reserve(load_.tables);
    for (int i = 0; i < load_.tables; ++i) {
      all.push_back({BagsOf(i), VectorsOf(i), DType::kFloat32, inserts});
    }
    embedding::Lookups lookups(device(), std::move(all));
    HASHERY_RETURN_IF_ERROR(lookups.Find());
    for (int i = 0; i < load_.tables; ++i) HASHERY_RETURN_IF_ERROR(lookups.Insert(i));
    HASHERY_RETURN_IF_ERROR(lookups.Pool());
    return device().Wait();
  }

  absl::Status Step(const UpdateRule& rule) {
    HASHERY_RETURN_IF_ERROR(Forward(/*inserts=*/true));
    std::vector<embedding::Update> all;
    all.reserve(load_.tables);
    for (int i = 0; i < load_.tables; ++i) {
      all.push_back({BagsOf(i), VectorsOf(i), DType::kFloat32, rule});
    }
    const int64_t bytes_before = device().budget().used();
    embedding::Updates updates(device(), std::move(all));
    HASHERY_RETURN_IF_ERROR(updates.Prepare());
    working_bytes_ = device().budget().used() - bytes_before;
    distinct_ = 0;
    for (int i = 0; i < load_.tables; ++i) {
      distinct_ += updates.UpdatedRows(i).count;
      if (const auto columns = updates.ColumnsWithState(i)) {
        HASHERY_RETURN_IF_ERROR(tables_[i]->SetColumns(*columns, Table::LoadSource::kUser));
      }
    }
    updates.Apply();
    return device().Wait();
  }

  // The SGD steps again, in tables with admission and eviction by frequency.
  absl::Status MeasureCountedSteps() {
    TableSpec spec = SpecFor(load_.rows);
    spec.max_rows = 2 * load_.rows;
    spec.when_full = WhenFull::kEvict;
    spec.evict_by = EvictBy::kFrequency;
    spec.admit_after = 3;
    const Action step = [&] { return Step(Sgd{kRate}); };
    const Action renew = [&] { return RenewATenth(); };
    HASHERY_RETURN_IF_ERROR(FillTables(spec));
    HASHERY_RETURN_IF_ERROR(UploadKnownIds());
    HASHERY_RETURN_IF_ERROR(Time("counted.sgd_step", step));
    HASHERY_RETURN_IF_ERROR(Time("counted.sgd_step_with_new_ids", step, renew));
    spec.max_rows = load_.rows;
    HASHERY_RETURN_IF_ERROR(FillTables(spec));
    return Time("counted.sgd_step_that_evicts", step, renew);
  }

  // One step's vectors, added to one table that holds every table's ids.
  absl::Status MeasureOrderedAdd() {
    tables_.clear();
    std::vector<int64_t> ids = DrawIds();
    for (int64_t i = 0; i < all_ids(); ++i) ids[i] += i / load_.ids() * load_.rows;
    HASHERY_RETURN_IF_ERROR(Upload(ids_.data(), ids));
    HASHERY_ASSIGN_OR_RETURN(const auto table, Table::Create(device(), SpecFor(2 * all_ids())));
    return Time("ordered_add",
                [&] { return Insert(*table, ids_.data(), all_ids(), {{0, vectors_.data()}}); });
  }

  absl::Status Time(const std::string& figure, const Action& work,
                    const Action& prepare = nullptr) {
    constexpr int kCallsPerRepeat = 3;
    HASHERY_ASSIGN_OR_RETURN(
        const double seconds,
        MedianSeconds(device(), run_.repeats * kCallsPerRepeat, work, prepare));
    run_.Report(NameOf(figure), seconds * 1e3, "ms");
    return absl::OkStatus();
  }

  Run& run_;
  const Workload load_;
  std::mt19937_64 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same ids.
  std::vector<std::unique_ptr<Table>> tables_;
  std::vector<int64_t> drawn_;
  Buffer<int64_t> ids_;
  Buffer<int64_t> splits_;
  Buffer<float> vectors_;
  int64_t steps_ = 0;
  int64_t distinct_ = 0;
  int64_t working_bytes_ = 0;
};

// The sizes are those of the default --keys on a GPU, and shrink with it.
int64_t Scaled(const Run& run, int64_t count) {
  constexpr int64_t kFullKeys = int64_t{1} << 26;
  return std::max<int64_t>(count * std::min(run.keys, kFullKeys) / kFullKeys, 2);
}

Workload Published(const Run& run) {
  return {"published", 10, Scaled(run, 1'677'721), Scaled(run, 104'857), 1};
}

}  // namespace

absl::Status MeasureHostEmbeddings(Run& run) {
  Workload workload = Published(run);
  workload.name = "host";
  workload.placement = Placement::kHost;
  return EmbeddingBench(run, workload).Measure();
}

absl::Status MeasureEmbeddings(Run& run) {
  const auto scaled = [&](int64_t count) { return Scaled(run, count); };
  for (const Workload& workload :
       {Published(run), Workload{"tables", 26, scaled(1'000'000), scaled(8192), 1},
        Workload{"bags", 26, scaled(1'000'000), scaled(8192), 20}}) {
    HASHERY_RETURN_IF_ERROR(EmbeddingBench(run, workload).Measure());
  }
  return absl::OkStatus();
}

}  // namespace hashery::bench

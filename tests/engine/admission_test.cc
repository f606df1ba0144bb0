// Admission and eviction by frequency against the model, through a runtime: merged, in pools of
// many tables, and across restarts.
#include <algorithm>
#include <deque>
#include <random>

#include "tests/engine/support/id_calls.h"
#include "tests/engine/support/restarting_host.h"
#include "tests/engine/support/table_model.h"

namespace hashery {
namespace {

constexpr int64_t kPaddingId = 3;

TableSpec CountingSpec(int64_t admit_after, std::optional<EvictBy> order, int64_t max_rows = 20) {
  const Tensor seven{{DType::kFloat32}, BytesOf<float>({7})};
  return {.key = {DType::kInt64},
          .columns = {{"embedding", {DType::kFloat32, {1}}, seven}},
          .max_rows = max_rows,
          .when_full = order ? WhenFull::kEvict : WhenFull::kRefuse,
          .admit_after = admit_after,
          .max_candidates = admit_after > 1 ? 3 * max_rows : 0,
          .evict_by = order.value_or(EvictBy::kRecency)};
}

class AdmissionTest : public RestartingHost {
 protected:
  std::future<Outcome> Make(const std::string& name, const TableSpec& spec, const Call& call,
                            const RequestId& id = {}) {
    TableRequest request = RequestFor(name, spec, call);
    request.id = id;
    return Ask<TableResult>([&](auto done) { request.SubmitTo(host().runtime(), done); },
                            OutcomeOf);
  }

  // Low ids are the commoner.
  Ids DrawIds(uint64_t most) {
    Ids ids(random_() % (most + 1));
    for (int64_t& id : ids) id = static_cast<int64_t>(random_() % (1 + random_() % 150));
    return ids;
  }

  // One call with a pool that inserts for each table. Each model takes the same as an insert.
  void PoolAll(std::map<std::string, TableModel>& models, uint64_t sequence) {
    using Results = std::vector<TensorView>;
    std::deque<Ids> all;
    std::vector<std::pair<verbs::Envelope, verbs::Pool>> pools;
    bool is_refused = false;
    for (auto& [name, model] : models) {
      const Ids& ids = all.emplace_back(DrawIds(50));
      verbs::Pool pool{{{.keys = TensorView::Of(ids)}}, /*insert=*/true};
      Ids named = ids;
      if (random_() % 2 == 0) {
        pool.tensors.padding_key = {{DType::kInt64}, std::as_bytes(std::span(&kPaddingId, 1))};
        std::erase(named, kPaddingId);
      }
      pools.emplace_back(verbs::Envelope{name, {1, sequence}}, pool);
      is_refused |= model.Apply(Insert(named)).code != absl::StatusCode::kOk;
    }
    // The second is a retry.
    for (int attempt = 0; attempt < 2; ++attempt) {
      const auto send = [&](auto done) { host().runtime().SubmitAll("all", pools, done); };
      ASSERT_EQ(Ask<Results>(send, [](const auto& results) { return !results.ok(); }).get(),
                is_refused);
    }
  }

  void ExpectRowsOf(TableModel& model, const std::string& name, const TableSpec& spec) {
    const Call find = Find(Sequence(0, 150));
    ASSERT_EQ(Make(name, spec, find).get(), model.Apply(find)) << name;
  }

 private:
  std::mt19937_64 random_{21};  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run is the same.
};

TEST_P(AdmissionTest, MergedRequestsGetWhatSerialOnesWould) {
  Start();
  for (const EvictBy order : {EvictBy::kRecency, EvictBy::kFrequency}) {
    TableSpec spec = CountingSpec(3, order, 60);
    spec.max_candidates = 100;
    spec.durability = Durability::kAsync;
    const std::string name(Name(order));
    Create(name, spec);
    RandomCalls random(spec, 1, 300, 40);
    std::deque<Call> calls;
    std::vector<std::future<Outcome>> outcomes;
    std::promise<void> hold = host().Hold(name);
    for (int run = 0; run < 150; ++run) {
      const Call first = random.Next();
      for (int i = 0; i < 4; ++i) {
        Call& call = calls.emplace_back(random.Next(first.verb));
        call.on_conflict = first.on_conflict;
        call.on_missing = first.on_missing;
        call.returns = first.returns;
        outcomes.push_back(Make(name, spec, call));
      }
    }
    hold.set_value();
    TableModel model(spec);
    for (size_t i = 0; i < calls.size(); ++i) {
      EXPECT_EQ(outcomes[i].get(), model.Apply(calls[i])) << "for call " << i;
    }
    const SessionInfo info = host().runtime().Describe(name).value();
    EXPECT_GT(info.evicted, 10);
    EXPECT_LT(info.counters.launches, info.counters.requests * 3 / 4);
  }
}

TEST_P(AdmissionTest, PoolsOfManyTablesCountAsInsertsDoAndARetryCountsNothing) {
  Start();
  constexpr std::array<std::optional<EvictBy>, 4> kOrders = {EvictBy::kFrequency, EvictBy::kRecency,
                                                             EvictBy::kFrequency, std::nullopt};
  std::map<std::string, TableModel> models;
  std::map<std::string, TableSpec> specs;
  for (int i = 0; i < kTablesPerLaunch + 3; ++i) {
    const std::string name = absl::StrCat("t", i);
    TableSpec& spec = specs[name] = CountingSpec(1 + i % 3, kOrders.at(i % 4), 32 + i);
    spec.index = kIndexes.at(i / 3 % 3);
    spec.durability = i % 5 == 0 ? Durability::kAsync : Durability::kNone;
    spec.track_changes = i % 2 == 0;
    Create(name, spec);
    models.emplace(name, TableModel(spec));
  }
  for (uint64_t round = 1; round <= 24; ++round) {
    ASSERT_NO_FATAL_FAILURE(PoolAll(models, round));
    if (round % 12 != 0) continue;
    for (auto& [name, model] : models) ExpectRowsOf(model, name, specs[name]);
  }
}

TEST_P(AdmissionTest, CountsGoOnAfterPowerCutsSnapshotsAndRestores) {
  const RuntimeOptions small_pages{.snapshot_page_bytes = 200};
  Start(small_pages);
  const TableSpec spec = CountingSpec(3, EvictBy::kFrequency);
  Create("t", spec);
  std::map<std::string, TableModel> models = {{"t", TableModel(spec)}};
  for (uint64_t round = 1; round <= 90; ++round) {
    SCOPED_TRACE(round);
    ASSERT_NO_FATAL_FAILURE(PoolAll(models, 2 * round));
    const Call call = round % 4 == 0 ? Erase(DrawIds(8)) : Insert(DrawIds(30));
    const Outcome expected = models.at("t").Apply(call);
    ASSERT_EQ(Make("t", spec, call, {1, 2 * round + 1}).get(), expected);
    if (round % 11 == 0) {
      ASSERT_OK(host().Snapshot("t"));
    }
    if (round % 7 == 0) {
      CutPowerAndStart(small_pages);
      ASSERT_EQ(Make("t", spec, call, {1, 2 * round + 1}).get(), expected);
    }
    if (round % 17 == 0) {
      ASSERT_OK(host().Restore("t", host().Backup("t").value()));
    }
    if (round == 48) {
      ASSERT_OK(host().Clear("t"));
      models.at("t") = TableModel(spec);
    }
    ASSERT_NO_FATAL_FAILURE(ExpectRowsOf(models.at("t"), "t", spec));
  }
  EXPECT_GT(host().runtime().Describe("t")->evicted, 100);
}

TEST_P(AdmissionTest, MemoryStaysBoundedAfterARequestFarAboveTheLimit) {
  Start();
  const TableSpec spec = CountingSpec(2, std::nullopt);
  Create("t", spec);
  ASSERT_EQ(Make("t", spec, Insert(Sequence(0, 20000))).get().code, absl::StatusCode::kOk);
  EXPECT_LT(host().runtime().Describe("t")->memory_bytes, 20000);
  CutPowerAndStart();
  // Three quarters of the 60 stay.
  EXPECT_EQ(Make("t", spec, Insert({19954, 19955, 19999})).get().rows, (Ids{-1, 0, 1}));
}

TEST_P(AdmissionTest, AFullDeviceGoesOnCountingAndSavesTheCounts) {
  Start();
  const TableSpec spec{.key = {DType::kInt64}, .admit_after = 100};
  Create("t", spec);
  const auto name_each_once = [&] {
    for (int64_t first = 0; first < 20'000; first += 500) {
      ASSERT_EQ(Make("t", spec, Insert(Sequence(first, 500))).get().code, absl::StatusCode::kOk);
    }
  };
  name_each_once();
  name_each_once();
  // The keys of the candidates alone take 160,000 bytes.
  MemoryBudget& budget = device().budget();
  const int64_t taken = budget.highest_limit() - budget.used() - 150'000;
  ASSERT_OK(budget.Charge(taken));
  name_each_once();
  EXPECT_EQ(host().Snapshot("t").status(), absl::OkStatus());
  budget.Refund(taken);
  CutPowerAndStart();
  const Ids rows = Make("t", spec, Insert(Ids(97, 19'999))).get().rows;
  EXPECT_EQ(std::ranges::count(rows, -1), 96);
}

HASHERY_RUN_ON(AdmissionTest, "cpu", "shuffled", "simulated_gpu", "cuda");

}  // namespace
}  // namespace hashery

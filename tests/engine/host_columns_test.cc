// Columns in the host's memory, beside the same columns in the device's.
#include <random>

#include "engine/device/cpu/cpu_device.h"
#include "engine/device/cpu/host_memory.h"
#include "engine/device/open_device.h"
#include "engine/table/host_rows.h"
#include "engine/verbs/table/find.h"
#include "tests/engine/support/restarting_host.h"

namespace hashery {
namespace {

class HostColumnsTest : public RestartingHost {
 protected:
  using Keys = std::vector<int64_t>;
  static constexpr int64_t kMiB = int64_t{1} << 20;
  static constexpr absl::StatusCode kExhausted = absl::StatusCode::kResourceExhausted;

  static TableSpec Vectors(Placement placement, int64_t width = 1024) {
    return {{DType::kInt64},
            {{.name = "embedding", .type = {DType::kFloat32, {width}}, .placement = placement}}};
  }

  static Keys Range(int64_t first, int64_t count) {
    Keys keys(count);
    for (int64_t& key : keys) key = first++;
    return keys;
  }

  // Half of them are among a few hot ones.
  Keys Draw(int64_t count, int64_t end) {
    Keys keys(count);
    for (int64_t& key : keys)
      key = static_cast<int64_t>(random_() % (random_() % 2 == 0 ? 5 : end));
    return keys;
  }

  Tensor Numbers(int64_t count, int64_t width) {
    std::vector<float> numbers(count * width);
    for (float& number : numbers) number = static_cast<float>(random_() % 1000);
    return Tensor::CopyOf({{DType::kFloat32, {count, width}}, std::as_bytes(std::span(numbers))});
  }

  Answer Write(const std::string& name, const Keys& keys, const Tensor& vectors) {
    return host()
        .Send({name}, verbs::Insert{TensorView::Of(keys), {{"embedding", vectors.view()}}})
        .get();
  }
  Answer Read(const std::string& name, const Keys& keys) {
    return host().Send({name}, verbs::Find{TensorView::Of(keys)}).get();
  }
  absl::Status Move(const std::string& name, Placement to) {
    return host().Send({name}, verbs::MoveColumn{.column = "embedding", .to = to}).get().status();
  }
  SessionInfo Describe(const std::string& name) { return host().runtime().Describe(name).value(); }

  // All the vectors that one call looks up in these tables, end to end.
  std::string PoolAll(const std::vector<std::string>& names, const verbs::Pool& pool) {
    std::vector<std::pair<verbs::Envelope, verbs::Pool>> all;
    all.reserve(names.size());
    for (const std::string& name : names) all.push_back({{name}, pool});
    using Results = std::vector<TensorView>;
    const auto joined = [](const absl::StatusOr<Results>& results) {
      std::string text;
      for (const TensorView& each : results.value()) text += Text(each);
      return text;
    };
    return Ask<Results>([&](auto done) { host().runtime().SubmitAll("all", all, done); }, joined)
        .get();
  }

 private:
  std::minstd_rand random_{21};
};

HASHERY_RUN_ON(HostColumnsTest, "cpu", "simulated_gpu", "cuda");

TEST_P(HostColumnsTest, EachDistinctRowIsFetchedOnce) {
  constexpr int64_t kRowBytes = 4096;
  RowStore store(device(), Vectors(Placement::kHost));
  ASSERT_OK(store.Reserve(100));
  store.ExtendTo(100);
  std::vector<int64_t> rows = {-2, 99, 7, -1};
  rows.resize(2000, 40);
  const Buffer<int64_t> on_device = Upload(rows);
  const int64_t before = device().budget().used();
  FetchedRows fetched(device());
  fetched.Add(3, store, 0, on_device.data(), 2000);
  fetched.Add(5, store, 0, on_device.data(), 1);
  fetched.Fetch();
  ASSERT_EQ(fetched.CopiesFor(3) == nullptr, device().is_cpu());
  if (device().is_cpu()) return;
  EXPECT_THAT(Download(fetched.CopiesFor(3)->places, 6), testing::ElementsAre(-2, 2, 0, -1, 1, 1));
  EXPECT_THAT(Download(fetched.CopiesFor(5)->places, 1), testing::ElementsAre(-2));
  EXPECT_EQ(device().budget().used() - before, 3 * kRowBytes + 2001 * int64_t{sizeof(int32_t)});
}

TEST_P(HostColumnsTest, LargeReadsGiveTheDevicesBitsEvenWithNoMemoryToSpare) {
  Start();
  const Keys present = Range(0, 700);
  for (const int64_t width : {1024, 259}) {
    const Tensor vectors = Numbers(700, width);
    for (const Placement placement : {Placement::kDevice, Placement::kHost}) {
      const std::string name = absl::StrCat(Name(placement), width);
      TableSpec spec = Vectors(placement, width);
      spec.columns.front().default_value = Tensor{{DType::kFloat32}, BytesOf<float>({0.5F})};
      spec.durability = Durability::kNone;
      Create(name, spec);
      ASSERT_OK(Write(name, present, vectors));
    }
  }
  const Keys keys = Draw(1100, 750);
  EXPECT_TRUE(Read("host1024", keys).value() == Read("device1024", keys).value());

  const Keys splits = {0, 3, 3, 900, 1100};
  const Keys padding = {2};
  verbs::Pool pool{{{.keys = TensorView::Of(keys),
                     .padding_key = {{{DType::kInt64}, std::as_bytes(std::span(padding))}}}}};
  const auto agree = [&] {
    return PoolAll({"host259", "device259", "host1024"}, pool) ==
           PoolAll({"device259", "host259", "device1024"}, pool);
  };
  EXPECT_TRUE(agree());
  pool.tensors.row_splits = TensorView::Of(splits);
  EXPECT_TRUE(agree());

  MemoryBudget& budget = device().budget();
  const int64_t taken = budget.limit() - budget.used() - kMiB;
  ASSERT_OK(budget.Charge(taken));
  EXPECT_TRUE(agree());
  budget.Refund(taken);
  EXPECT_EQ(budget.refusals(), 0);
  pool.insert = true;
  EXPECT_TRUE(PoolAll({"host259", "host1024"}, pool) == PoolAll({"device259", "device1024"}, pool));
}

// Otherwise a guest's turn would hold up other callers until the guest's own work has ended.
TEST_P(HostColumnsTest, ReadsAcrossTheBusSayThatTheyWait) {
  const Keys keys = {1};
  const std::optional<GridSpec> no_grid;
  for (const Placement placement : {Placement::kDevice, Placement::kHost}) {
    const TableSpec spec = Vectors(placement);
    const auto waits = [&](auto verb) {
      verbs::Plan plan;
      EXPECT_EQ(verb.Validate({device(), spec, no_grid}, plan), absl::OkStatus());
      return !plan.never_waits;
    };
    EXPECT_EQ(waits(verbs::Find{TensorView::Of(keys)}), device().IsAcrossBus(placement));
    EXPECT_EQ(waits(verbs::Pool{{{.keys = TensorView::Of(keys)}}}),
              device().IsAcrossBus(placement));
  }
}

TEST_P(HostColumnsTest, AColumnKeepsItsValuesAsItGrowsMovesAndIsRecovered) {
  Start();
  Create("t", Vectors(Placement::kHost));
  const Keys keys = Range(0, 600);
  ASSERT_OK(Write("t", Range(0, 5), Numbers(5, 1024)));
  ASSERT_OK(Write("t", keys, Numbers(600, 1024)));
  const std::string values = Read("t", keys).value();
  // Past the addresses that a GPU's mapping first reserved.
  ASSERT_OK(host().Send({"t"}, verbs::Reserve{.capacity = 10'000}).get());
  EXPECT_TRUE(Read("t", keys).value() == values);
  EXPECT_EQ(Describe("t").host_memory_bytes, 40 * kMiB);
  EXPECT_EQ(device().budget(Placement::kHost).used(), 40 * kMiB);
  EXPECT_LT(Describe("t").memory_bytes, kMiB);
  ASSERT_OK(host().Send({"t"}, verbs::Shrink()).get());

  for (const Placement to : {Placement::kDevice, Placement::kHost}) {
    ASSERT_OK(Move("t", to));
    EXPECT_TRUE(Read("t", keys).value() == values);
    if (to == Placement::kHost) {
      ASSERT_OK(host().Snapshot("t"));
    }
    CutPowerAndStart();
    EXPECT_EQ(Describe("t").table.columns.front().placement, to);
    EXPECT_EQ(Describe("t").host_memory_bytes, to == Placement::kHost ? 4 * kMiB : 0);
    EXPECT_TRUE(Read("t", keys).value() == values);
  }
}

TEST_P(HostColumnsTest, RunningOutNamesTheLimitAndLeavesTheTableWhole) {
  device().LimitHostColumns(4 * kMiB);
  Start();
  Create("t", Vectors(Placement::kHost));
  Create("other", Vectors(Placement::kDevice));
  ASSERT_OK(Send(Verb::kInsert, "other", Range(0, 9)).get());
  ASSERT_OK(Write("t", Range(0, 600), Numbers(600, 1024)));
  const Sessions before = host().DumpAll();
  EXPECT_THAT(Send(Verb::kInsert, "t", Range(500, 600)).get(),
              FailsWith(kExhausted, "--host-memory-limit"));
  EXPECT_THAT(Move("other", Placement::kHost), FailsWith(kExhausted, "--host-memory-limit"));
  EXPECT_TRUE(host().DumpAll() == before);
  // Growth leaves none of this limit spare.
  ASSERT_OK(Send(Verb::kInsert, "t", Range(500, 524)).get());
}

TEST_P(HostColumnsTest, AQuotaCountsAColumnOnceWhereverItIs) {
  Start().runtime().context().quotas.Set({{{"*"}, 7 * kMiB}});
  Create("t", Vectors(Placement::kHost));
  Create("other", Vectors(Placement::kDevice));
  ASSERT_OK(Send(Verb::kInsert, "t", Range(0, 600)).get());
  for (const Placement to : {Placement::kDevice, Placement::kHost}) {
    EXPECT_THAT(Send(Verb::kInsert, "other", Range(0, 600)).get(), FailsWith(kExhausted, "quota"));
    ASSERT_OK(Move("t", to));
  }
}

TEST_P(HostColumnsTest, ATableRecoversThoughItsOldPlaceNoLongerFits) {
  Start();
  Create("t", Vectors(Placement::kHost));
  ASSERT_OK(Write("t", Range(0, 600), Numbers(600, 1024)));
  ASSERT_OK(Move("t", Placement::kDevice));
  const Sessions before = host().DumpAll();
  Stop();
  device().LimitHostColumns(kMiB);
  EXPECT_TRUE(CutPowerAndStart().DumpAll() == before);
}

TEST(HostColumnsOnTheCpu, ShareTheDefaultMemoryWithTheDevice) {
  CpuDevice cpu({.threads = 1});
  MemoryBudget& on_host = cpu.budget(Placement::kHost);
  const int64_t all = DefaultCpuMemoryLimit();
  EXPECT_EQ(cpu.MostHostBytes(), all);
  ASSERT_OK(on_host.Charge(all / 2));
  EXPECT_THAT(cpu.budget().Charge(all - all / 2 + 1),
              FailsWith(absl::StatusCode::kResourceExhausted, "that host columns leave"));
  ASSERT_OK(cpu.budget().Charge(all / 4));
  EXPECT_EQ(on_host.limit(), all - all / 16 - all / 4);
  EXPECT_FALSE(on_host.Charge(all / 4).ok());
}

TEST(HostColumnsOnTheCpu, TakeTheirOwnLimitFromTheDefaultOneButNotFromAGivenOne) {
  const int64_t all = DefaultCpuMemoryLimit();
  EXPECT_EQ(OpenDevice("cpu", 0, all / 2)->device->MostHostBytes(), all);
  EXPECT_EQ(OpenDevice("cpu", 0, 2 * all)->device->budget().limit(), all / 16);
  EXPECT_EQ(OpenDevice("cpu", all, all / 2)->device->MostHostBytes(), all + all / 2);
}

}  // namespace
}  // namespace hashery

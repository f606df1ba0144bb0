#include <algorithm>
#include <numeric>
#include <random>

#include "engine/device/growable_buffer.h"
#include "engine/device/open_device.h"
#include "engine/device/sorter.h"
#include "engine/index/flag_ranks.h"
#include "tests/engine/support/devices.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

using testing::Each;
constexpr absl::StatusCode kExhausted = absl::StatusCode::kResourceExhausted;

class DeviceTest : public OnEveryDevice {
 protected:
  template <typename Key>
  void CheckSort(int64_t count, int begin_bit, int end_bit) {
    std::mt19937_64 random(count);
    std::vector<Key> keys(count);
    for (Key& key : keys) key = static_cast<Key>(random());
    std::vector<uint32_t> order(count);
    std::iota(order.begin(), order.end(), 0);

    ASSERT_OK_AND_ASSIGN(Sorter<Key> sorter, Sorter<Key>::Create(device(), count));
    device().Copy(sorter.keys(), keys.data(), count * sizeof(Key));
    device().Copy(sorter.values(), order.data(), count * sizeof(uint32_t));
    sorter.Sort(begin_bit, end_bit);
    order = Download(sorter.values(), count);
    const auto rank = [&](uint32_t i) {
      return std::pair((uint64_t{keys.at(i)} << (64 - end_bit)) >> (64 - end_bit + begin_bit), i);
    };
    for (int64_t i = 1; i < count; ++i) ASSERT_TRUE(rank(order[i - 1]) < rank(order[i])) << i;

    if constexpr (sizeof(Key) == sizeof(uint64_t)) {
      ASSERT_OK_AND_ASSIGN(Sorter<Key> bare,
                           Sorter<Key>::Create(device(), count, /*has_values=*/false));
      device().Copy(bare.keys(), keys.data(), count * sizeof(Key));
      bare.Sort(begin_bit, end_bit);
      EXPECT_EQ(Download(bare.keys(), count), Download(sorter.keys(), count));
    }
  }
};

TEST_P(DeviceTest, SortIsStableAndReadsOnlyTheChosenBits) {
  for (const int64_t count : {0, 1, 1000, 70000, 400000}) {
    CheckSort<uint32_t>(count, 0, 13);
    CheckSort<uint64_t>(count, 29, 64);
  }
}

TEST_P(DeviceTest, AGrowableBufferKeepsItsContentsAsItGrowsAndIsTrimmed) {
  GrowableBuffer buffer(device());
  ASSERT_OK(buffer.Reserve(100));
  device().Fill(buffer.data(), 7, 100);
  // Within the pool, into a mapping, within its addresses, and past them.
  for (const int64_t bytes : {5000, 3 << 20, 9 << 20, 200 << 20}) {
    ASSERT_OK(buffer.Reserve(bytes));
    device().Fill(buffer.data() + bytes - 100, 9, 100);
    EXPECT_THAT(Download(buffer.data<uint8_t>(), 100), Each(7));
    EXPECT_EQ(device().budget().used(), buffer.bytes());
  }
  buffer.Trim(9 << 20);
  EXPECT_EQ(device().budget().used(), 10 << 20);
  EXPECT_THAT(Download(buffer.data<uint8_t>() + (9 << 20) - 100, 100), Each(9));
}

TEST_P(DeviceTest, AskingForTooMuchFailsAndLeavesTheDeviceUsable) {
  GrowableBuffer buffer(device());
  EXPECT_THAT(buffer.Reserve(device().budget().highest_limit() + 1),
              FailsWith(kExhausted, "out of memory"));
  EXPECT_THAT(device().Allocate(int64_t{1} << 60), FailsWith(kExhausted, "out of memory"));
  CheckSort<uint32_t>(100, 0, 32);
}

HASHERY_RUN_ON_EVERY_DEVICE(DeviceTest);

using GpuTest = DeviceTest;

TEST_P(GpuTest, RunningOutOfRealMemoryIsAnErrorAndNotAFault) {
  // The budget allows all of the GPU's memory, but the driver holds some of it.
  const int64_t all = device().budget().highest_limit() / Mapping::kUnit * Mapping::kUnit;
  GrowableBuffer buffer(device());
  EXPECT_THAT(buffer.Reserve(all), FailsWith(kExhausted, "the GPU cannot fit"));
  EXPECT_THAT(device().Allocate(all), FailsWith(kExhausted, "the GPU cannot fit"));
  CheckSort<uint32_t>(100000, 0, 32);
}

TEST_P(GpuTest, SortsAgreeAtTheSizesWhereEachKindTakesOver) {
  for (const int64_t count : {2049, 280000, 1000003, 1200000}) CheckSort<uint64_t>(count, 3, 20);
}

TEST_P(GpuTest, AScanOfSeveralLaunchesCarriesItsSumAlong) {
  constexpr int64_t kGroups = 35'000'001, kFlags = kGroups * FlagGroup::kSize;
  ASSERT_OK_AND_ASSIGN(const auto flags, device().Allocate<bool>(kFlags));
  ASSERT_OK_AND_ASSIGN(const auto groups, device().Allocate<FlagGroup>(kGroups));
  device().Fill(flags.data(), 1, kFlags);
  ASSERT_OK_AND_ASSIGN(const int64_t set, RankFlags(device(), flags.data(), kFlags, groups.data()));
  EXPECT_EQ(set, kFlags);
  for (int64_t group = kGroups - 1; group > 0; group -= 999'983) {
    EXPECT_EQ(Download(groups.data() + group, 1).front().before, group * FlagGroup::kSize);
  }
}

HASHERY_RUN_ON(GpuTest, "cuda");

TEST(MemoryBudget, GrowthLeavesItsSpareOfWhatOtherProcessesLeave) {
  MemoryBudget budget(80'000);
  int64_t of_others = 0;
  budget.FollowFreeMemory([&] { return 80'000 - of_others - budget.used(); });
  of_others = 72'000;
  {
    const MemoryBudget::KeepSpare spare(100);
    EXPECT_THAT(budget.Charge(7401), FailsWith(kExhausted, "other processes"));
    EXPECT_TRUE(budget.Charge(7400).ok());
  }
  EXPECT_EQ(budget.limit(), 8000);
  EXPECT_EQ(budget.refusals(), 1);
  EXPECT_TRUE(budget.Charge(600).ok());
  of_others = 0;
  EXPECT_EQ(budget.UpdateLimit(), 80'000);
}

TEST(OpenDevice, NamesWhatIsWrong) {
  EXPECT_THAT(OpenDevice("gpu"), FailsWith(absl::StatusCode::kInvalidArgument, "cpu or cuda:N"));
  EXPECT_THAT(OpenDevice("cuda:999"),
              FailsWith(absl::StatusCode::kFailedPrecondition, "cannot use cuda:999"));
}

}  // namespace
}  // namespace hashery

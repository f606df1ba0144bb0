#include <gmock/gmock.h>

#include "engine/device/cpu/cpu_device.h"
#include "engine/device/partitions.h"
#include "tests/engine/support/device_table.h"
#include "tests/engine/support/devices.h"
#include "tests/engine/support/id_calls.h"

namespace hashery {
namespace {

using testing::Each;
using testing::ElementsAre;

class TableTest : public OnEveryDevice {
 protected:
  DeviceTable NewTable(int64_t capacity = 0, int64_t max_rows = 0) {
    return {device(),
            {.key = {DType::kInt64},
             .columns = {{"value", {DType::kInt64}}},
             .capacity = capacity,
             .max_rows = max_rows},
            table_options()};
  }
};

TEST_P(TableTest, EveryKeyIsAllowed) {
  Ids keys = {0, INT64_MIN, -2, -1};
  std::ranges::copy(Sequence(1, 1000), std::back_inserter(keys));
  for (const int64_t capacity : {0, 2000}) {
    DeviceTable table = NewTable(capacity);
    EXPECT_THAT(table.Apply(Find(keys)).rows, Each(-1));
    table.Apply(Insert(keys));
    EXPECT_EQ(table->size(), 1004);
    EXPECT_EQ(table.Apply(Find(keys)).rows, Sequence(0, 1004));
  }
}

TEST_P(TableTest, ABatchOfSeveralSpansComesBackInOrderFromItsPartitions) {
  constexpr int64_t kKeys = 2 * PartitionView::kSpan + 1234;
  TableOptions options = table_options();
  options.index.shortest_partitioned_batch = 1;
  DeviceTable table(
      device(),
      {.key = {DType::kInt64}, .columns = {{"value", {DType::kInt64}}}, .capacity = 1 << 20},
      options);
  const Ids keys = Sequence(1, kKeys);
  EXPECT_EQ(table.Apply(Insert(keys, keys)).rows, Sequence(0, kKeys));

  // Hits, misses, and then one key for more than a span.
  Ids asked = Sequence(kKeys / 2, kKeys);
  asked.resize(2 * kKeys, 7);
  Ids rows;
  Ids values;
  for (const int64_t key : asked) {
    rows.push_back(key <= kKeys ? key - 1 : -1);
    values.push_back(key <= kKeys ? key : 0);
  }
  const Outcome found = table.Apply(Find(asked));
  EXPECT_EQ(found.rows, rows);
  EXPECT_TRUE(found.columns == std::vector{BytesOf(values)});
}

TEST_P(TableTest, AKeyThatHashesToAllOnesIsAllowed) {
  constexpr uint64_t kUnmixedAllOnes = 0xcf9a04affa6badc0;
  static_assert(Mix(kUnmixedAllOnes) == ~uint64_t{0});
  const auto key = static_cast<int64_t>(kUnmixedAllOnes ^ table_options().index.seed);
  for (const IndexKind index : kIndexes) {
    DeviceTable table(device(), {.key = {DType::kInt64}, .index = index, .capacity = 100},
                      table_options());
    EXPECT_THAT(table.Apply(Find({key})).rows, ElementsAre(-1));
    EXPECT_THAT(table.Apply(Insert({1, key, key})).rows, ElementsAre(0, 1, 1));
    EXPECT_THAT(table.Apply(Insert({key})).rows, ElementsAre(1));
    EXPECT_THAT(table.Apply(Erase({key, key})).changed, ElementsAre(1, 0));
  }
}

TEST_P(TableTest, LongKeysWithTheSameFingerprintStayApart) {
  const auto first_word = [](uint64_t later) { return Mix(table_options().index.seed ^ later); };
  const uint64_t other = uint64_t{1} << 32;
  const std::vector<uint64_t> words = {first_word(0), 0, first_word(other), other};
  const Keys keys(words.data(), 16);
  ASSERT_EQ(keys.FingerprintOf(0, table_options().index.seed),
            keys.FingerprintOf(1, table_options().index.seed));

  const std::string both = BytesOf(words);
  for (const IndexKind index : kIndexes) {
    DeviceTable table(device(), {.key = {DType::kUint64, {2}}, .index = index, .capacity = 8},
                      table_options());
    EXPECT_THAT(table.Apply({Verb::kInsert, both}).rows, ElementsAre(0, 1));
    EXPECT_THAT(table.Apply({Verb::kFind, both}).rows, ElementsAre(0, 1));
    table.Apply({Verb::kErase, both.substr(16)});
    EXPECT_THAT(table.Apply({Verb::kFind, both}).rows, ElementsAre(0, -1));
  }
}

TEST_P(TableTest, ATableOfCapacityOneMissesPromptlyAndGrows) {
  DeviceTable table = NewTable(1);
  table.Apply(Insert({7}));
  EXPECT_THAT(table.Apply(Find({8})).rows, ElementsAre(-1));
  table.Apply(Insert(Sequence(8, 1000)));
  EXPECT_EQ(table.Apply(Find(Sequence(7, 1001))).rows, Sequence(0, 1001));
}

TEST_P(TableTest, AFullTableRefusesTheWholeRequest) {
  DeviceTable table = NewTable(0, /*max_rows=*/4);
  EXPECT_EQ(table.Apply(Insert(Sequence(1, 5))).code, absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(table.Apply(Find(Sequence(1, 5))).rows, Each(-1));
  EXPECT_THAT(table.Apply(Insert({1, 2, 3, 4, 1})).rows, ElementsAre(0, 1, 2, 3, 0));
}

TEST_P(TableTest, DuplicatesInARequestApplyInOrder) {
  for (const auto& [rule, value] : {std::pair{OnConflict::kKeep, 1},
                                    {OnConflict::kReplace, 3},
                                    {OnConflict::kAdd, 4},
                                    {OnConflict::kMin, 1},
                                    {OnConflict::kMax, 3}}) {
    DeviceTable table = NewTable(10);
    const Outcome inserted = table.Apply(Insert({5, 9, 5}, {1, 2, 3}, rule));
    EXPECT_THAT(inserted.rows, ElementsAre(0, 1, 0));
    EXPECT_THAT(inserted.changed, ElementsAre(1, 1, 0));
    EXPECT_THAT(table.Apply(Find({5, 9})).columns, ElementsAre(BytesOf(Ids{value, 2})));
  }
}

TEST_P(TableTest, AReusedRowDoesNotShowItsOldValues) {
  DeviceTable table = NewTable();
  table.Apply(Insert({1, 2, 3}, {10, 20, 30}));
  table.Apply(Erase({1, 3}));
  EXPECT_THAT(table.Apply(Insert({4, 5, 6})).rows, ElementsAre(2, 0, 3));
  EXPECT_THAT(table.Apply(Find({4, 5, 2})).columns, ElementsAre(BytesOf(Ids{0, 0, 20})));
}

TEST_P(TableTest, GrowthKeepsRowsAndValuesAndErasedKeysStayErased) {
  DeviceTable table = NewTable();
  table.Apply(Insert(Sequence(0, 100), Sequence(500, 100)));
  table.Apply(Erase(Sequence(0, 10)));
  // Enough to move each array from the pool into a mapping, and then to extend that.
  table.Apply(Insert(Sequence(1000, 270000)));
  table.Apply(Insert(Sequence(1000000, 300000)));
  EXPECT_THAT(table.Apply(Find(Sequence(0, 10))).rows, Each(-1));
  const Outcome found = table.Apply(Find(Sequence(10, 90)));
  EXPECT_EQ(found.rows, Sequence(10, 90));
  EXPECT_THAT(found.columns, ElementsAre(BytesOf(Sequence(510, 90))));
}

TEST_P(TableTest, NeitherChurnNorRepeatedKeysMakeATableGrow) {
  DeviceTable table = NewTable(64);
  table.Apply(Insert(Sequence(0, 64)));
  for (int64_t first = 0; first < 3200; first += 32) {
    table.Apply(Erase(Sequence(first, 32)));
    table.Apply(Insert(Sequence(first + 64, 32)));
  }
  table.Apply(Insert(Ids(10000, 3200)));
  EXPECT_EQ(table->size(), 64);
  EXPECT_EQ(table->stats().capacity, NewTable(64)->stats().capacity);
}

TEST_P(TableTest, ClearingStartsRowsFromZeroEvenWithNoMemory) {
  for (const bool no_memory : {false, true}) {
    DeviceTable table = NewTable(8);
    table.Apply(Insert(Sequence(0, 1000)));
    table.Apply(Erase({0, 5}));
    device().budget().InjectFaults([=] { return no_memory; });
    table->Clear();
    device().budget().InjectFaults(nullptr);
    table.Apply(Insert(Sequence(2000, 8)));
    table.Apply(Insert(Sequence(3000, 5000)));
    EXPECT_THAT(table.Apply(Find({1, 2000, 2005, 3000})).rows, ElementsAre(-1, 0, 5, 8));
  }
}

TEST_P(TableTest, AFailedReserveKeepsNoMemory) {
  DeviceTable table = NewTable();
  table.Apply(Insert({7}, {70}));
  const int64_t before = device().budget().used();
  for (const int64_t capacity : {1000, 1000000}) {
    // The index and the keys get their memory, and the column does not.
    int asked = 0;
    device().budget().InjectFaults([&] { return ++asked == 3; });
    EXPECT_EQ(table->Reserve(capacity).code(), absl::StatusCode::kResourceExhausted);
    device().budget().InjectFaults(nullptr);
    EXPECT_EQ(device().budget().used(), before);
  }
  EXPECT_THAT(table.Apply(Find({7})).columns, ElementsAre(BytesOf(Ids{70})));
}

HASHERY_RUN_ON_EVERY_DEVICE_AND_CLAIM(TableTest);

TEST(TableInLimitedMemory, CanStillBeEmptiedAndShrunkOnceItIsFull) {
  for (const IndexKind index : kIndexes) {
    CpuDevice device({.threads = 1, .memory_limit = 8 << 20});
    DeviceTable table(device, {{DType::kInt64}, {{"value", {DType::kInt64, {8}}}}, index}, {});
    for (const int64_t batch : {2048, 64}) {
      while (table.Apply(Insert(Sequence(table->size(), batch))).code == absl::StatusCode::kOk) {
      }
    }
    ASSERT_GT(table->size(), 30000);
    for (int64_t first = 1; table->size() > 1; first += 256) {
      ASSERT_EQ(table.Apply(Erase(Sequence(first, 256))).code, absl::StatusCode::kOk);
    }
    EXPECT_EQ(table->Shrink(), absl::OkStatus());
    EXPECT_LT(device.budget().used(), 4096);
    EXPECT_THAT(table.Apply(Find({0, 1})).rows, ElementsAre(0, -1));
  }
}

}  // namespace
}  // namespace hashery

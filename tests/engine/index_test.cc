#include <gmock/gmock.h>

#include "tests/engine/support/device_table.h"
#include "tests/engine/support/devices.h"
#include "tests/engine/support/id_calls.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

using testing::Each;
using testing::ElementsAre;

class IndexTest : public OnEveryDevice {
 protected:
  DeviceTable NewTable(IndexKind index, int64_t capacity,
                       const TableOptions& options = table_options()) {
    return {device(), {.key = {DType::kInt64}, .index = index, .capacity = capacity}, options};
  }

  // Keys whose first bucket, in any index of up to `buckets`, is the one at `place` of the way
  // along.
  static Ids KeysThatCollide(int64_t count, uint64_t place, uint64_t buckets) {
    Ids keys;
    for (int64_t key = 0; std::ssize(keys) < count; ++key) {
      if (ScaleToRange(Mix(key ^ table_options().index.seed), buckets) == place)
        keys.push_back(key);
    }
    return keys;
  }
};

TEST_P(IndexTest, CuckooHoldsEveryKeyAtALoadOf97PercentThroughChurn) {
  constexpr int64_t kKeys = 20000;
  TableOptions options = table_options();
  options.index.cuckoo_load = 0.97;
  DeviceTable table = NewTable(IndexKind::kCuckoo, kKeys, options);
  table.Apply(Insert(Sequence(0, kKeys)));
  table.Apply(Erase(Sequence(0, kKeys / 2)));
  const Ids rows = table.Apply(Insert(Sequence(kKeys, kKeys / 2))).rows;
  EXPECT_GT(table->stats().load, 0.969);
  EXPECT_THAT(table.Apply(Find(Sequence(0, kKeys / 2))).rows, Each(-1));
  EXPECT_EQ(table.Apply(Find(Sequence(kKeys / 2, kKeys / 2))).rows, Sequence(kKeys / 2, kKeys / 2));
  EXPECT_EQ(table.Apply(Find(Sequence(kKeys, kKeys / 2))).rows, rows);
  EXPECT_EQ(table->ProbeLengths()->size(), 3);
}

TEST_P(IndexTest, AKeyDownAChainIsNotStoredAgainInAnErasedSlot) {
  for (const IndexKind index : kIndexes) {
    const Ids keys = KeysThatCollide(20, 0, 64);
    DeviceTable table = NewTable(index, 40);
    table.Apply(Insert(Ids(keys.begin(), keys.begin() + 4)));
    table.Apply(Insert(keys));
    table.Apply(Erase({keys[0], keys[1]}));
    EXPECT_THAT(table.Apply(Insert({keys[19], keys[18]})).changed, ElementsAre(0, 0));
    table.Apply(Erase({keys[19]}));
    EXPECT_THAT(table.Apply(Find({keys[19], keys[18]})).rows, ElementsAre(-1, 18));
  }
}

TEST_P(IndexTest, RepeatedKeysWhoseFirstBucketIsFullGetOneRowEach) {
  for (const IndexKind index : kIndexes) {
    const Ids keys = KeysThatCollide(40, 0, 1024);
    DeviceTable table = NewTable(index, 1000);
    Ids thrice = keys;
    thrice.insert(thrice.end(), keys.rbegin(), keys.rend());
    thrice.insert(thrice.end(), keys.begin(), keys.end());
    // The second round takes erased rows, so that no key keeps its provisional one.
    for (int round = 0; round < 2; ++round) {
      const Ids rows = table.Apply(Insert(thrice)).rows;
      EXPECT_EQ(table->size(), 40);
      EXPECT_EQ(table.Apply(Find(thrice)).rows, rows);
      EXPECT_EQ(rows.front(), round == 0 ? 0 : 39);
      EXPECT_THAT(table.Apply(Erase(keys)).changed, Each(1));
      EXPECT_THAT(table.Apply(Find(keys)).rows, Each(-1));
    }
    EXPECT_EQ(table->index().failures(), 0);
  }
}

TEST_P(IndexTest, AnEmptySlabPoolIsRefilledByARebuild) {
  // Each round grows a different chain and leaves its slabs empty.
  DeviceTable table = NewTable(IndexKind::kSlab, 40);
  table.Apply(Insert({-1}));
  for (uint64_t chain = 0; chain < 8; ++chain) {
    const Ids keys = KeysThatCollide(30, chain, 8);
    const Ids rows = table.Apply(Insert(keys)).rows;
    EXPECT_EQ(table.Apply(Find(keys)).rows, rows);
    table.Apply(Erase(keys));
  }
  EXPECT_GT(table->index().failures(), 0);
  EXPECT_THAT(table.Apply(Find({-1})).rows, ElementsAre(0));
}

TEST_P(IndexTest, SlabsOverflowWithoutARebuild) {
  DeviceTable table = NewTable(IndexKind::kSlab, 1000);
  const Index* index = &table->index();
  table.Apply(Insert(Sequence(0, 3000)));
  EXPECT_EQ(&table->index(), index);
  EXPECT_EQ(index->failures(), 0);
  EXPECT_GT(table->stats().load, 2);
  EXPECT_EQ(table.Apply(Find(Sequence(0, 3000))).rows, Sequence(0, 3000));
}

TEST_P(IndexTest, ProbeLengthsCountTheBucketsRead) {
  const Ids keys = KeysThatCollide(10, 0, 1024);
  DeviceTable linear = NewTable(IndexKind::kLinear, 100);
  DeviceTable slab = NewTable(IndexKind::kSlab, 100);
  EXPECT_THAT(linear->ProbeLengths().value(), ElementsAre());
  linear.Apply(Insert(keys));
  slab.Apply(Insert(keys));
  EXPECT_THAT(linear->ProbeLengths().value(), ElementsAre(4, 4, 2));
  EXPECT_THAT(slab->ProbeLengths().value(), ElementsAre(7, 3));
}

HASHERY_RUN_ON_EVERY_DEVICE_AND_CLAIM(IndexTest);

}  // namespace
}  // namespace hashery

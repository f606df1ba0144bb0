#include <cmath>

#include "tests/engine/support/device_table.h"
#include "tests/engine/support/devices.h"
#include "tests/engine/support/id_calls.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

using testing::ElementsAre;

class ValuesTest : public OnEveryDevice {
 protected:
  DeviceTable NewTable(const std::vector<ColumnSpec>& columns) {
    return {device(), {{DType::kInt64}, columns}, table_options()};
  }

  // What one float32 holds after these values are applied to it in one request.
  uint32_t Fold(OnConflict rule, const std::vector<float>& values) {
    DeviceTable table = NewTable({{"x", {DType::kFloat32}}});
    table.Apply({Verb::kInsert, BytesOf(Ids(values.size())), {{0, BytesOf(values)}}, rule});
    return Tensor{{DType::kUint32}, table.Apply(Find({0})).columns[0]}.values<uint32_t>()[0];
  }

  absl::Status Import(Table& table, const Ids& keys, const Ids& rows, int64_t end_row) {
    const Buffer<int64_t> on_device = Upload(keys);
    return table.Import({on_device.data(),
                         on_device.size(),
                         {{0, on_device.data()}},
                         Upload(rows).data(),
                         rows.front(),
                         end_row});
  }
};

TEST_P(ValuesTest, SumsRoundInElementOrder) {
  EXPECT_EQ(Fold(OnConflict::kAdd, {1e8, 1, -1e8, 1}), BitCast<uint32_t>(1.0F));
  EXPECT_EQ(Fold(OnConflict::kAdd, std::vector(3000, 0x1p-149F)), 3000);
}

TEST_P(ValuesTest, NanAndSignedZeroHaveOneResultInAnyOrder) {
  constexpr uint32_t kQuietNan = 0x7fc00000;
  const auto odd_nan = BitCast<float>(0xffc01234);
  for (const OnConflict rule : {OnConflict::kAdd, OnConflict::kMin, OnConflict::kMax}) {
    EXPECT_EQ(Fold(rule, {odd_nan, 1}), kQuietNan);
    EXPECT_EQ(Fold(rule, {1, odd_nan}), kQuietNan);
    const uint32_t zero = rule == OnConflict::kMin ? 0x80000000 : 0;
    EXPECT_EQ(Fold(rule, {0.0F, -0.0F}), zero);
    EXPECT_EQ(Fold(rule, {-0.0F, 0.0F}), zero);
  }
  EXPECT_EQ(Fold(OnConflict::kAdd, {INFINITY, -INFINITY}), kQuietNan);
}

TEST_P(ValuesTest, RandomDefaultsAreFrozenAndTheSameForAMissAndAnInsert) {
  std::vector<ColumnSpec> columns;
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16, DType::kFloat32, DType::kFloat64}) {
    columns.push_back({absl::StrCat("u", Name(dtype)), {dtype, {40}}, UniformDefault{-1, 3, 7}});
    columns.push_back({absl::StrCat("n", Name(dtype)), {dtype, {3}}, NormalDefault{1, 0.5, 7}});
  }
  DeviceTable table = NewTable(columns);
  const std::vector<std::string> missed = table.Apply(Find(Sequence(-500, 1000))).columns;
  table.Apply(Insert(Sequence(-100, 600)));
  EXPECT_TRUE(table.Apply(Find(Sequence(-500, 1000))).columns == missed);

  uint64_t digest = 0;
  for (const std::string& column : missed) {
    for (const char byte : column) digest = Mix(digest + static_cast<uint8_t>(byte) + 1);
  }
  EXPECT_EQ(digest, 15273994326170413330U) << "tables already hold these numbers";
}

TEST_P(ValuesTest, ANormalDefaultHasTheMomentsOfOne) {
  DeviceTable table = NewTable({{"x", {DType::kFloat64, {50}}, NormalDefault{}}});
  const Tensor drawn{{DType::kFloat64}, table.Apply(Find(Sequence(0, 2000))).columns[0]};
  std::array<double, 5> moments{};
  for (const double x : drawn.values<double>()) {
    for (int power = 1; power <= 4; ++power) moments[power] += std::pow(x, power) / 100000;
  }
  EXPECT_NEAR(moments[1], 0, 0.015);
  EXPECT_NEAR(moments[2], 1, 0.02);
  EXPECT_NEAR(moments[4], 3, 0.15);
}

TEST_P(ValuesTest, ImportKeepsRowsAndFreesThoseItPassesOver) {
  for (const IndexKind index : kIndexes) {
    DeviceTable table(device(), {{DType::kInt64}, {{"x", {DType::kInt64}}}, index},
                      table_options());
    ASSERT_OK(Import(*table, {70, 50}, {1, 2}, 3));
    EXPECT_THAT(Import(*table, {9}, {2}, 3),
                FailsWith(absl::StatusCode::kFailedPrecondition, "end_row, 3"));
    EXPECT_THAT(Import(*table, {9, 9, 70}, {3, 4, 5}, 6),
                FailsWith(absl::StatusCode::kAlreadyExists, "2 of 3"));
    for (int allowed = 2, asked = 0;; ++allowed, asked = 0) {
      device().budget().InjectFaults([&] { return asked++ >= allowed; });
      const absl::Status status = Import(*table, {60}, {4}, 6);
      device().budget().InjectFaults(nullptr);
      if (status.ok()) break;
      ASSERT_EQ(table->stats().end_row, 3);
    }
    EXPECT_THAT(table.Apply(Insert({50, 60, 70, 1, 2, 3, 4})).rows,
                ElementsAre(2, 4, 1, 5, 3, 0, 6));
    EXPECT_THAT(table.Apply(Find({60, 1})).columns, ElementsAre(BytesOf(Ids{60, 0})));
  }
}

TEST_P(ValuesTest, RowsAreReadAndListedByNumber) {
  DeviceTable table = NewTable({{"x", {DType::kInt64}}});
  table.Apply(Insert({10, 11, 12, 13}, {20, 21, 22, 23}));
  table.Apply(Erase({11}));
  const Buffer<int64_t> rows = Upload(Ids{3, 1, -1, 4, 0, INT64_MAX});
  const Buffer<int64_t> keys = Upload(Ids(6, 99));
  const Buffer<int64_t> values = Upload(Ids(6, 99));
  table->ReadRows(rows.data(), 6, {rows.data(), keys.data(), {{0, values.data()}}});
  EXPECT_THAT(Download(rows.data(), 6), ElementsAre(3, -1, -1, -1, 0, -1));
  EXPECT_THAT(Download(keys.data(), 6), ElementsAre(13, 0, 0, 0, 10, 0));
  EXPECT_THAT(Download(values.data(), 6), ElementsAre(23, 0, 0, 0, 20, 0));

  EXPECT_EQ(table->ListRows(0, 1000, 2, rows.data()).value(), 2);
  EXPECT_THAT(Download(rows.data(), 3), ElementsAre(0, 2, -1));
  EXPECT_EQ(table->ListRows(9, 1000, 2, rows.data()).value(), 0);
}

HASHERY_RUN_ON_EVERY_DEVICE(ValuesTest);

}  // namespace
}  // namespace hashery

#include <limits>

#include "tests/library/users_program.h"

namespace hashery::engine {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

class LibraryEmbeddings : public UsersProgram {
 protected:
  // With the keys 1, 2 and 3.
  Table Tags() {
    Table table =
        device().CreateTable({.columns = {{"embedding", {DType::kFloat32, {2}}}}}).value();
    EXPECT_EQ(table.Insert({.keys = Upload<int64_t>({1, 2, 3}),
                            .columns = {{"embedding", Upload<float>({1, 2, 10, 20, 100, 200})}}},
                           stream()),
              absl::OkStatus());
    return table;
  }

  std::vector<float> PairOf(const Table& table, int64_t key, const char* column = "embedding") {
    const std::span pair = Room<float>(2);
    EXPECT_EQ(table.Find({.keys = Upload<int64_t>({key}), .columns = {{column, pair}}}, stream()),
              absl::OkStatus());
    return Download(pair);
  }
};

TEST_P(LibraryEmbeddings, PoolAndUpdateTakeBagsWeightsAndPadding) {
  const Table tags = Tags();
  const std::span keys = Upload<int64_t>({1, 2, 0, 3, 9});
  const std::span values = Room<float>(6);
  const Bags weighted{.row_splits = Upload<int64_t>({0, 3, 3, 5}),
                      .weights = Upload<float>({2, 1, 1, -1, 5})};
  ASSERT_OK(tags.Pool({.keys = keys, .bags = weighted, .values = values}, stream()));
  EXPECT_THAT(Download(values), ElementsAre(12, 24, 0, 0, -100, -200));
  EXPECT_EQ(tags.Size().value(), 3);

  const std::array<int64_t, 1> padding = {0};
  const Bags mean{
      .row_splits = Upload<int32_t>({0, 3, 3, 5}), .mode = PoolMode::kMean, .padding_key = padding};
  const std::span narrow = Room<uint16_t>(6);
  ASSERT_OK(tags.Pool(
      {.keys = keys, .bags = mean, .insert = true, .values = {DType::kBfloat16, narrow.data(), 6}},
      stream()));
  EXPECT_THAT(Download(narrow), ElementsAre(0x40b0, 0x4130, 0, 0, 0x4248, 0x42c8));
  EXPECT_EQ(tags.Size().value(), 4);

  const UpdateArgs update{.keys = keys,
                          .bags = mean,
                          .gradients = Upload<float>({2, 4, 7, 7, 6, 8}),
                          .rule = Sgd{.lr = 2},
                          .gradient_scale = 0.5};
  EXPECT_EQ(tags.Update(update, stream()).value(), 4);
  EXPECT_THAT(PairOf(tags, 1), ElementsAre(0, 0));
  EXPECT_THAT(PairOf(tags, 9), ElementsAre(-3, -4));
}

TEST_P(LibraryEmbeddings, ManyTablesTakeEffectInOrderAndOneMayComeTwice) {
  const Table tags = Tags();
  ASSERT_OK_AND_ASSIGN(const Table bias,
                       device().CreateTable({.columns = {{"b", {DType::kFloat32}}}}));
  const std::span keys = Upload<int64_t>({2, 7, 7});
  const std::span sum = Room<float>(2);
  ASSERT_OK(device().PoolMany(
      {{tags, {.keys = keys, .insert = true, .values = Room<float>(6)}},
       {bias, {.keys = keys, .column = "b", .insert = true, .values = Room<float>(3)}},
       {tags,
        {.keys = Upload<int64_t>({8, 7, 3}),
         .bags = {.row_splits = Upload<int64_t>({0, 3})},
         .insert = true,
         .values = sum}}},
      stream()));
  EXPECT_THAT(Download(sum), ElementsAre(100, 200));
  EXPECT_EQ(tags.Size().value(), 5);

  const std::span ones = Upload<float>({1, 1, 1, 1, 1, 1});
  EXPECT_THAT(device()
                  .UpdateMany({{tags, {.keys = keys, .gradients = ones, .rule = Sgd{.lr = 1}}},
                               {bias,
                                {.keys = keys.last(1),
                                 .column = "b",
                                 .gradients = ones.last(1),
                                 .rule = Adagrad{.lr = 1}}}},
                              stream())
                  .value(),
              ElementsAre(2, 1));
  EXPECT_THAT(PairOf(tags, 7), ElementsAre(-2, -2));
  ASSERT_OK(device().PoolMany({}, stream()));
  EXPECT_TRUE(device().UpdateMany({}, stream()).value().empty());
}

TEST_P(LibraryEmbeddings, TableThatIsSavedWithItsStateResumesWithTheSameBits) {
  const Table tags = Tags();
  const UpdateArgs step{.keys = Upload<int64_t>({1}),
                        .gradients = Upload<float>({0.3F, -0.7F}),
                        .rule = Adam{.lr = 0.1}};
  ASSERT_OK(tags.Update(step, stream()));
  EXPECT_EQ(tags.spec().columns.size(), 1);

  ASSERT_OK_AND_ASSIGN(const TableSpec trained, tags.Describe());
  const std::span rows = Room<int64_t>(3);
  const std::span keys = Room<int64_t>(3);
  ScanArgs scan{.row_count = 3, .rows = rows, .keys = keys};
  ImportRowsArgs import{.rows = rows, .keys = keys};
  for (const ColumnSpec& column : trained.columns) {
    const std::span values = Room<float>(6);
    scan.columns.push_back({column.name, values});
    import.columns.push_back({column.name, values});
  }
  ASSERT_OK(tags.Scan(scan, stream()));
  ASSERT_OK_AND_ASSIGN(const Table resumed, device().CreateTable(trained));
  ASSERT_OK(resumed.ImportRows(import, stream()));

  ASSERT_OK(device().UpdateMany({{tags, step}, {resumed, step}}, stream()));
  EXPECT_EQ(PairOf(resumed, 1), PairOf(tags, 1));
  EXPECT_EQ(PairOf(resumed, 1, "embedding.exp_avg"), PairOf(tags, 1, "embedding.exp_avg"));
  EXPECT_EQ(resumed.Describe().value().columns.at(0).steps, 2);
}

TEST_P(LibraryEmbeddings, RefusedCallsSayWhyAndChangeNothing) {
  const Table tags = Tags();
  const Table other = Tags();
  const auto says = [](const char* words) {
    return FailsWith(StatusCode::kInvalidArgument, words);
  };
  const std::span keys = Upload<int64_t>({1, 8});
  const std::span values = Room<float>(4);
  const PoolArgs lookup{.keys = keys, .insert = true, .values = values};
  const auto pool_with = [&](const Bags& bags) {
    return tags.Pool({.keys = keys, .bags = bags, .insert = true, .values = values}, stream());
  };
  EXPECT_THAT(pool_with({.row_splits = Upload<int64_t>({0, 3, 2})}), says("row_splits"));
  EXPECT_THAT(pool_with({.row_splits = Upload<int64_t>({0, 2})}),
              says("values: got float32[4], expected float32[1, 2]"));
  EXPECT_THAT(pool_with({.row_splits = ConstSpan()}), says("row_splits"));
  EXPECT_THAT(pool_with({.weights = Upload<float>({1})}), says("weights"));
  EXPECT_THAT(pool_with({.padding_key = ConstSpan()}), says("padding_key"));
  EXPECT_THAT(tags.Pool({.keys = keys, .values = Room<double>(4)}, stream()), says("values"));
  EXPECT_THAT(device().PoolMany({{tags, lookup}, {other, lookup}}, stream()),
              says("lookups[1]: values: it overlaps"));
  EXPECT_THAT(Device::Open(device_name()).value().PoolMany({{tags, lookup}}, stream()),
              says("another Device"));
  EXPECT_EQ(tags.Size().value(), 3);

  const UpdateArgs good{
      .keys = keys, .gradients = Upload<float>({1, 1, 1, 1}), .rule = Adam{.lr = 1}};
  UpdateArgs bad = good;
  bad.gradients = Upload<float>({1, std::numeric_limits<float>::infinity(), 1, 1});
  EXPECT_THAT(device().UpdateMany({{tags, good}, {other, bad}}, stream()), says("updates[1]"));
  EXPECT_THAT(device().UpdateMany({{tags, good}, {tags, good}}, stream()), says("again"));
  EXPECT_THAT(
      tags.Update({.keys = keys, .gradients = good.gradients, .rule = Sgd{.lr = -1}}, stream()),
      says("lr"));
  EXPECT_THAT(PairOf(tags, 1), ElementsAre(1, 2));
  EXPECT_EQ(tags.Describe().value().columns, tags.spec().columns);
}

INSTANTIATE_TEST_SUITE_P(On, LibraryEmbeddings, testing::Values("cpu", "cuda"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace hashery::engine

#include <chrono>
#include <numeric>
#include <thread>

#include "tests/library/users_program.h"

namespace hashery::engine {
namespace {

using absl::StatusCode;
using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;

class Library : public UsersProgram {
 protected:
  static TableSpec Users() {
    return {.key = {DType::kInt64}, .columns = {{"embedding", {DType::kFloat32, {2}}}}};
  }

  std::vector<int64_t> RowsOf(const Table& table, const std::vector<int64_t>& keys) {
    const std::span rows = Room<int64_t>(keys.size());
    EXPECT_EQ(table.Find({.keys = Upload(keys), .rows = rows}, stream()), absl::OkStatus());
    return Download(rows);
  }

  absl::Status InsertKeys(const Table& table, const std::vector<int64_t>& keys) {
    return table.Insert({.keys = Upload(keys)}, stream());
  }
};

TEST_P(Library, InsertedKeysAreFoundUntilTheyAreErased) {
  ASSERT_OK_AND_ASSIGN(const Table table, device().CreateTable(Users()));
  const std::span rows = Room<int64_t>(3);
  const std::span flags = Room<bool>(3);
  ASSERT_OK(table.Insert({.keys = Upload<int64_t>({-1, 9, -1}),
                          .columns = {{"embedding", Upload<float>({1, 2, 3, 4, 5, 6})}},
                          .rows = rows,
                          .inserted = flags},
                         stream()));
  EXPECT_THAT(Download(rows), ElementsAre(0, 1, 0));
  EXPECT_THAT(Download(flags), ElementsAre(true, true, false));

  const std::span keys = Upload<int64_t>({9, 7, -1});
  const std::span values = Room<float>(6);
  ASSERT_OK(table.Find({.keys = keys, .rows = rows, .columns = {{"embedding", values}}}, stream()));
  EXPECT_THAT(Download(rows), ElementsAre(1, -1, 0));
  EXPECT_THAT(Download(values), ElementsAre(3, 4, 0, 0, 1, 2));

  ASSERT_OK(table.Erase({.keys = Upload<int64_t>({7, 9, 9}), .erased = flags}, stream()));
  EXPECT_THAT(Download(flags), ElementsAre(false, true, false));
  EXPECT_THAT(RowsOf(table, {9, -1}), ElementsAre(-1, 0));
  EXPECT_EQ(table.Size().value(), 1);
}

TEST_P(Library, AnInsertAddsToVectorKeysAndReturnsTheSums) {
  ASSERT_OK_AND_ASSIGN(const Table table,
                       device().CreateTable({.key = {DType::kInt32, {3}},
                                             .columns = {{"hits", {DType::kFloat16}}}}));
  constexpr uint16_t kOne = 0x3c00;
  constexpr uint16_t kTwo = 0x4000;
  const std::span cells = Upload<std::array<int32_t, 3>>({{1, 2, 3}, {1, 2, 4}, {1, 2, 3}});
  const std::span ones = Upload<uint16_t>({kOne, kOne, kOne});
  const std::span sums = Room<uint16_t>(3);
  ASSERT_OK(table.Insert({.keys = cells,
                          .columns = {{"hits", {DType::kFloat16, ones.data(), 3}}},
                          .on_conflict = OnConflict::kAdd,
                          .return_columns = {{"hits", {DType::kFloat16, sums.data(), 3}}}},
                         stream()));
  EXPECT_THAT(Download(sums), ElementsAre(kTwo, kOne, kTwo));

  const std::span rows = Room<int64_t>(2);
  ASSERT_OK(table.Insert(
      {.keys = Upload<int32_t>({0, 0, 0, 1, 2, 4}), .on_missing = OnMissing::kSkip, .rows = rows},
      stream()));
  EXPECT_THAT(Download(rows), ElementsAre(-1, 1));
  EXPECT_THAT(
      table.Find({.keys = Upload<int32_t>({1, 2, 3, 4})}, stream()),
      FailsWith(StatusCode::kInvalidArgument, "keys: got int32[4], expected a multiple of 3"));
}

TEST_P(Library, AScanImportedIntoAnotherTableKeepsEveryRow) {
  ASSERT_OK_AND_ASSIGN(const Table from, device().CreateTable(Users()));
  ASSERT_OK_AND_ASSIGN(const Table to, device().CreateTable(Users()));
  ASSERT_OK(from.Insert({.keys = Upload<int64_t>({10, 11, 12, 13, 14}),
                         .columns = {{"embedding", Upload<float>({0, 0, 1, 1, 2, 2, 3, 3, 4, 4})}}},
                        stream()));
  ASSERT_OK(from.Erase({.keys = Upload<int64_t>({11, 14})}, stream()));

  const std::span rows = Room<int64_t>(2);
  const std::span keys = Room<int64_t>(2);
  const std::span values = Room<float>(4);
  for (const auto& [first, live] : {std::pair(0, 1), {2, 2}, {4, 0}, {6, 0}}) {
    ASSERT_OK_AND_ASSIGN(const int64_t filled,
                         from.Scan({first, 2, rows, keys, {{"embedding", values}}}, stream()));
    ASSERT_EQ(filled, live);
    ASSERT_OK(to.ImportRows({.rows = rows.first(filled),
                             .keys = keys.first(filled),
                             .columns = {{"embedding", values.first(2 * filled)}},
                             .end_row = std::min(first + 2, 5)},
                            stream()));
  }
  EXPECT_THAT(RowsOf(to, {10, 11, 12, 13, 14}), ElementsAre(0, -1, 2, 3, -1));
  EXPECT_EQ(to.Stats()->end_row, 5);

  ASSERT_OK(to.ReadRows({Upload<int64_t>({3, 1}), rows, keys, {{"embedding", values}}}, stream()));
  EXPECT_THAT(Download(rows), ElementsAre(3, -1));
  EXPECT_THAT(Download(keys), ElementsAre(13, 0));
  EXPECT_THAT(Download(values), ElementsAre(3, 3, 0, 0));
  EXPECT_THAT(to.ImportRows({Upload<int64_t>({8, 7}), Upload<int64_t>({1, 2})}, stream()),
              FailsWith(StatusCode::kInvalidArgument, "rows: got 7 at position 1"));
}

TEST_P(Library, UpkeepMovesNoKeyAndClearStartsAgain) {
  ASSERT_OK_AND_ASSIGN(const Table table, device().CreateTable(Users()));
  ASSERT_OK(InsertKeys(table, {5, 6}));
  ASSERT_OK(table.Reserve(100'000));
  EXPECT_GE(table.Stats()->capacity, 100'000);
  ASSERT_OK(table.SetIndex(IndexKind::kCuckoo));
  ASSERT_OK(table.Shrink());
  EXPECT_LT(table.Stats()->capacity, 100'000);
  EXPECT_EQ(table.Stats()->index, IndexKind::kCuckoo);
  ASSERT_OK(table.MoveColumn(Users().columns.front().name, Placement::kHost));
  EXPECT_GT(table.Stats()->host_bytes, 0);
  EXPECT_THAT(RowsOf(table, {6, 5}), ElementsAre(1, 0));
  ASSERT_OK(table.Clear());
  ASSERT_OK(InsertKeys(table, {6}));
  EXPECT_THAT(RowsOf(table, {6, 5}), ElementsAre(0, -1));
}

TEST_P(Library, KeysAreEvictedAndExpireAsOnAServer) {
  ASSERT_OK_AND_ASSIGN(const Table cache,
                       device().CreateTable({.max_rows = 2, .when_full = WhenFull::kEvict}));
  for (const int64_t key : {1, 2, 1, 3}) ASSERT_OK(InsertKeys(cache, {key}));
  EXPECT_THAT(RowsOf(cache, {1, 2, 3}), ElementsAre(0, -1, 1));

  ASSERT_OK_AND_ASSIGN(const Table brief, device().CreateTable({.ttl_seconds = 0.001}));
  ASSERT_OK(InsertKeys(brief, {1}));
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_THAT(RowsOf(brief, {1}), ElementsAre(-1));
  EXPECT_EQ(brief.Stats()->expired, 1);
}

TEST_P(Library, ABadArgumentIsNamedAndChangesNothing) {
  ASSERT_OK_AND_ASSIGN(const Table table, device().CreateTable(Users()));
  const std::span keys = Upload<int64_t>({1, 2});
  const std::span values = Upload<float>({1, 2, 3, 4});
  const std::vector<std::pair<InsertArgs, std::string>> cases = {
      {{.keys = values}, "keys: got float32[4], expected int64[4]"},
      {{.keys = {DType::kInt64, nullptr, 2}}, "keys: got a null pointer"},
      {{.keys = {DType::kInt64, keys.data(), -1}}, "keys: got -1, expected 0 to"},
      {{.keys = {DType::kInt64, &values[1], 1}}, "keys: got an address that is no multiple of 8"},
      {{.keys = keys, .columns = {{"embedding", values.first(3)}}},
       "column \"embedding\": got float32[3], expected float32[2, 2]"},
      {{.keys = keys, .columns = {{"embeding", values}}}, "\"embeding\""},
      {{.keys = keys, .columns = {{"embedding", values}, {"embedding", values}}}, "more than once"},
      {{.keys = keys, .rows = std::span<int64_t>()}, "rows: got int64[0], expected int64[2]"},
      {{.keys = keys, .rows = keys}, "rows: it overlaps keys"}};
  for (const auto& [args, message] : cases) {
    EXPECT_THAT(table.Insert(args, stream()), FailsWith(StatusCode::kInvalidArgument, message));
  }
  ASSERT_OK(table.Insert({}, stream()));
  ASSERT_OK(table.Find({}, stream()));
  ASSERT_OK(table.Erase({}, stream()));
  EXPECT_EQ(table.Size().value(), 0);

  EXPECT_THAT(table.Scan({.first_row = -1}), FailsWith(StatusCode::kInvalidArgument, "first_row"));
  EXPECT_THAT(device().CreateTable({.key = {DType::kFloat32}}),
              FailsWith(StatusCode::kInvalidArgument, "key"));
  EXPECT_THAT(Device::Open("gpu"), FailsWith(StatusCode::kInvalidArgument, "auto, cpu or cuda:N"));
}

TEST_P(Library, ABoolThatIsNotZeroOrOneIsRefusedAndChangesNothing) {
  // The values pass 4 MiB, which is how much of a GPU's array is checked at a time.
  constexpr int64_t kKeys = 65;
  constexpr int64_t kWidth = 64 << 10;
  ASSERT_OK_AND_ASSIGN(const Table table,
                       device().CreateTable({.columns = {{"seen", {DType::kBool, {kWidth}}}}}));
  std::vector<int64_t> numbers(kKeys);
  std::iota(numbers.begin(), numbers.end(), 0);
  const std::span keys = Upload(numbers);
  std::vector<uint8_t> bytes(kKeys * kWidth, 1);
  const auto seen = [&] {
    return InputColumn{"seen", {DType::kBool, Upload(bytes).data(), std::ssize(bytes)}};
  };
  const auto is_refused = FailsWith(StatusCode::kInvalidArgument,
                                    "column \"seen\": got the byte 2 for a bool, expected 0 or 1");
  for (uint8_t* const bad : {&bytes.front(), &bytes.back()}) {
    *bad = 2;
    EXPECT_THAT(table.Insert({.keys = keys, .columns = {seen()}}, stream()), is_refused);
    EXPECT_THAT(table.ImportRows({.rows = keys, .keys = keys, .columns = {seen()}}, stream()),
                is_refused);
    *bad = 0;
  }
  EXPECT_EQ(table.Size().value(), 0);
  ASSERT_OK(table.Insert({.keys = keys, .columns = {seen()}}, stream()));
  EXPECT_EQ(table.Size().value(), kKeys);
}

TEST_P(Library, MemoryLimitsRefuseGrowthAndLoseNothing) {
  constexpr int64_t kLimit = 8 << 20;
  ASSERT_OK_AND_ASSIGN(const Device small, Device::Open(device_name(), {kLimit}));
  for (const auto& table :
       {small.CreateTable({}), device().CreateTable({.memory_limit_bytes = kLimit})}) {
    ASSERT_OK(table);
    ASSERT_OK(InsertKeys(*table, {4}));
    EXPECT_THAT(table->Reserve(1'000'000),
                FailsWith(StatusCode::kResourceExhausted, "limit of 8.0 MiB"));
    EXPECT_THAT(RowsOf(*table, {4}), ElementsAre(0));
  }
}

TEST_P(Library, VoxelizeFollowsEachConvention) {
  VoxelizeArgs args{
      .points = Upload<std::array<float, 4>>({{1.5, 0.5, 0.5, 10},
                                              {0.5, 1.5, 0.5, 20},
                                              {0.5, 0.5, 0.5, 30},
                                              {1.25, 0.5, 0.5, 40},
                                              {9, 0, 0, 50}}),
      .fields = 4,
      .settings = {.voxel_size = {1}, .range_min = {0, 0, 0}, .range_max = {2, 3, 4}}};
  ASSERT_OK_AND_ASSIGN(const Voxels open3d, device().Voxelize(args, stream()));
  EXPECT_EQ(open3d.size, 3);
  EXPECT_THAT(Download(open3d.voxel_coords), ElementsAre(0, 0, 0, 1, 0, 0, 0, 1, 0));
  EXPECT_THAT(Download(open3d.point_indices), ElementsAre(2, 0, 3, 1));
  EXPECT_THAT(Download(open3d.point_row_splits), ElementsAre(0, 1, 3, 4));
  EXPECT_THAT(open3d.grid_shape, ElementsAre(2, 3, 4));
  EXPECT_EQ(open3d.dropped.out_of_range_points, 1);
  EXPECT_THAT(open3d.counts, IsEmpty());

  const std::vector<int64_t> splits = {0, 4, 5};
  args.row_splits = splits;
  VoxelizeSettings& settings = args.settings;
  settings.convention = Convention::kMmcv;
  settings.max_points_per_voxel = settings.max_voxels = 2;
  settings.dense = settings.means = settings.point_voxels = settings.batch_index = true;
  settings.ragged = false;
  ASSERT_OK_AND_ASSIGN(const Voxels mmcv, device().Voxelize(args, stream()));
  EXPECT_THAT(Download(mmcv.voxel_coords), ElementsAre(0, 0, 0, 1, 0, 0, 1, 0));
  EXPECT_THAT(Download(mmcv.batch_splits), ElementsAre(0, 2, 2));
  EXPECT_THAT(Download(mmcv.counts), ElementsAre(2, 1));
  EXPECT_THAT(Download(mmcv.point_voxels), ElementsAre(0, 1, -1, 0, -1));
  EXPECT_THAT(Download(mmcv.means.values<float>()),
              ElementsAre(1.375, 0.5, 0.5, 25, 0.5, 1.5, 0.5, 20));
  ASSERT_EQ(mmcv.voxels.size(), 16);
  EXPECT_THAT(Download(mmcv.voxels.values<float>().last(8)),
              ElementsAre(0.5, 1.5, 0.5, 20, 0, 0, 0, 0));
  EXPECT_THAT(mmcv.point_indices, IsEmpty());

  for (const auto& [fields, message] : {std::pair(0, "fields: got 0"),
                                        {3, "got 20 numbers, expected a multiple of fields"},
                                        {2, "got 2 values a point"},
                                        {5, "row_splits: ends at 5, expected 4"}}) {
    args.fields = fields;
    EXPECT_THAT(device().Voxelize(args, stream()),
                FailsWith(StatusCode::kInvalidArgument, message));
  }
}

TEST_P(Library, VoxelizeRefusesTransposedPoints) {
  const VoxelizeArgs args{Upload(std::vector<float>(120)), 40, {.voxel_size = {1}}};
  EXPECT_THAT(device().Voxelize(args, stream()),
              FailsWith(StatusCode::kInvalidArgument, "float32[3, 40], which looks transposed"));
}

TEST_P(Library, TablesAndVoxelsKeepTheirDeviceOpen) {
  const std::span point = Upload<double>({0.5, 0.5, 0.5});
  ASSERT_OK_AND_ASSIGN(const Table table, Device::Open(device_name())->CreateTable({}));
  ASSERT_OK_AND_ASSIGN(
      const Voxels voxels,
      Device::Open(device_name())->Voxelize({point, 3, {.voxel_size = {1}}}, stream()));
  ASSERT_OK(InsertKeys(table, {8}));
  EXPECT_THAT(RowsOf(table, {8}), ElementsAre(0));
  EXPECT_THAT(Download(voxels.point_row_splits), ElementsAre(0, 1));
}

TEST_P(Library, ThreadsThatShareATableLoseNoUpdate) {
  constexpr int kThreads = 4;
  constexpr int kRounds = 25;
  constexpr size_t kKeys = 500;
  ASSERT_OK_AND_ASSIGN(const Table table,
                       device().CreateTable({.columns = {{"hits", {DType::kInt64}}}}));
  std::vector<int64_t> numbers(kKeys);
  std::iota(numbers.begin(), numbers.end(), 0);
  const std::span keys = Upload(numbers);
  const std::span hits = Upload(std::vector<int64_t>(kKeys, 1));
  const InsertArgs add{keys, {{"hits", hits}}, OnConflict::kAdd};
  std::vector<std::jthread> threads;
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([table, &add] {
      for (int round = 0; round < kRounds; ++round) ASSERT_OK(table.Insert(add));
    });
  }
  threads.clear();
  ASSERT_OK(table.Find({.keys = keys, .columns = {{"hits", hits}}}, stream()));
  EXPECT_THAT(Download(hits), Each(kThreads * kRounds));
}

INSTANTIATE_TEST_SUITE_P(On, Library, testing::Values("cpu", "cuda"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace hashery::engine

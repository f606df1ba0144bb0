// Calls for keys and rows on a sharded table.

#include <algorithm>
#include <fstream>
#include <random>
#include <sstream>

#include "absl/strings/escaping.h"
#include "client/cpp/shards/routing.h"
#include "tests/client/every_call.h"
#include "tests/client/shards_fixture.h"

namespace hashery {
namespace {

TEST(RoutingTest, KeysGoWhereTheFrozenVectorsSay) {
  std::ifstream file(HASHERY_GOLDEN_DIR "/shard-routing.txt");
  internal::Workers workers;
  int vectors = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    std::string hex;
    int shards = 0;
    int shard = 0;
    ASSERT_TRUE(std::istringstream(line) >> hex >> shards >> shard) << line;
    const std::string key = absl::HexStringToBytes(hex);
    const TensorView keys{{DType::kUint8, {1, std::ssize(key)}}, std::as_bytes(std::span(key))};
    EXPECT_EQ(internal::Routing::ByKey(keys, shards, workers).LengthOf(shard), 1) << line;
    ++vectors;
  }
  EXPECT_GT(vectors, 50);
}

TEST(RoutingTest, PartsKeepTheirOrderAndJoinToTheWholeAtAnyWidthAndAlignment) {
  internal::Workers workers;
  std::mt19937 random(7);
  const std::vector<std::array<int, 3>> cases = {{1, 2, 4097},    {3, 5, 1},     {4, 1024, 4096},
                                                 {8, 3, 140'001}, {12, 7, 8193}, {16, 2, 33'000},
                                                 {33, 4, 13'000}};
  for (const auto& [width, shards, count] : cases) {
    SCOPED_TRACE(width);
    std::vector<std::byte> bytes(1 + width * count);
    std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
    const std::span<const std::byte> whole = std::span(bytes).subspan(1);
    std::vector<std::vector<std::byte>> expected(shards);
    for (size_t at = 0; at < whole.size(); at += width) {
      const auto key = whole.subspan(at, width);
      std::ranges::copy(key, std::back_inserter(expected[ShardOfKey(key, shards)]));
    }
    const auto routing =
        internal::Routing::ByKey({{DType::kUint8, {count, width}}, whole}, shards, workers);
    std::vector<std::vector<std::byte>> parts(shards);
    std::vector<std::byte*> starts;
    for (int shard = 0; shard < shards; ++shard) {
      parts[shard].resize(routing.LengthOf(shard) * width);
      starts.push_back(parts[shard].data());
    }
    routing.Split(whole.data(), width, starts);
    EXPECT_TRUE(parts == expected);
    std::vector<std::byte> joined(whole.size());
    routing.Join(starts, width, joined.data());
    EXPECT_TRUE(std::ranges::equal(joined, whole));
  }
}

class ShardsTest : public ThreeShardsTest, public ::testing::WithParamInterface<TransportKind> {
 protected:
  void SetUp() override { Start({.transport = GetParam()}, {{"--max-message-size", "1MiB"}}); }
};
HASHERY_ON_EACH_TRANSPORT(ShardsTest);

TEST_P(ShardsTest, AnswersComeInTheCallersOrderWithGlobalRows) {
  for (const int64_t count : {0, 1, 50, 100'001}) {
    SCOPED_TRACE(count);
    ASSERT_OK(client_->Clear("users"));
    const Keys keys = Counting(count, -20);
    const Keys rows = FirstRowsOf(keys);
    const auto scores = Counting<float>(count);
    ASSERT_OK_AND_ASSIGN(const auto done,
                         users_->Insert(keys, {{"score", scores}}, {.return_columns = {"score"}}));
    EXPECT_TRUE(Values<int64_t>(done.rows) == rows);
    EXPECT_EQ(std::ranges::count(done.inserted.values<bool>(), true), count);
    EXPECT_TRUE(Values<float>(*done.column("score")) == scores);
    ASSERT_OK_AND_ASSIGN(const auto got, users_->FindAsync(keys).Get());
    EXPECT_TRUE(Values<int64_t>(got.rows) == rows);
    EXPECT_TRUE(Values<float>(*got.column("score")) == scores);
    ASSERT_OK_AND_ASSIGN(const auto read, users_->ReadRows(rows));
    EXPECT_TRUE(Values<int64_t>(read.rows) == rows);
    EXPECT_TRUE(Values<int64_t>(read.keys) == keys);
    EXPECT_EQ(users_->Size().value(), count);
  }
  EXPECT_THAT(Values<int64_t>(users_->ReadRows(Keys{-7, 4, int64_t{1} << 40}).value().rows),
              ElementsAre(-1, 4, -1));
  EXPECT_THAT(Values<bool>(users_->Erase(Keys{1, -99, 2, 1}).value().erased),
              ElementsAre(true, false, true, false));
  EXPECT_THAT(Values<int64_t>(users_->Find(Keys{1, 2, -99}).value().rows), Each(-1));
}

TEST_P(ShardsTest, PartsOverTheSizeLimitGiveWhatWholePartsGive) {
  const EveryCall::Way way{.allow_split = true, .voxelizes = false};
  const EveryCall in_pieces(*client_, "pieces", 120'001, way);
  for (ServerProcess& server : servers_) {
    server.Kill();
    ASSERT_OK(server.Start());
  }
  ASSERT_OK_AND_ASSIGN(const Client roomy, Connect({0, 1, 2}));
  in_pieces.ExpectSameAs(EveryCall(roomy, "whole", 120'001, way));
}

TEST_P(ShardsTest, FindManyJoinsEachLookupAndFollowsAReplacedTable) {
  using Cells = std::vector<std::array<int32_t, 3>>;
  const Cells cells = {{1, 2, 3}, {4, 5, 6}, {7, 8, 9}, {0, 0, 0}};
  const Keys keys = Counting(20);
  ASSERT_OK_AND_ASSIGN(const Client other, Connect({0, 1, 2}));
  ASSERT_OK_AND_ASSIGN(const auto blocks,
                       other.CreateTable("blocks", {.key = {DType::kInt32, {3}}}));
  ASSERT_OK_AND_ASSIGN(const auto placed, blocks.Insert(cells));
  ASSERT_OK(users_->Insert(keys));
  ASSERT_OK_AND_ASSIGN(auto got,
                       client_->FindMany({{"users", keys}, {"blocks", cells}, {"users", Keys{}}}));
  EXPECT_EQ(Values<int64_t>(got.at(0).rows), FirstRowsOf(keys));
  EXPECT_EQ(Values<int64_t>(got.at(1).rows), Values<int64_t>(placed.rows));
  EXPECT_EQ(got.at(2).rows.length(), 0);
  ASSERT_OK(other.Rename("blocks", "users", {.replace = true}));
  ASSERT_OK_AND_ASSIGN(got, client_->FindManyAsync({{"users", cells}}).Get());
  EXPECT_EQ(Values<int64_t>(got.at(0).rows), Values<int64_t>(placed.rows));
}

TEST_P(ShardsTest, EvictedRowsComeShardAfterShard) {
  ASSERT_OK_AND_ASSIGN(
      const auto cache,
      client_->CreateTable("cache", {.max_rows = 3, .when_full = WhenFull::kEvict}));
  const Keys first = KeysOf(0, 2);
  const Keys last = KeysOf(2, 2);
  ASSERT_OK(cache.Insert(Keys{last[0], first[0]}));
  ASSERT_OK_AND_ASSIGN(const auto done, cache.Insert(Keys{last[1], KeysOf(1, 1)[0], first[1]}, {},
                                                     {.return_evicted = true}));
  EXPECT_THAT(Values<int64_t>(done.evicted.value().keys), ElementsAre(first[0], last[0]));
  EXPECT_THAT(Values<int64_t>(done.evicted.value().rows), ElementsAre(0, 2));
}

TEST_P(ShardsTest, ScanAndImportCopyATableRowForRow) {
  const Keys keys = Counting(30'000);
  ASSERT_OK(users_->Insert(keys, {{"score", Counting<float>(30'000)}}));
  ASSERT_OK_AND_ASSIGN(const auto copy, client_->CreateTable("copy", users_->spec()));
  ASSERT_OK_AND_ASSIGN(ScanReader scan, users_->Scan({.page_rows = 6000}));
  Keys shards;
  while (const auto page = scan.Next().value()) {
    shards.push_back(page->rows.values<int64_t>().front() % kShards);
    ASSERT_OK(copy.ImportRows(page->view()));
  }
  EXPECT_THAT(shards, ElementsAre(0, 0, 1, 1, 2, 2));
  ASSERT_OK_AND_ASSIGN(const auto got, copy.Find(keys));
  EXPECT_TRUE(Values<int64_t>(got.rows) == FirstRowsOf(keys));
  EXPECT_TRUE(Values<float>(*got.column("score")) == Counting<float>(30'000));
  const TensorView none{{DType::kInt64, {0}}};
  ASSERT_OK(copy.ImportRows({none, none}, {.end_row = 60'002}));
  EXPECT_EQ(copy.Stats().value().end_row, 60'002);
  EXPECT_EQ(Alone(2).Describe("copy").value().end_row, 20'000);
}

TEST_P(ShardsTest, WriteThatOneShardWouldRefuseIsSentToNone) {
  const Keys keys = {KeysOf(0, 1)[0], KeysOf(1, 1)[0]};
  const std::vector<uint8_t> flags = {1, 2};
  const TensorView bools{{DType::kBool, {2}}, std::as_bytes(std::span(flags))};
  const auto invalid = [](const char* text) {
    return FailsWith(StatusCode::kInvalidArgument, text);
  };
  EXPECT_THAT(users_->Insert(keys, {{"seen", bools}}), invalid("the byte 2"));
  EXPECT_THAT(users_->Insert(keys, {{"score", std::vector{1.F}}}), invalid("expected float32[2]"));
  EXPECT_THAT(users_->Insert(keys, {{"other", keys}}), invalid("unknown column"));
  EXPECT_THAT(users_->Insert(std::vector{1, 2, 3}), invalid("keys: got int32[3]"));
  EXPECT_THAT(users_->ImportRows({TensorView::Of(Keys{0, 2}), TensorView::Of(keys)}),
              invalid("a row of shard 2, for a key of shard 1"));
  Keys lopsided(140'000, keys[1]);
  lopsided.push_back(keys[0]);
  EXPECT_THAT(users_->Insert(lopsided), FailsWith(StatusCode::kResourceExhausted, Naming(1)));
  EXPECT_EQ(users_->Size().value(), 0);
  ASSERT_OK_AND_ASSIGN(const auto done, users_->Insert(lopsided, {}, {.allow_split = true}));
  EXPECT_EQ(std::ranges::count(done.rows.values<int64_t>(), 1), 140'000);
  EXPECT_EQ(done.rows.values<int64_t>().back(), 0);
}

TEST_P(ShardsTest, FailedWriteSaysWhichShardsAppliedTheirParts) {
  ASSERT_OK_AND_ASSIGN(const auto small, client_->CreateTable("small", {.max_rows = 3}));
  Keys keys = KeysOf(1, 2);
  keys.push_back(KeysOf(2, 1)[0]);
  const absl::Status full = small.Insert(keys).status();
  EXPECT_THAT(full, FailsWith(StatusCode::kResourceExhausted, Naming(1)));
  EXPECT_THAT(ShardsApplied(full), ElementsAre(2));
  EXPECT_THAT(ShardsInDoubt(full), ElementsAre());
  EXPECT_THAT(Values<int64_t>(small.Find(keys).value().rows), ElementsAre(-1, -1, 2));

  servers_[1].Kill();
  const absl::Status lost = users_->Insert(Counting(50)).status();
  EXPECT_THAT(lost,
              FailsWith(StatusCode::kUnavailable,
                        "shards 0, 2 applied their parts; shard 1 may have applied its part"));
  EXPECT_THAT(ShardsInDoubt(lost), ElementsAre(1));
}

TEST_P(ShardsTest, ShardThatIsDownOrLostFailsOnlyTheCallsThatNeedIt) {
  const Keys keys = Counting(50);
  ASSERT_OK(users_->Insert(keys));
  servers_[1].Kill();
  EXPECT_THAT(users_->Find(keys), FailsWith(StatusCode::kUnavailable, Naming(1)));
  EXPECT_THAT(Values<int64_t>(users_->Find(KeysOf(2, 2)).value().rows), ElementsAre(2, 5));
  for (int i = 0; i < kShards; ++i) {
    ASSERT_OK(client_->Voxelize(ScatteredPoints(10), {.voxel_size = {1}}));
  }
  ASSERT_OK_AND_ASSIGN(const Client meanwhile, Connect({0, 1, 2}));
  EXPECT_THAT(meanwhile.OpenTable("users"), FailsWith(StatusCode::kUnavailable, Naming(1)));

  ASSERT_OK(servers_[1].Start());
  ASSERT_TRUE(ComesTrue([&] { return meanwhile.OpenTable("users").ok(); }));
  ASSERT_OK_AND_ASSIGN(const auto users, meanwhile.OpenTable("users"));
  EXPECT_EQ(Values<int64_t>(users.Find(keys).value().rows), FirstRowsOf(keys));
  ASSERT_OK(meanwhile.shards()[1].Delete("users"));
  EXPECT_THAT(users.Find(keys), FailsWith(StatusCode::kNotFound, Naming(1)));
  servers_[0].Kill();
  EXPECT_THAT(Values<int64_t>(users.ReadRows(Keys{-1, 2}).value().rows), ElementsAre(-1, 2));
}

TEST_P(ShardsTest, PipelineKeepsTheOrderOnEachShardAndOfItsFutures) {
  const Pipeline pipeline = client_->NewPipeline();
  const Keys keys = Counting(10);
  servers_[0].Freeze();
  auto held = pipeline.Find(*users_, KeysOf(0, 1));
  auto behind = pipeline.Insert(*users_, KeysOf(1, 1));
  auto refused = pipeline.Find(*users_, std::vector{1.F});
  std::vector<FutureOf<InsertReply>> sums;
  for (int i = 0; i < 20; ++i) {
    sums.push_back(pipeline.Insert(*users_, keys, {{"score", std::vector(10, 1.F)}},
                                   {.on_conflict = OnConflict::kAdd, .return_columns = {"score"}}));
  }
  auto voxels = pipeline.Voxelize(ScatteredPoints(10), {.voxel_size = {100}});
  EXPECT_TRUE(ComesTrue([&] { return Alone(1).Describe("users").value().size > 0; }));
  EXPECT_FALSE(behind.WaitFor(milliseconds(50)));
  EXPECT_FALSE(refused.WaitFor({}));
  servers_[0].Thaw();
  EXPECT_THAT(Values<int64_t>(held.Get().value().rows), ElementsAre(-1));
  EXPECT_THAT(refused.Get(), FailsWith(StatusCode::kInvalidArgument, "keys"));
  for (int i = 0; i < 20; ++i) {
    EXPECT_EQ(Values<float>(*sums[i].Get().value().column("score")),
              std::vector<float>(10, i + 1.F));
  }
  EXPECT_EQ(voxels.Get().value().voxel_coords.length(), 1);
  EXPECT_THAT(Alone(0).NewPipeline().Find(*users_, keys).Get(),
              FailsWith(StatusCode::kInvalidArgument, "another Client"));
}

}  // namespace
}  // namespace hashery

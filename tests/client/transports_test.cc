#include <algorithm>
#include <list>

#include "tests/client/every_call.h"
#include "tests/client/lossy_relay.h"

namespace hashery {
namespace {

const ServerProcess::Flags kSmallMessages = {{"--max-message-size", "1MiB"}};
const ConnectOptions kPlainGrpc{.transport = TransportKind::kGrpc, .channels = 1};
const InsertOptions kAddInParts{.on_conflict = OnConflict::kAdd, .allow_split = true};

using TransportsTest = ServerTest;

TEST_F(TransportsTest, EveryCallGivesTheSameResultsHoweverItTravels) {
  ASSERT_NO_FATAL_FAILURE(Start(kPlainGrpc));
  const std::map<std::string, ConnectOptions> others = {
      {"spread", {.transport = TransportKind::kGrpc, .channels = 3}},
      {"copied", {.timeout = std::chrono::minutes(5), .transport = TransportKind::kGrpc}},
      {"staged", {.transport = TransportKind::kSameHost}}};
  for (const int64_t count : {0, 100, 3'000, 60'001}) {
    const EveryCall plain(*client_, absl::StrCat("plain", count), count, {});
    for (const auto& [name, options] : others) {
      ASSERT_OK_AND_ASSIGN(const Client client, Client::Connect(address_, options));
      EveryCall(client, absl::StrCat(name, count), count, {}).ExpectSameAs(plain);
    }
  }
}

TEST_F(TransportsTest, LargeReadIsSpreadOverTheChannels) {
  ASSERT_NO_FATAL_FAILURE(Start({.transport = TransportKind::kGrpc, .channels = 3}));
  ASSERT_OK(users_->Find(Counting(1000)));
  EXPECT_EQ(client_->Describe("users").value().counters.requests, 1);
  ASSERT_OK(users_->Find(Counting(500'000)));
  EXPECT_EQ(client_->Describe("users").value().counters.requests, 4);
  EXPECT_THAT(users_->Find(Counting<double>(500'000)),
              FailsWith(StatusCode::kInvalidArgument, "elements from"));
  EXPECT_THAT(Client::Connect(address_, {.channels = 0}),
              FailsWith(StatusCode::kInvalidArgument, "channels: got 0"));
}

TEST_F(TransportsTest, SplitWriteAndPipelineWhoseRepliesAreLostApplyOnce) {
  ASSERT_NO_FATAL_FAILURE(Start(kPlainGrpc, kSmallMessages));
  LossyRelay relay(server_.PathOf("relay"), server_.PathOf("socket"));
  ASSERT_OK_AND_ASSIGN(const Client client,
                       Client::Connect("unix:" + server_.PathOf("relay"), kPlainGrpc));
  ASSERT_OK_AND_ASSIGN(const TableHandle users, client.OpenTable("users"));
  const Keys keys = Counting(300'000);
  relay.LoseReplyTo("users");
  ASSERT_OK_AND_ASSIGN(
      const InsertReply done,
      users.Insert(keys, {{"score", std::vector<float>(keys.size(), 1)}}, kAddInParts));
  EXPECT_EQ(std::ranges::count(done.inserted.values<bool>(), true), keys.size());

  relay.LoseReplyTo("users");
  const Pipeline pipeline = client.NewPipeline();
  std::vector<FutureOf<InsertReply>> adds(20);
  for (auto& add : adds) {
    add = pipeline.Insert(users, Keys{0}, {{"score", std::vector{1.F}}}, kAddInParts);
  }
  for (auto& add : adds) ASSERT_OK(add.Get());
  const auto scores = Values<float>(users_->Find(keys).value().columns.at(0).values);
  EXPECT_EQ(scores.front(), 21);
  EXPECT_EQ(std::ranges::count(scores, 1), keys.size() - 1);
  EXPECT_EQ(relay.losses(), 2);
}

class SplitTest : public EachTransportTest {
 protected:
  void SetUp() override { Start({.transport = GetParam()}, kSmallMessages); }
};
HASHERY_ON_EACH_TRANSPORT(SplitTest);

TEST_P(SplitTest, CallsOverTheSizeLimitGiveWhatWholeCallsWould) {
  const EveryCall::Way way{.allow_split = true, .voxelizes = false};
  ServerProcess roomy;
  ASSERT_OK(roomy.Start());
  ASSERT_OK_AND_ASSIGN(const Client whole, Client::Connect(roomy.address(), kPlainGrpc));
  EveryCall(*client_, "split", 140'001, way).ExpectSameAs(EveryCall(whole, "whole", 140'001, way));
}

TEST_P(SplitTest, CallsAroundTheSizeLimitAreSentWholeOrInParts) {
  for (const int64_t count : {131'000, 131'039, 131'070, 131'072, 131'073}) {
    ASSERT_OK(users_->Erase(Counting(count), {.allow_split = true}));
    ASSERT_OK(users_->Find(Counting(count), {.columns = {}}));
  }
}

TEST_P(SplitTest, WhatCannotBeSplitIsRefusedAndChangesNothing) {
  const Keys keys = Counting(200'000);
  EXPECT_THAT(users_->Insert(keys), FailsWith(StatusCode::kResourceExhausted, "allow_split"));
  EXPECT_THAT(users_->Insert(keys, {{"score", Counting<float>(5)}}, kAddInParts),
              FailsWith(StatusCode::kInvalidArgument, "same length"));
  EXPECT_THAT(users_->Insert(keys, {}, {.return_columns = {"score"}, .allow_split = true}),
              FailsWith(StatusCode::kInvalidArgument, "call Find afterwards"));
  EXPECT_THAT(client_->Voxelize(ScatteredPoints(70'000), {.voxel_size = {1}}),
              FailsWith(StatusCode::kResourceExhausted, "--max-message-size"));
  EXPECT_EQ(users_->Size().value(), 0);
}

TEST_P(SplitTest, WriteThatFailsMidwaySaysHowFarItGotAndGoesNoFurther) {
  ASSERT_OK_AND_ASSIGN(const TableHandle ids, client_->CreateTable("ids", {.max_rows = 250'000}));
  // The last parts hold only one key that is new, which would still fit.
  Keys keys = Counting(300'000);
  keys.resize(700'000, -1);
  const absl::Status status = ids.Insert(keys, {}, {.allow_split = true}).status();
  const int64_t applied = ElementsApplied(status);
  EXPECT_GT(applied, 0);
  EXPECT_THAT(status, FailsWith(StatusCode::kResourceExhausted,
                                absl::StrCat("first ", applied, " of 700000 elements")));
  EXPECT_EQ(ids.Size().value(), applied);
}

TEST_P(SplitTest, WriteGoesOnThroughARestartAndAppliesEachPartOnce) {
  const Keys keys = Counting(1'000'000);
  auto done =
      users_->InsertAsync(keys, {{"score", std::vector<float>(keys.size(), 1)}}, kAddInParts);
  ASSERT_TRUE(ComesTrue([&] { return users_->Size().value() > 0; }));
  server_.Kill();
  ASSERT_OK(server_.Start(kSmallMessages));
  EXPECT_TRUE(Values<int64_t>(done.Get().value().rows) == keys);
  ASSERT_OK_AND_ASSIGN(const FindReply got, users_->Find(keys));
  EXPECT_EQ(std::ranges::count(got.columns.at(0).values.values<float>(), 1), keys.size());
}

TEST_P(SplitTest, WriteToAServerThatHangsTimesOut) {
  options_.timeout = milliseconds(500);
  ASSERT_OK_AND_ASSIGN(const auto users,
                       Client::Connect(address_, options_).value().OpenTable("users"));
  server_.Freeze();
  EXPECT_THAT(users.Erase(Keys(400'000), {.allow_split = true}),
              FailsWith(StatusCode::kDeadlineExceeded, "first 0 of 400000"));
}

TEST_P(SplitTest, PipelineKeepsItsOrderAroundFailuresAndSplitCalls) {
  const Pipeline pipeline = client_->NewPipeline();
  ASSERT_OK_AND_ASSIGN(const TableHandle foreign,
                       Client::Connect(address_).value().OpenTable("users"));
  const Keys many = Counting(200'000);
  const Keys lent = Counting(20'000);
  std::list<FutureOf<InsertReply>> writes;
  std::vector<FutureOf<FindReply>> reads;
  std::vector<FutureOf<FindReply>> refused;
  for (int round = 1; round <= 300; ++round) {
    const Keys& keys = round == 150 ? many : lent;
    const auto some = std::span(keys).first(round % 50 == 0 ? keys.size() : 1);
    writes.push_back(pipeline.Insert(*users_, some, {{"score", std::vector<float>(some.size(), 1)}},
                                     kAddInParts));
    if (round == 100) refused.push_back(pipeline.Find(*users_, std::vector{1.5}));
    if (round == 200) refused.push_back(pipeline.Find(foreign, Keys{0}));
    reads.push_back(pipeline.Find(*users_, Keys{0}));
  }
  reads.back().Wait();
  EXPECT_TRUE(writes.back().WaitFor({}));
  for (auto& write : writes) ASSERT_OK(write.Get());
  for (size_t i = 0; i < reads.size(); ++i) {
    ASSERT_OK_AND_ASSIGN(const FindReply got, reads[i].Get());
    EXPECT_THAT(Values<float>(got.columns.at(0).values), ElementsAre(i + 1));
  }
  EXPECT_THAT(refused[0].Get(), FailsWith(StatusCode::kInvalidArgument, "float64"));
  EXPECT_THAT(refused[1].Get(), FailsWith(StatusCode::kInvalidArgument, "another Client"));
}

class CallFormsTest : public EachTransportTest {
 protected:
  void SetUp() override { Start({.transport = GetParam()}); }
};
HASHERY_ON_EACH_TRANSPORT(CallFormsTest);

TEST_P(CallFormsTest, RangesAreTensorsAndAnUnsoundViewIsRefusedByName) {
  ASSERT_OK_AND_ASSIGN(const auto cells,
                       client_->CreateTable("cells", {.key = {DType::kInt32, {2}}}));
  const std::vector<std::array<int32_t, 2>> pairs = {{1, 2}, {3, 4}};
  ASSERT_OK(cells.Insert(pairs));
  EXPECT_THAT(Values<int64_t>(cells.Find(std::span(pairs).last(1)).value().rows), ElementsAre(1));
  const std::vector<float> scores(20'000);
  EXPECT_THAT(users_->Insert(Counting(20'001), {{"score", TensorView::Of(scores, {20'001})}}),
              FailsWith(StatusCode::kInvalidArgument, "column \"score\": got 80000 bytes"));
  TensorView misplaced = TensorView::Of(scores);
  misplaced.memory = Memory::kGpu;
  EXPECT_THAT(users_->Find(misplaced).status().ToString(), HasSubstr("keys: "));
}

TEST_P(CallFormsTest, FuturesKeepTemporariesAndOutliveTheirClient) {
  server_.Freeze();
  std::vector<FutureOf<InsertReply>> inserts;
  inserts.reserve(8);
  for (int64_t i = 0; i < 8; ++i) inserts.push_back(users_->InsertAsync(Counting(9000, 9000 * i)));
  auto many = client_->FindManyAsync({{"users", Keys{-1}}});
  EXPECT_FALSE(inserts.front().WaitFor(milliseconds(20)));
  client_.reset();
  users_.reset();
  server_.Thaw();
  Keys rows;
  for (auto& insert : inserts) {
    ASSERT_OK_AND_ASSIGN(const InsertReply done, insert.Get());
    std::ranges::copy(done.rows.values<int64_t>(), std::back_inserter(rows));
  }
  std::ranges::sort(rows);
  EXPECT_TRUE(rows == Counting(72'000));
  EXPECT_FALSE(many.Get().value().at(0).found(0));
  EXPECT_THAT(many.Get(), FailsWith(StatusCode::kFailedPrecondition, "no result"));
}

TEST_P(CallFormsTest, EveryCallHasAFutureAndAPlaceInAPipeline) {
  ASSERT_OK_AND_ASSIGN(const GridHandle map, client_->CreateGrid("map", {.voxel_size = {1}}));
  const std::vector<std::array<float, 3>> points = {{0.5, 0, 0}, {5.5, 0, 0}};
  const std::vector<std::array<int32_t, 3>> cell = {{5, 0, 0}};
  const Keys row = {4};
  const RowBatchView batch{TensorView::Of(row), TensorView::Of(row)};
  const VoxelFilter everything{.min_count = 1};

  const Pipeline pipeline = client_->NewPipeline();
  auto imported = pipeline.ImportRows(*users_, batch);
  auto read = pipeline.ReadRows(*users_, row);
  auto erased = pipeline.Erase(*users_, row);
  auto added = pipeline.Insert(map, points);
  auto found = pipeline.Find(map, points);
  auto cells = pipeline.FindCells(map, cell);
  auto near = pipeline.Nearest(map, points, 1);
  auto cut = pipeline.EraseCells(map, cell);
  auto rest = pipeline.Erase(map, everything);
  auto voxels = pipeline.Voxelize(points, {.voxel_size = {1}});
  const auto check = [&] {
    ASSERT_OK(imported.Get());
    EXPECT_THAT(Values<int64_t>(read.Get().value().keys), ElementsAre(4));
    EXPECT_THAT(Values<bool>(erased.Get().value().erased), ElementsAre(true));
    EXPECT_EQ(added.Get().value().new_voxels, 2);
    EXPECT_THAT(Values<int64_t>(found.Get().value().rows), ElementsAre(0, 1));
    EXPECT_THAT(Values<int64_t>(cells.Get().value().rows), ElementsAre(1));
    EXPECT_EQ(near.Get().value().distances.length(), 2);
    EXPECT_EQ(cut.Get().value().count, 1);
    EXPECT_EQ(rest.Get().value().count, 1);
    EXPECT_EQ(voxels.Get().value().voxel_coords.length(), 2);
  };
  check();

  ASSERT_OK(client_->Clear("users"));
  ASSERT_OK(client_->Clear("map"));
  (imported = users_->ImportRowsAsync(batch)).Wait();
  (read = users_->ReadRowsAsync(row)).Wait();
  (erased = users_->EraseAsync(row)).Wait();
  (added = map.InsertAsync(points)).Wait();
  (found = map.FindAsync(points)).Wait();
  (cells = map.FindCellsAsync(cell)).Wait();
  (near = map.NearestAsync(points, 1)).Wait();
  (cut = map.EraseCellsAsync(cell)).Wait();
  rest = map.EraseAsync(everything);
  voxels = client_->VoxelizeAsync(points, {.voxel_size = {1}});
  check();
}

TEST_P(CallFormsTest, RepliesAndAllocatedTensorsOutliveLaterCallsTheServerAndTheClient) {
  const Keys keys = Counting(50'000);
  ASSERT_OK_AND_ASSIGN(const StagingTensor staged, client_->Allocate({DType::kInt64, {50'000}}));
  std::ranges::copy(keys, staged.values<int64_t>().begin());
  ASSERT_OK_AND_ASSIGN(const InsertReply done, users_->Insert(staged));
  ASSERT_OK(users_->Insert(Counting(50'000, 50'000)));
  server_.Kill();
  ASSERT_OK(server_.Start());
  EXPECT_TRUE(Values<int64_t>(users_->Find(staged).value().rows) == keys);
  EXPECT_TRUE(Values<int64_t>(users_->ReadRows(done.rows).value().keys) == keys);
  EXPECT_EQ(client_->transport(), GetParam());
  client_.reset();
  users_.reset();
  server_.Kill();
  EXPECT_TRUE(Values<int64_t>(done.rows) == keys);
  EXPECT_TRUE(Values<int64_t>(staged) == keys);
}

TEST_P(CallFormsTest, LargeWriteThatTimesOutLetsGoOfItsTensorsAndTheNextCallWorks) {
  options_.timeout = milliseconds(1000);
  ASSERT_OK_AND_ASSIGN(const auto users,
                       Client::Connect(address_, options_).value().OpenTable("users"));
  Keys keys(1'000'000, 7);
  ASSERT_OK(users_->Insert(Keys{7}));
  ASSERT_TRUE(ComesTrue([&] { return users.Insert(keys).ok(); }));
  server_.Freeze();
  EXPECT_THAT(users.Insert(keys), FailsWith(StatusCode::kDeadlineExceeded, "unknown"));
  std::ranges::fill(keys, 8);
  server_.Thaw();
  EXPECT_TRUE(ComesTrue([&] { return users.Insert(Keys(50'000, 7)).ok(); }));
  EXPECT_EQ(users_->Size().value(), 1);
}

}  // namespace
}  // namespace hashery

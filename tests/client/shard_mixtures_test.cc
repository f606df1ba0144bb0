// A call on a sharded table reaches one table, whatever renames, restores and lists there are.

#include <future>

#include "tests/client/publisher.h"
#include "tests/client/shards_fixture.h"

namespace hashery {
namespace {

class ShardMixturesTest : public ThreeShardsTest {
 protected:
  void SetUp() override { Start(); }

  static int32_t NumberIn(const FindReply& found) {
    EXPECT_TRUE(Publisher::IsOneModel(found));
    return found.column("v")->values<int32_t>()[0];
  }

  const Keys keys_ = Counting(Publisher::kKeys);
};

TEST_F(ShardMixturesTest, EveryReadComesFromOneModelUnderConstantPublishing) {
  const Publisher publisher(*client_, "model");
  ASSERT_OK_AND_ASSIGN(const Client reader, Connect({0, 1, 2}));
  ASSERT_OK_AND_ASSIGN(const TableHandle model, reader.OpenTable("model"));
  const Pipeline pipeline = reader.NewPipeline();
  while (publisher.published() < 25) {
    const int before = publisher.published();
    ASSERT_OK_AND_ASSIGN(const FindReply found, model.Find(keys_));
    EXPECT_GE(NumberIn(found), before);
    ASSERT_OK_AND_ASSIGN(const FindReply queued, pipeline.Find(model, keys_).Get());
    EXPECT_GE(NumberIn(queued), NumberIn(found));
    ASSERT_OK_AND_ASSIGN(const auto many, reader.FindMany({{"model", keys_}, {"users", keys_}}));
    EXPECT_GE(NumberIn(many[0]), before);
    ASSERT_OK_AND_ASSIGN(const int64_t size, model.Size());
    EXPECT_EQ(size, Publisher::kKeys);
  }
}

TEST_F(ShardMixturesTest, ScanStaysWithATableThatIsReplaced) {
  const TableHandle model = Publisher::MakeModel(*client_, "model", 1);
  ASSERT_OK_AND_ASSIGN(ScanReader scan, model.Scan());
  ASSERT_OK(Publisher::MakeModel(*client_, "next", 2).Rename("model", {.replace = true}));
  EXPECT_EQ(NumberIn(model.Find(keys_).value()), 2);
  std::vector<int32_t> numbers;
  for (;;) {
    ASSERT_OK_AND_ASSIGN(const auto page, scan.Next());
    if (!page) break;
    std::ranges::copy(page->column("v")->values<int32_t>(), std::back_inserter(numbers));
  }
  EXPECT_EQ(numbers, std::vector<int32_t>(Publisher::kKeys, 1));
}

TEST_F(ShardMixturesTest, PipelineFollowsARenameInOrder) {
  const TableHandle model = Publisher::MakeModel(*client_, "model", 1);
  ASSERT_OK(Publisher::MakeModel(*client_, "next", 2).Rename("model", {.replace = true}));
  const Pipeline pipeline = client_->NewPipeline();
  const std::vector<std::array<int32_t, 1>> ones(keys_.size(), {1});
  std::vector<FutureOf<InsertReply>> adds;
  std::vector<FutureOf<FindReply>> finds;
  while (finds.size() < 40) {
    adds.push_back(pipeline.Insert(model, keys_, {{"v", ones}}, {.on_conflict = OnConflict::kAdd}));
    finds.push_back(pipeline.Find(model, keys_));
    // This call learns of the rename while the pipeline's earlier ones are still to follow it.
    if (finds.size() == 20) {
      ASSERT_OK(model.Find(keys_));
    }
  }
  for (int i = 0; i < std::ssize(finds); ++i) {
    ASSERT_OK(adds[i].Get());
    EXPECT_EQ(NumberIn(finds[i].Get().value()), 3 + i);
  }
}

TEST_F(ShardMixturesTest, OfRacingRenamesOneWinsOnEveryShard) {
  const TableHandle model = Publisher::MakeModel(*client_, "model", 1);
  for (int round = 0; round < 15; ++round) {
    std::vector<TableHandle> rivals;
    for (const int number : {2, 3, 4}) {
      rivals.push_back(Publisher::MakeModel(*client_, absl::StrCat("rival", number), number));
    }
    std::vector<std::future<absl::Status>> renames;
    renames.reserve(rivals.size());
    for (const TableHandle& rival : rivals) {
      renames.push_back(
          std::async(std::launch::async, [&] { return rival.Rename("model", {.replace = true}); }));
    }
    for (auto& rename : renames) ASSERT_OK(rename.get());
    ASSERT_EQ(client_->Describe("model").value().problem, "");
    EXPECT_GT(NumberIn(model.Find(keys_).value()), 1);
    ASSERT_EQ(client_->List().value().size(), 2U);
  }
}

TEST_F(ShardMixturesTest, ShardRestoredFromBeforeThePublishIsNamed) {
  const TableHandle model =
      Publisher::MakeModel(*client_, "model", 1).WithTimeout(milliseconds(1000));
  const std::string backup = servers_[0].PathOf("backup");
  ASSERT_OK(Alone(0).Backup("model", backup));
  ASSERT_OK(Publisher::MakeModel(*client_, "next", 2).Rename("model", {.replace = true}));
  EXPECT_EQ(NumberIn(model.WithTimeout(std::nullopt).Find(keys_).value()), 2);
  ASSERT_OK(Alone(0).Restore("model", backup, {.replace = true}));

  EXPECT_THAT(model.Find(keys_), FailsWith(StatusCode::kFailedPrecondition,
                                           Naming(0) + "\"model\" there belongs to another table"));
  const absl::Status partial = model.Erase(keys_).status();
  EXPECT_THAT(partial, FailsWith(StatusCode::kAborted, Naming(0)));
  EXPECT_THAT(ShardsApplied(partial), ElementsAre(1, 2));
  EXPECT_GT(Alone(0).Describe("model").value().size, 0);
}

TEST_F(ShardMixturesTest, ShardsLossIsReportedOnceAndStopsAPublish) {
  const TableHandle next = Publisher::MakeModel(*client_, "next", 1);
  ASSERT_OK_AND_ASSIGN(const TableHandle reader, client_->OpenTable("next"));
  for (const int shard : {1, 2}) {
    servers_[shard].Kill();
    ASSERT_OK(servers_[shard].Start());
  }
  EXPECT_TRUE(ComesTrue([&] { return client_->Info().ok(); }));
  EXPECT_THAT(next.Rename("users", {.replace = true}), FailsWith(StatusCode::kDataLoss, Naming(1)));
  EXPECT_EQ(client_->OpenTable("users").value().spec().columns, spec_.columns);
  EXPECT_THAT(reader.Find(KeysOf(2, 1)), FailsWith(StatusCode::kDataLoss, Naming(2)));
  ASSERT_OK(reader.Find(keys_));
}

TEST_F(ShardMixturesTest, StrangerBecomesAShardOnlyByARestore) {
  ServerProcess stranger;
  ASSERT_OK(stranger.Start());
  ASSERT_OK_AND_ASSIGN(const Client wrong, Client::Connect(absl::StrCat(servers_[0].address(), ",",
                                                                        servers_[1].address(), ",",
                                                                        stranger.address())));
  const auto refused = FailsWith(StatusCode::kFailedPrecondition, "Unless the list is wrong");
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(wrong.CreateTable("users", spec_, {.exist_ok = true}), refused);
    EXPECT_THAT(wrong.Delete("users"), refused);
    EXPECT_TRUE(wrong.shards()[2].List().value().empty());
    ASSERT_OK(users_->Insert(keys_));
    ASSERT_OK(client_->Clear("users"));
  }

  ASSERT_OK(users_->Insert(keys_));
  ASSERT_OK(Alone(2).Backup("users", stranger.PathOf("backup")));
  ASSERT_OK(wrong.shards()[2].Restore("users", stranger.PathOf("backup")));
  EXPECT_EQ(wrong.CreateTable("users", spec_, {.exist_ok = true}).value().Size().value(), 30);
}

TEST_F(ShardMixturesTest, ClearedTableThatLostAShardIsNotFinishedButCanBeDeleted) {
  ASSERT_OK(users_->Insert(keys_));
  ASSERT_OK(client_->Clear("users"));
  ASSERT_OK(Alone(1).Delete("users"));
  EXPECT_THAT(client_->CreateTable("users", spec_, {.exist_ok = true}),
              FailsWith(StatusCode::kFailedPrecondition, "shard is lost"));
  ASSERT_OK(client_->Delete("users"));
  EXPECT_TRUE(client_->List().value().empty());
}

TEST_F(ShardMixturesTest, ExistOkComparesTheWholeTablesLimit) {
  ASSERT_OK(client_->CreateTable("t", {.max_rows = 10}));
  ASSERT_OK(client_->CreateTable("t", {.max_rows = 10}, {.exist_ok = true}));
  ASSERT_OK(client_->CreateTable("t", {}, {.exist_ok = true}));
  EXPECT_THAT(client_->CreateTable("t", {.max_rows = 11}, {.exist_ok = true}),
              FailsWith(StatusCode::kAlreadyExists, "max_rows"));
}

}  // namespace
}  // namespace hashery

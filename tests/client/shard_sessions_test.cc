// Creating, opening and changing a sharded table as a whole.

#include <algorithm>
#include <future>
#include <numeric>

#include "engine/core/internal/limits.h"
#include "tests/client/shards_fixture.h"

namespace hashery {
namespace {

class ShardSessionsTest : public ThreeShardsTest {
 protected:
  void SetUp() override { Start(); }

  static auto Refused(const std::string& text) {
    return FailsWith(StatusCode::kFailedPrecondition, text);
  }
};

TEST_F(ShardSessionsTest, UnsoundListIsRefusedAndOneWithNoServerUpIsUnavailable) {
  const std::string first = servers_[0].address();
  EXPECT_THAT(Client::Connect(first + ","), FailsWith(StatusCode::kInvalidArgument, "got \"\""));
  EXPECT_THAT(Connect({0, 1, 0}), FailsWith(StatusCode::kInvalidArgument, "twice"));
  EXPECT_EQ(Client::Connect(first + ", " + servers_[1].address()).value().address(),
            first + "," + servers_[1].address());
  for (ServerProcess& server : servers_) server.Kill();
  EXPECT_THAT(Connect({0, 1, 2}), FailsWith(StatusCode::kUnavailable, Naming(0)));
}

TEST_F(ShardSessionsTest, LimitsAreSharedEvenlyAndReportsAreSums) {
  ASSERT_OK_AND_ASSIGN(const auto table,
                       client_->CreateTable("t", {.capacity = 100, .max_rows = 2 * kMaxRows + 1}));
  EXPECT_EQ(table.spec().capacity, 100);
  EXPECT_EQ(table.spec().max_rows, 2 * kMaxRows + 1);
  EXPECT_EQ(Alone(0).Describe("t").value().table.capacity, 34);
  EXPECT_EQ(Alone(2).Describe("t").value().table.capacity, 33);
  EXPECT_THAT(client_->CreateTable("u", {.max_rows = 2}),
              FailsWith(StatusCode::kInvalidArgument, "at least 3"));

  const Keys keys = Counting(1000);
  ASSERT_OK(table.Insert(keys));
  ASSERT_OK_AND_ASSIGN(const TableStats stats, table.Stats());
  EXPECT_EQ(stats.size, 1000);
  EXPECT_EQ(stats.end_row, std::ranges::max(FirstRowsOf(keys)) + 1);
  EXPECT_EQ(std::reduce(stats.probe_lengths.begin(), stats.probe_lengths.end()), 1000);
  EXPECT_GE(table.Reserve(90'000).value().capacity, 90'000);
  EXPECT_LT(Alone(1).Describe("t").value().capacity, 90'000);
  ASSERT_OK(table.SetIndex(IndexKind::kSlab));
  EXPECT_EQ(Alone(2).Describe("t").value().table.index, IndexKind::kSlab);
  EXPECT_EQ(client_->Snapshot("t").value().size, 1000);
  ASSERT_OK_AND_ASSIGN(const auto sessions, client_->List());
  ASSERT_EQ(sessions.size(), 2U);
  EXPECT_EQ(sessions[0].size, 1000);
  EXPECT_EQ(sessions[0].end_row, stats.end_row);
  EXPECT_EQ(client_->Info().value().counters.elements, 1000);
}

TEST_F(ShardSessionsTest, WrongListIsRefusedBeforeAnythingChanges) {
  ASSERT_OK(users_->Insert(Counting(50)));
  ASSERT_OK_AND_ASSIGN(const Client reordered, Connect({0, 2, 1}));
  const auto misplaced =
      Refused(servers_[2].address() + "): \"users\" there is shard 2 of 3, expected shard 1 of 3");
  EXPECT_THAT(reordered.OpenTable("users"), misplaced);
  EXPECT_THAT(reordered.CreateTable("users", spec_, {.exist_ok = true}), misplaced);
  EXPECT_THAT(reordered.FindMany({{"users", Keys{1}}}), misplaced);
  EXPECT_THAT(reordered.Clear("users"), misplaced);
  EXPECT_THAT(reordered.Delete("users"), misplaced);
  EXPECT_THAT(reordered.Rename("users", "other"), misplaced);
  EXPECT_THAT(reordered.Snapshot("users"), misplaced);
  EXPECT_THAT(reordered.List().value().at(0).problem, HasSubstr("expected shard 1 of 3"));
  EXPECT_THAT(Connect({0, 1}).value().OpenTable("users"), Refused("expected shard 0 of 2"));
  EXPECT_THAT(Alone(1).OpenTable("users"), Refused("is shard 1 of 3; connect to all 3"));
  EXPECT_EQ(users_->Size().value(), 50);

  ASSERT_OK(Alone(1).CreateTable("whole", spec_));
  EXPECT_THAT(client_->Delete("whole"), Refused("is a whole table"));
  EXPECT_THAT(client_->Rename("users", "whole", {.replace = true}), Refused("is a whole table"));
  EXPECT_THAT(client_->OpenTable("none"), FailsWith(StatusCode::kNotFound, "\"none\""));
}

TEST_F(ShardSessionsTest, ExistOkFinishesANewTableButNeverHidesALostShard) {
  EXPECT_THAT(client_->CreateTable("users", spec_), FailsWith(StatusCode::kAlreadyExists, "users"));
  EXPECT_THAT(client_->CreateTable("users", {}, {.exist_ok = true}),
              FailsWith(StatusCode::kAlreadyExists, "score"));
  ASSERT_OK(Alone(0).Delete("users"));
  EXPECT_THAT(client_->OpenTable("users"), Refused("exist_ok to finish it"));
  TableSpec reversed = spec_;
  std::ranges::reverse(reversed.columns);
  ASSERT_OK(client_->CreateTable("users", reversed, {.exist_ok = true}));
  ASSERT_OK(users_->Insert(Counting(50), {}, {.return_columns = ColumnSelection::All()}));

  const std::string backup = servers_[1].PathOf("backup");
  EXPECT_THAT(client_->Backup("users", backup), Refused("connect to each alone"));
  ASSERT_OK(Alone(1).Backup("users", backup));
  ASSERT_OK(Alone(1).Delete("users"));
  EXPECT_THAT(client_->CreateTable("users", spec_, {.exist_ok = true}), Refused("shard is lost"));
  EXPECT_THAT(users_->Size(), Refused(Naming(1)));
  EXPECT_THAT(client_->Restore("users", backup), Refused("connect to each alone"));
  ASSERT_OK(Alone(1).Restore("users", backup));
  EXPECT_EQ(users_->Size().value(), 50);
}

TEST_F(ShardSessionsTest, RacingCreatorsAllGetOneTable) {
  std::vector<std::future<absl::Status>> creators;
  for (int64_t i = 0; i < 8; ++i) {
    creators.push_back(std::async(std::launch::async, [&, i] {
      const auto table = client_->CreateTable("raced", spec_, {.exist_ok = true});
      return table.ok() ? table->Insert(Counting(10, 10 * i)).status() : table.status();
    }));
  }
  for (auto& creator : creators) EXPECT_EQ(creator.get(), absl::OkStatus());
  EXPECT_EQ(client_->Describe("raced").value().size, 80);
}

TEST_F(ShardSessionsTest, CreationThatOneShardRefusesLeavesNothing) {
  servers_[2].Kill();
  ASSERT_OK(servers_[2].Start({{"--memory-limit", "16MiB"}}));
  ASSERT_OK_AND_ASSIGN(const Client client, Connect({0, 1, 2}));
  EXPECT_THAT(client.CreateTable("large", {.capacity = 3'000'000}),
              FailsWith(StatusCode::kResourceExhausted, Naming(2)));
  EXPECT_EQ(client.List().value().size(), 1U);
}

TEST_F(ShardSessionsTest, RenameFinishesWhatWasLeftPartWay) {
  ASSERT_OK_AND_ASSIGN(const auto next, client_->CreateTable("next", spec_));
  ASSERT_OK(next.Insert(Counting(50)));
  EXPECT_THAT(client_->Rename("next", "users"), FailsWith(StatusCode::kAlreadyExists, "users"));
  ASSERT_OK(Alone(1).Rename("next", "users", {.replace = true}));
  EXPECT_THAT(client_->OpenTable("users"), Refused("belongs to another table"));
  ASSERT_OK(client_->Rename("next", "users", {.replace = true}));
  EXPECT_EQ(users_->Size().value(), 50);
}

TEST_F(ShardSessionsTest, ListWithAStrangerInItNeitherDeletesNorRenamesALiveTable) {
  ASSERT_OK(users_->Insert(Counting(50)));
  ServerProcess stranger;
  ASSERT_OK(stranger.Start());
  ASSERT_OK_AND_ASSIGN(const Client wrong,
                       Client::Connect(absl::StrCat(servers_[0].address(), ",", stranger.address(),
                                                    ",", servers_[2].address())));
  EXPECT_THAT(wrong.Delete("users"), Refused("Unless the list is wrong"));
  EXPECT_THAT(wrong.Rename("users", "other"), Refused("Unless the list is wrong"));
  EXPECT_THAT(wrong.Describe("users").value().problem, HasSubstr(stranger.address()));
  EXPECT_EQ(users_->Size().value(), 50);
  ASSERT_OK(client_->Delete("users"));
  EXPECT_TRUE(client_->List().value().empty());
}

TEST_F(ShardSessionsTest, ShardThatAnotherCallerFinishesHasTheOptionsOfTheRest) {
  ASSERT_OK(client_->CreateTable(
      "t", {.max_rows = 30, .when_full = WhenFull::kEvict, .ttl_seconds = 60}));
  ASSERT_OK(Alone(2).Delete("t"));
  ASSERT_OK(client_->CreateTable("t", {}, {.exist_ok = true}));
  ASSERT_OK_AND_ASSIGN(const SessionInfo finished, Alone(2).Describe("t"));
  EXPECT_EQ(finished.table.max_rows, 10);
  EXPECT_EQ(finished.table.when_full, WhenFull::kEvict);
  EXPECT_EQ(finished.table.ttl_seconds, 60);
}

TEST_F(ShardSessionsTest, VoxelizeGoesToTheServersInTurnAndGridsNeedOne) {
  for (int i = 0; i < kShards; ++i) {
    ASSERT_OK(client_->Voxelize(ScatteredPoints(10), {.voxel_size = {1}}));
  }
  for (const Client& shard : client_->shards())
    EXPECT_EQ(shard.Info().value().counters.requests, 1);
  EXPECT_THAT(client_->CreateGrid("map", {.voxel_size = {1}}), Refused("connect to one"));
  ASSERT_OK(Alone(2).CreateGrid("map", {.voxel_size = {1}}));
  EXPECT_THAT(client_->OpenGrid("map"), Refused("connect to one"));
}

}  // namespace
}  // namespace hashery

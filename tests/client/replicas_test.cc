// A client with replicas goes on through the loss of the primary.

#include <future>

#include "tests/client/client_fixture.h"

namespace hashery {
namespace {

// "users" is replicated, and has the key 7 with a score of 1.
class ReplicasTest : public EachTransportTest {
 protected:
  void SetUp() override {
    ASSERT_OK(server_.Start());
    ASSERT_NO_FATAL_FAILURE(Follow(standby_));
    ASSERT_TRUE(ComesTrue([&] { return RoleOf(standby_).is_standby; }));
    options_ = {.timeout = std::chrono::minutes(1),
                .transport = GetParam(),
                .replicas = standby_.address()};
    ASSERT_OK_AND_ASSIGN(client_, Client::Connect(address_, options_));
    TableSpec spec = spec_;
    spec.durability = Durability::kReplicated;
    ASSERT_OK_AND_ASSIGN(users_, client_->CreateTable("users", spec));
    ASSERT_OK(AddOne(*users_));
  }

  void Follow(ServerProcess& follower) const {
    ASSERT_OK(follower.Start({{"--follow", address_}}));
    ASSERT_TRUE(ComesTrue([&] { return RoleOf(follower).is_ready; }));
  }
  Client WithoutRetries() const {
    ConnectOptions options = options_;
    options.timeout.reset();
    options.retry_time = {};
    return Client::Connect(address_, options).value();
  }
  static Client Alone(const ServerProcess& server) {
    return Client::Connect(server.address()).value();
  }
  static ReplicationInfo RoleOf(const ServerProcess& server) {
    return Alone(server).Info().value().replication;
  }
  static absl::Status AddOne(const TableHandle& table) {
    return table.Insert(Keys{7}, {{"score", std::vector{1.F}}}, {.on_conflict = OnConflict::kAdd})
        .status();
  }
  static float ScoreIn(const TableHandle& table) {
    return Values<float>(table.Find(Keys{7}).value().columns.at(0).values).at(0);
  }

  ServerProcess standby_;
};

TEST_P(ReplicasTest, EveryReadLeavesAFrozenPrimary) {
  const Client client = WithoutRetries();
  ASSERT_OK_AND_ASSIGN(const TableHandle users, client.OpenTable("users"));
  server_.Freeze();
  // So large that gRPC is left with bytes that it cannot send.
  const Keys many = Counting(200'000);
  auto large = users.FindAsync(many);
  auto pipelined = client_->NewPipeline().Find(*users_, Keys{7});
  auto backup = std::async([&] { return client_->Backup("users", standby_.PathOf("backup")); });
  EXPECT_EQ(ScoreIn(users), 1);
  ASSERT_OK(large.Get());
  ASSERT_OK(pipelined.Get());
  ASSERT_OK(backup.get());
  EXPECT_TRUE(client.Info().value().replication.is_follower);
  EXPECT_THAT(AddOne(users), FailsWith(StatusCode::kUnavailable, "found no primary"));
  server_.Thaw();
  EXPECT_TRUE(ComesTrue([&] { return AddOne(users).ok(); }));
  EXPECT_FALSE(client.Info().value().replication.is_follower);
}

TEST_P(ReplicasTest, WritesThatWaitForAFrozenPrimaryGoToThePromotedOne) {
  ASSERT_OK_AND_ASSIGN(const TableHandle sums, client_->CreateTable("sums", spec_));
  ASSERT_TRUE(ComesTrue([&] { return Alone(standby_).Describe("sums").ok(); }));
  server_.Freeze();
  auto alone = std::async([&] { return AddOne(sums); });
  auto pipelined = client_->NewPipeline().Insert(sums, Keys{7}, {{"score", std::vector{1.F}}},
                                                 {.on_conflict = OnConflict::kAdd});
  EXPECT_EQ(ScoreIn(*users_), 1);
  ASSERT_OK(Alone(standby_).Promote());
  ASSERT_OK(alone.get());
  ASSERT_OK(pipelined.Get());
  EXPECT_EQ(ScoreIn(sums), 2);
  ASSERT_OK(client_->Snapshot("sums"));
  ASSERT_OK(client_->Backup("sums", standby_.PathOf("backup")));
  ASSERT_OK(client_->Delete("sums"));
  ASSERT_OK(client_->Restore("sums", standby_.PathOf("backup")));
}

TEST_P(ReplicasTest, WriteInDoubtAppliesOnceAcrossAPromotion) {
  standby_.Freeze();
  auto write = std::async([&] { return AddOne(*users_); });
  EXPECT_EQ(write.wait_for(milliseconds(200)), std::future_status::timeout);
  server_.Kill();
  standby_.Thaw();
  ASSERT_OK(Alone(standby_).Promote());
  ASSERT_OK(server_.Start({{"--follow", standby_.address()}}));
  ASSERT_OK(write.get());
  EXPECT_EQ(ScoreIn(*users_), 2);
}

TEST_P(ReplicasTest, ClientNeverGoesBackToAnOlderTerm) {
  const Client client = WithoutRetries();
  server_.Kill();
  ASSERT_OK(Alone(standby_).Promote());
  ASSERT_TRUE(
      ComesTrue([&] { return client.Info().value_or(ServerInfo()).replication.term == 2; }));
  standby_.Kill();
  ASSERT_OK(server_.Start());
  ASSERT_FALSE(RoleOf(server_).is_follower);
  const auto refused = FailsWith(StatusCode::kUnavailable, "this client has seen term 2");
  EXPECT_TRUE(ComesTrue([&] { return testing::Value(client.List(), refused); }));
  EXPECT_THAT(client.Clear("users"), refused);
}

TEST_P(ReplicasTest, ReplicaThatIsBehindWhatAnyHandleHasSeenIsPassedOver) {
  ServerProcess behind;
  ASSERT_NO_FATAL_FAILURE(Follow(behind));
  options_.replicas = absl::StrCat(behind.address(), ",", standby_.address());
  ASSERT_OK_AND_ASSIGN(const Client client, Client::Connect(address_, options_));
  ASSERT_OK_AND_ASSIGN(const TableHandle idle, client.OpenTable("users"));
  ASSERT_OK_AND_ASSIGN(const TableHandle writer, client.OpenTable("users"));
  behind.Kill();
  ASSERT_OK(AddOne(writer));
  server_.Kill();
  ASSERT_NO_FATAL_FAILURE(Follow(behind));
  ASSERT_EQ(ScoreIn(Alone(behind).OpenTable("users").value()), 1);
  standby_.Freeze();
  auto score = std::async([&] { return ScoreIn(idle); });
  auto pipelined = client.NewPipeline().Find(idle, Keys{7});
  // Meanwhile only the follower that is behind answers.
  EXPECT_EQ(score.wait_for(milliseconds(1000)), std::future_status::timeout);
  standby_.Thaw();
  EXPECT_EQ(score.get(), 2);
  EXPECT_THAT(Values<float>(pipelined.Get().value().columns.at(0).values), ElementsAre(2));
}

TEST_P(ReplicasTest, EachShardHasItsOwnFollowersAndAStrangerIsRefused) {
  ServerProcess other;
  ASSERT_OK(other.Start());
  EXPECT_THAT(Client::Connect(address_, {.replicas = other.address()}),
              FailsWith(StatusCode::kFailedPrecondition, "no primary or follower of"));
  options_.replicas = ";" + standby_.address();
  ASSERT_OK_AND_ASSIGN(const Client client,
                       Client::Connect(absl::StrCat(other.address(), ",", address_), options_));
  ASSERT_OK_AND_ASSIGN(const TableHandle sums, client.CreateTable("sums", spec_));
  ASSERT_TRUE(ComesTrue([&] { return Alone(standby_).Describe("sums").ok(); }));
  server_.Kill();
  EXPECT_EQ(sums.Size().value(), 0);
  ASSERT_OK(Alone(standby_).Promote());
  ASSERT_OK(sums.Insert(Counting(100)));
  EXPECT_EQ(sums.Size().value(), 100);
}

HASHERY_ON_EACH_TRANSPORT(ReplicasTest);

}  // namespace
}  // namespace hashery

#include <map>

#include "tests/client/shards_fixture.h"

namespace hashery {
namespace {

using Scores = std::map<int64_t, float>;

// Applies the delta since `version` to a copy, and moves the version on.
void CatchUp(const TableHandle& table, std::string& version, Scores& copy) {
  ASSERT_OK_AND_ASSIGN(RowChangeReader delta, table.Changes(version, {.page_rows = 20}));
  while (const std::optional<RowChanges> page = delta.Next().value()) {
    for (const int64_t key : page->erased.values<int64_t>()) copy.erase(key);
    for (int64_t i = 0; i < page->keys.length(); ++i) {
      copy[page->keys.values<int64_t>()[i]] = page->column("score")->values<float>()[i];
    }
    EXPECT_EQ(Values<int64_t>(table.Find(page->keys)->rows), Values<int64_t>(page->rows));
  }
  version = delta.version();
}

Scores ScoresIn(const TableHandle& table) {
  Scores scores;
  ScanReader scan = table.Scan().value();
  while (const std::optional<RowsReply> page = scan.Next().value()) {
    for (int64_t i = 0; i < page->keys.length(); ++i) {
      scores[page->keys.values<int64_t>()[i]] = page->column("score")->values<float>()[i];
    }
  }
  return scores;
}

class ChangesTest : public ThreeShardsTest, public ::testing::WithParamInterface<TransportKind> {
 protected:
  void SetUp() override { Start({.transport = GetParam()}); }

  TableHandle CreateTracked(const Client& client, const char* name) const {
    TableSpec spec = spec_;
    spec.track_changes = true;
    return client.CreateTable(name, spec).value();
  }

  // Writes 100 keys, and erases 10.
  static void Churn(const TableHandle& table, int64_t round) {
    ASSERT_OK(table.Insert(Counting(100, 30 * round), {{"score", Counting<float>(100, round)}},
                           {.on_conflict = OnConflict::kReplace}));
    ASSERT_OK(table.Erase(Counting(10, 30 * round - 10)));
  }
};

TEST_P(ChangesTest, DeltasKeepACopyEqualOnOneServerAndOnShards) {
  for (const TableHandle& table :
       {CreateTracked(Alone(0), "one"), CreateTracked(*client_, "all")}) {
    std::string version;
    Scores copy;
    for (int64_t round = 0; round < 3; ++round) {
      Churn(table, round);
      CatchUp(table, version, copy);
      EXPECT_EQ(copy, ScoresIn(table));
    }
    EXPECT_FALSE(table.Changes(version)->Next()->has_value());
    ASSERT_OK(Alone(0).Clear(table.name()));
    EXPECT_THAT(table.Changes(version), FailsWith(StatusCode::kOutOfRange, "start again"));
    EXPECT_THAT(table.Changes("\xff"), FailsWith(StatusCode::kInvalidArgument, "since: "));
  }
  EXPECT_THAT(users_->Changes(), FailsWith(StatusCode::kFailedPrecondition, "track_changes"));
}

TEST_P(ChangesTest, GridGivesItsWrittenAndErasedVoxels) {
  ASSERT_OK_AND_ASSIGN(const GridHandle grid,
                       Alone(0).CreateGrid("map", {.voxel_size = {1}, .track_changes = true}));
  using Points = std::vector<std::array<float, 3>>;
  ASSERT_OK(grid.Insert(Points{{0, 0, 0}, {1, 1, 1}, {2, 2, 2}}));
  const std::string version = grid.Changes()->version();
  ASSERT_OK(grid.Insert(Points{{1.5F, 1.5F, 1.5F}}));
  ASSERT_OK(grid.EraseCells(std::vector<std::array<int32_t, 3>>{{2, 2, 2}}));

  const VoxelChanges page = grid.Changes(version)->Next()->value();
  EXPECT_THAT(Values<int32_t>(page.coords), ElementsAre(1, 1, 1));
  EXPECT_THAT(Values<int64_t>(page.counts), ElementsAre(2));
  EXPECT_THAT(Values<int32_t>(page.erased), ElementsAre(2, 2, 2));
}

TEST_P(ChangesTest, PublishSendsTheTableOnceAndThenItsDeltas) {
  ASSERT_OK_AND_ASSIGN(const Client two, Connect({1, 2}));
  const TableHandle table = CreateTracked(*client_, "model");
  const std::vector<Client> targets = {Alone(0), two};
  for (int64_t round = 0; round < 4; ++round) {
    Churn(table, round);
    // One shard of the second copy then differs from its source.
    if (round == 3) {
      ASSERT_OK(Alone(2).Clear("copy"));
    }
    ASSERT_OK_AND_ASSIGN(const PublishReply sent,
                         client_->Publish("model", targets, {{"score"}, "copy"}));
    EXPECT_EQ(sent.replaced, (std::array{2, 0, 0, 1}.at(round)));
    if (sent.replaced == 0) {
      EXPECT_EQ(std::pair(sent.written, sent.erased), (std::pair<int64_t, int64_t>(100, 10)));
    }
    for (const Client& target : targets) {
      ASSERT_OK_AND_ASSIGN(const TableHandle copy, target.OpenTable("copy"));
      EXPECT_EQ(ScoresIn(copy), ScoresIn(table));
      EXPECT_EQ(copy.spec().columns.size(), 1);
      EXPECT_EQ(copy.description().source_version, sent.version);
    }
  }
  EXPECT_THAT(client_->Publish("model", {*client_}),
              FailsWith(StatusCode::kAlreadyExists, "is not a copy"));
}

HASHERY_ON_EACH_TRANSPORT(ChangesTest);

}  // namespace
}  // namespace hashery

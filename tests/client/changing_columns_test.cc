// Adding and dropping columns, as the handle that does it and the other handles see it.

#include <atomic>
#include <future>

#include "client/cpp/shard_errors.h"
#include "tests/client/shards_fixture.h"

namespace hashery {
namespace {

template <typename Columns>
std::vector<std::string> NamesOf(const Columns& columns) {
  std::vector<std::string> names(columns.size());
  std::ranges::transform(columns, names.begin(), [](const auto& column) { return column.name; });
  return names;
}

// The table starts with the column "score", and `other` is a handle that was opened before.
void ExpectHandlesFollowChanges(const TableHandle& table, const TableHandle& other) {
  const Keys keys = Counting(50);
  const TableHandle copy = table.WithTimeout(std::nullopt);
  ASSERT_OK(table.Insert(keys, {{"score", Counting<float>(50)}}));
  Tensor seven = Tensor::CopyOf(TensorView::Of(Keys{7}));
  seven.type.shape.clear();
  ASSERT_OK(table.AddColumn({"n", {DType::kInt64}, seven}));
  EXPECT_EQ(copy.spec().columns.back().name, "n");
  ASSERT_OK_AND_ASSIGN(const FindReply found, other.Find(keys));
  EXPECT_EQ(Values<float>(*found.column("score")), Counting<float>(50));
  EXPECT_THAT(Values<int64_t>(*found.column("n")), Each(7));
  ASSERT_OK(other.Insert(keys, {{"n", keys}}, {.on_conflict = OnConflict::kReplace}));
  EXPECT_EQ(Values<int64_t>(*table.Find(keys).value().column("n")), keys);
  EXPECT_THAT(table.AddColumn({"n", {DType::kInt64}}),
              FailsWith(StatusCode::kAlreadyExists, "\"n\""));
  EXPECT_THAT(table.AddColumn({"\xff", {DType::kInt8}}),
              FailsWith(StatusCode::kInvalidArgument, "column name"));

  ASSERT_OK(table.MoveColumn("n", Placement::kHost));
  EXPECT_EQ(copy.spec().columns.back().placement, Placement::kHost);
  EXPECT_EQ(Values<int64_t>(*other.Find(keys).value().column("n")), keys);

  ASSERT_OK(table.DropColumn("score"));
  EXPECT_FALSE(copy.spec().FindColumn("score").ok());
  EXPECT_THAT(table.DropColumn("score"), FailsWith(StatusCode::kInvalidArgument, "unknown column"));
  EXPECT_EQ(Values<int64_t>(*other.Find(keys).value().column("n")), keys);
  const InsertOptions all{.return_columns = ColumnSelection::All()};
  EXPECT_THAT(other.Insert(keys, {}, all), FailsWith(StatusCode::kInvalidArgument, "had changed"));
  ASSERT_OK(other.Insert(keys, {}, all));

  ASSERT_OK(table.DropColumn("n"));
  ASSERT_OK(table.AddColumn({"n", {DType::kFloat64}}));
  EXPECT_THAT(Values<double>(*other.Find(keys).value().column("n")), Each(0));
  ASSERT_OK(other.Insert(keys, {{"n", Counting<double>(50)}}));
}

class ChangingColumnsTest : public EachTransportTest {
 protected:
  void SetUp() override { Start({.transport = GetParam()}); }
};
HASHERY_ON_EACH_TRANSPORT(ChangingColumnsTest);

TEST_P(ChangingColumnsTest, HandlesFollowChanges) {
  ExpectHandlesFollowChanges(*users_, client_->OpenTable("users").value());
}

TEST_P(ChangingColumnsTest, ALargeFindIsRightWhileAColumnComesAndGoes) {
  const Keys keys = Counting(400'000);
  const TableHandle other = client_->OpenTable("users").value();
  ASSERT_OK(users_->Insert(Counting(100), {{"score", Counting<float>(100)}}));
  std::atomic<bool> is_done = false;
  auto changes = std::async(std::launch::async, [&]() -> absl::Status {
    while (!is_done) {
      HASHERY_RETURN_IF_ERROR(users_->AddColumn({"n", {DType::kInt8}}));
      HASHERY_RETURN_IF_ERROR(users_->DropColumn("n"));
    }
    return absl::OkStatus();
  });
  std::vector<absl::StatusOr<FindReply>> replies(4);
  for (auto& reply : replies) reply = other.Find(keys);
  is_done = true;
  ASSERT_OK(changes.get());
  for (const auto& reply : replies) {
    ASSERT_OK(reply);
    EXPECT_EQ(reply->column("score")->values<float>()[99], 99);
    for (const auto& [name, values] : reply->columns) EXPECT_EQ(values.length(), keys.size());
  }
}

class ShardedColumnsTest : public ThreeShardsTest {
 protected:
  void SetUp() override { Start(); }

  // Adds a column that shard 1 has no memory for.
  void AddToOnlySome() {
    ASSERT_OK(users_->Insert(keys_, {{"score", Counting<float>(300)}}));
    servers_[1].Kill();
    ASSERT_OK(servers_[1].Start({{"--session-memory-limit", "512KiB"}}));
    ASSERT_TRUE(ComesTrue([&] { return users_->Size().ok(); }));
    const absl::Status failure = users_->AddColumn(wide_);
    EXPECT_THAT(failure, FailsWith(StatusCode::kResourceExhausted, Naming(1)));
    EXPECT_THAT(std::string(failure.message()), HasSubstr("to undo it, drop the column"));
    EXPECT_THAT(ShardsApplied(failure), ElementsAre(0, 2));
  }

  const Keys keys_ = Counting(300);
  const ColumnSpec wide_{"wide", {DType::kUint8, {1 << 14}}};
};

TEST_F(ShardedColumnsTest, HandlesFollowChanges) {
  ExpectHandlesFollowChanges(*users_, client_->OpenTable("users").value());
}

TEST_F(ShardedColumnsTest, AShardThatIsDownStopsAChangeBeforeItBegins) {
  servers_[2].Kill();
  EXPECT_THAT(users_->AddColumn(wide_), FailsWith(StatusCode::kUnavailable, Naming(2)));
  EXPECT_THAT(users_->DropColumn("seen"), FailsWith(StatusCode::kUnavailable, Naming(2)));
  EXPECT_EQ(Alone(0).Describe("users").value().table.columns, spec_.columns);
}

TEST_F(ShardedColumnsTest, AColumnThatOnlySomeShardsHaveIsLeftOutAndCanBeDropped) {
  ASSERT_NO_FATAL_FAILURE(AddToOnlySome());
  EXPECT_THAT(client_->Describe("users").value().problem, HasSubstr("only some shards have"));
  ASSERT_OK_AND_ASSIGN(const auto table, client_->CreateTable("users", spec_, {.exist_ok = true}));
  EXPECT_EQ(table.spec().columns, spec_.columns);
  ASSERT_OK_AND_ASSIGN(const FindReply found, table.Find(keys_));
  EXPECT_THAT(NamesOf(found.columns), ElementsAre("score", "seen"));
  EXPECT_EQ(Values<float>(*found.column("score")), Counting<float>(300));
  EXPECT_THAT(table.Find(keys_, {{"wide"}}), FailsWith(StatusCode::kInvalidArgument, "unknown"));
  EXPECT_THAT(NamesOf(table.Scan().value().Next().value()->columns), ElementsAre("score", "seen"));
  EXPECT_THAT(table.AddColumn({"wide", {DType::kInt8}}),
              FailsWith(StatusCode::kAlreadyExists, "wide"));
  EXPECT_EQ(Alone(1).Describe("users").value().table.columns, spec_.columns);

  ASSERT_OK(table.DropColumn("wide"));
  EXPECT_EQ(client_->Describe("users").value().problem, "");
  EXPECT_EQ(Alone(0).Describe("users").value().table.columns, spec_.columns);
}

TEST_F(ShardedColumnsTest, ASecondCallFinishesItEvenAfterAnotherColumnWasAdded) {
  ASSERT_NO_FATAL_FAILURE(AddToOnlySome());
  ASSERT_OK(users_->AddColumn({"n", {DType::kInt64}}));
  servers_[1].Kill();
  ASSERT_OK(servers_[1].Start());
  ASSERT_TRUE(ComesTrue([&] { return users_->Size().ok(); }));
  ASSERT_OK(users_->AddColumn(wide_));
  EXPECT_EQ(client_->Describe("users").value().problem, "");
  ASSERT_OK(users_->Insert(keys_, {{"n", keys_}}, {.on_conflict = OnConflict::kReplace}));
  ASSERT_OK_AND_ASSIGN(const FindReply found, users_->Find(keys_));
  EXPECT_THAT(NamesOf(found.columns), ElementsAre("score", "seen", "wide", "n"));
  EXPECT_EQ(Values<int64_t>(*found.column("n")), keys_);
}

}  // namespace
}  // namespace hashery

// Pool and Update through the client. The engine's own tests cover the arithmetic.

#include <cmath>
#include <limits>

#include "engine/core/internal/float16.h"
#include "tests/client/lossy_relay.h"
#include "tests/client/shards_fixture.h"

namespace hashery {
namespace {

using Numbers = std::vector<float>;
using Pairs = std::vector<std::array<float, 2>>;
using ::testing::Field;

TableSpec PairsTable(DType dtype = DType::kFloat32, ColumnDefault start = {}) {
  return {.columns = {{"embedding", {dtype, {2}}, std::move(start)}}};
}

Tensor VectorsOf(const TableHandle& table, const Keys& keys, const char* column = "embedding") {
  return Tensor::CopyOf(
      table.Find(keys, {.columns = {column}}).value().columns.at(0).values.view());
}

int64_t StepsOf(const Client& client, const std::string& name) {
  return client.Describe(name).value().table.columns.at(0).steps;
}

// Numbers whose sums depend on the order of adding.
Numbers Uneven(int64_t count) {
  Numbers numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = std::sin(static_cast<float>(i)) / 3;
  return numbers;
}

class ClientEmbeddingsTest : public EachTransportTest {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(Start({.transport = GetParam()}, {{"--max-message-size", "1MiB"}}));
    ASSERT_OK_AND_ASSIGN(tags_, client_->CreateTable("tags", PairsTable()));
    ASSERT_OK(tags_->Insert(Keys{1, 2, 3}, {{"embedding", Pairs{{1, 2}, {10, 20}, {100, 200}}}}));
  }

  std::optional<TableHandle> tags_;
};
HASHERY_ON_EACH_TRANSPORT(ClientEmbeddingsTest);

TEST_P(ClientEmbeddingsTest, PoolAndUpdateTakeBagsWeightsAndPadding) {
  const Keys keys = {1, 2, 0, 3, 9};
  const Keys splits = {0, 3, 3, 5};
  const Bags weighted{.row_splits = splits, .weights = Numbers{2, 1, 1, -1, 5}};
  EXPECT_THAT(Values<float>(tags_->Pool(keys, weighted).value().values),
              ElementsAre(12, 24, 0, 0, -100, -200));
  EXPECT_EQ(tags_->Size().value(), 3);

  const Bags mean{.row_splits = std::vector<int32_t>{0, 3, 3, 5},
                  .mode = PoolMode::kMean,
                  .padding_key = Keys{0}};
  EXPECT_THAT(Values<float>(tags_->PoolAsync(keys, mean, {.insert = true}).Get().value().values),
              ElementsAre(5.5, 11, 0, 0, 50, 100));
  EXPECT_EQ(tags_->Size().value(), 4);
  EXPECT_EQ(tags_->Pool(keys, {}, {.result_dtype = DType::kBfloat16}).value().values.type,
            (TensorType{DType::kBfloat16, {5, 2}}));

  const Pairs gradients = {{2, 4}, {7, 7}, {6, 8}};
  EXPECT_EQ(tags_->UpdateAsync(keys, gradients, Sgd{.lr = 2}, mean, {.gradient_scale = 0.5})
                .Get()
                ->updated,
            4);
  EXPECT_THAT(Values<float>(VectorsOf(*tags_, {1, 9})), ElementsAre(0, 0, -3, -4));

  const Keys square = {1, 1, 1, 7};
  ASSERT_OK(tags_->Update(TensorView::Of(square, {2, 2}), TensorView::Of(Numbers(8, 1), {2, 2, 2}),
                          Sgd{.lr = 1}));
  EXPECT_THAT(Values<float>(VectorsOf(*tags_, {1})), ElementsAre(-3, -3));
}

TEST_P(ClientEmbeddingsTest, OptimizerStateShowsOnlyWhereItIsAskedFor) {
  ASSERT_OK(tags_->AddColumn({"seen", {DType::kBool}}));
  ASSERT_OK(
      tags_->Update(Keys{1}, Pairs{{3, 4}}, Adagrad{.lr = 1, .initial_accumulator_value = 1}));
  EXPECT_THAT(Values<float>(VectorsOf(*tags_, {1}, "embedding.sum")), ElementsAre(10, 17));
  EXPECT_THAT(tags_->Find(Keys{1}, {.columns = {"typo"}}).status().message(),
              Not(HasSubstr("had changed")));

  ASSERT_OK_AND_ASSIGN(const auto again,
                       client_->CreateTable("tags", PairsTable(), {.exist_ok = true}));
  EXPECT_EQ(again.description().table.columns.size(), 3);
  EXPECT_EQ(again.description().table.columns.at(0).steps, 1);
  EXPECT_EQ(again.spec().columns, tags_->spec().columns);
  EXPECT_EQ(again.Find(Keys{1}).value().columns.size(), 2);
  EXPECT_EQ(again.Insert(Keys{1}, {}, {.return_columns = ColumnSelection::All()})->columns.size(),
            2);

  ASSERT_OK_AND_ASSIGN(const auto like, client_->CreateTable("like", again.spec()));
  EXPECT_EQ(like.description().table.columns.size(), 2);
  EXPECT_EQ(StepsOf(*client_, "like"), 0);
  ASSERT_OK(client_->CreateTable("like", PairsTable(), {.exist_ok = true}));
}

TEST_P(ClientEmbeddingsTest, PipelineKeepsCallsOnManyTablesInOrder) {
  ASSERT_OK_AND_ASSIGN(const auto other, client_->CreateTable("other", PairsTable()));
  const Pipeline pipeline = client_->NewPipeline();
  const Keys one = {1};
  const Pairs gradient = {{1, 2}};
  auto first = HoldUp(pipeline, *users_);
  auto before = pipeline.PoolMany({{*tags_, one}, {other, one, {}, {.insert = true}}});
  auto single = pipeline.Update(other, one, gradient, Sgd{.lr = 1});
  auto both = pipeline.UpdateMany(
      {{*tags_, one, gradient, Sgd{.lr = 1}}, {other, one, gradient, Sgd{.lr = 2}}});
  auto after = pipeline.Pool(other, one);
  auto found = pipeline.FindMany({{"tags", one}});
  server_.Thaw();
  EXPECT_THAT(Values<float>(before.Get().value().at(0).values), ElementsAre(1, 2));
  EXPECT_THAT(both.Get().value(), Each(Field(&UpdateReply::updated, 1)));
  EXPECT_THAT(Values<float>(after.Get().value().values), ElementsAre(-3, -6));
  EXPECT_THAT(Values<float>(*found.Get().value().at(0).column("embedding")), ElementsAre(0, 0));
}

TEST_P(ClientEmbeddingsTest, RefusedCallsChangeNothing) {
  const Keys many = Counting(140'000, 10);
  const Bags halves{.row_splits = Keys{0, 70'000, 140'000}};
  EXPECT_THAT(tags_->Pool(many, halves, {.insert = true}),
              FailsWith(StatusCode::kResourceExhausted, "allow_split"));
  EXPECT_THAT(tags_->Pool(many, {.row_splits = Keys{0, 70'000, 60'000, 140'000}},
                          {.insert = true, .allow_split = true}),
              FailsWith(StatusCode::kInvalidArgument, "row_splits: got 60000 at position 2"));
  EXPECT_THAT(tags_->Pool(Keys{1}, {.row_splits = Keys{}}),
              FailsWith(StatusCode::kInvalidArgument, "row_splits"));
  EXPECT_THAT(tags_->Update(many, Pairs(2), Sgd{.lr = 1}, halves),
              FailsWith(StatusCode::kResourceExhausted, "--max-message-size"));

  ASSERT_OK_AND_ASSIGN(const auto other, client_->CreateTable("other", PairsTable()));
  const TableUpdate good{*tags_, Keys{1}, Pairs{{1, 1}}, Sgd{.lr = 1}};
  EXPECT_THAT(client_->UpdateMany({good, {other, many, Pairs(2), Sgd{.lr = 1}, halves}}),
              FailsWith(StatusCode::kResourceExhausted, "--max-message-size"));
  EXPECT_THAT(client_->UpdateMany({good, {other, Keys{1}, Pairs(1), Sgd{.lr = -1}}}),
              FailsWith(StatusCode::kInvalidArgument, "updates[1]: lr"));
  EXPECT_THAT(Client::Connect(address_).value().UpdateManyAsync({good}).Get(),
              FailsWith(StatusCode::kInvalidArgument, "another Client"));
  EXPECT_EQ(tags_->Size().value(), 3);
  EXPECT_EQ(StepsOf(*client_, "tags"), 0);
}

TEST_P(ClientEmbeddingsTest, UpdateOfManyTablesReportsALossOnceAndAppliesNone) {
  TableSpec spec = PairsTable();
  spec.durability = Durability::kNone;
  ASSERT_OK_AND_ASSIGN(const auto fleeting, client_->CreateTable("fleeting", spec));
  ASSERT_OK(fleeting.Insert(Keys{1}));
  server_.Kill();
  ASSERT_OK(server_.Start());
  const std::vector<TableUpdate> updates = {{*tags_, Keys{1}, Pairs{{1, 1}}, Sgd{.lr = 1}},
                                            {fleeting, Keys{1}, Pairs{{1, 1}}, Sgd{.lr = 1}}};
  EXPECT_THAT(client_->UpdateMany(updates), FailsWith(StatusCode::kDataLoss, "fleeting"));
  ASSERT_OK(client_->UpdateMany(updates));
  EXPECT_THAT(Values<float>(VectorsOf(*tags_, {1})), ElementsAre(0, 1));
}

using LostEmbeddingCallsTest = ServerTest;

TEST_F(LostEmbeddingCallsTest, UpdatesApplyOnceAndNoLookupSeesALaterOne) {
  ASSERT_NO_FATAL_FAILURE(Start({.transport = TransportKind::kGrpc}));
  LossyRelay relay(server_.PathOf("relay"), server_.PathOf("socket"));
  ASSERT_OK_AND_ASSIGN(const auto relayed,
                       Client::Connect("unix:" + server_.PathOf("relay"), options_));
  ASSERT_OK_AND_ASSIGN(const auto tags, relayed.CreateTable("tags", PairsTable()));
  ASSERT_OK_AND_ASSIGN(const auto other, relayed.CreateTable("other", PairsTable()));
  const Keys one = {1};
  const Pairs gradient = {{1, 2}};
  const PoolOptions inserting{.insert = true};
  relay.LoseReplyTo("tags");
  ASSERT_OK(relayed.PoolMany({{tags, one, {}, inserting},
                              {other, one, {}, inserting},
                              {tags, Keys{2, 3}, {}, inserting}}));
  EXPECT_EQ(tags.Size().value(), 3);
  relay.LoseReplyTo("tags");
  EXPECT_EQ(tags.Update(one, gradient, Sgd{.lr = 1}).value().updated, 1);
  relay.LoseReplyTo("tags");
  ASSERT_OK(relayed.UpdateMany(
      {{tags, one, gradient, Sgd{.lr = 1}}, {other, one, gradient, Sgd{.lr = 1}}}));
  EXPECT_EQ(relay.losses(), 3);
  EXPECT_THAT(Values<float>(VectorsOf(tags, one)), ElementsAre(-2, -4));
  EXPECT_THAT(Values<float>(VectorsOf(other, one)), ElementsAre(-1, -2));

  const Pipeline pipeline = relayed.NewPipeline();
  auto first = HoldUp(pipeline, relayed.OpenTable("users").value());
  relay.WithholdRepliesFrom("tags");
  auto lookup = pipeline.Pool(tags, Keys{1, 4}, {}, inserting);
  auto update = pipeline.Update(tags, one, gradient, Sgd{.lr = 1});
  server_.Thaw();
  EXPECT_TRUE(ComesTrue([&] { return StepsOf(*client_, "tags") == 3; }));
  relay.Drop();
  EXPECT_THAT(lookup.Get(), FailsWith(StatusCode::kUnavailable, "its values are lost"));
  ASSERT_OK(update.Get());
  EXPECT_THAT(Values<float>(VectorsOf(tags, one)), ElementsAre(-3, -6));
}

// Each table has a twin of the same definition that is whole, on the first server.
class ShardedEmbeddingsTest : public ThreeShardsTest {
 protected:
  static constexpr int64_t kBags = 60;

  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(Start());
    for (int64_t bag = 0; bag < kBags; ++bag) {
      for (int64_t i = 0; i < bag % 9; ++i) keys_.push_back((bag * 7 + i * i) % 23);
      splits_.push_back(std::ssize(keys_));
    }
  }
  std::pair<TableHandle, TableHandle> CreateTwins(const std::string& name, DType dtype) const {
    const TableSpec spec = PairsTable(dtype, NormalDefault());
    return {client_->CreateTable(name, spec).value(),
            Alone(0).CreateTable(name + "-whole", spec).value()};
  }
  std::vector<Bags> EveryKindOfBags() const {
    return {{},
            {.row_splits = splits_, .weights = Uneven(std::ssize(keys_))},
            {.row_splits = splits_, .mode = PoolMode::kMean, .padding_key = Keys{7}}};
  }

  Keys keys_;
  Keys splits_ = {0};
};

TEST_F(ShardedEmbeddingsTest, UpdatesGiveTheBitsOfOneServer) {
  for (const DType dtype : {DType::kFloat32, DType::kBfloat16}) {
    const auto [sharded, whole] = CreateTwins(std::string(Name(dtype)), dtype);
    const Pipeline pipeline = client_->NewPipeline();
    const UpdateRule rule = Adam{.lr = 0.1};
    for (const Bags& bags : EveryKindOfBags()) {
      const int64_t count = bags.row_splits ? kBags : std::ssize(keys_);
      const Numbers numbers = Uneven(2 * count);
      const TensorView gradients = TensorView::Of(numbers, {count, 2});
      ASSERT_OK(whole.Pool(keys_, bags, {.insert = true}));
      // Two shards get no key of this one, and must count its step too.
      ASSERT_OK(whole.Update(Keys{3}, Pairs{{1, 1}}, rule));
      ASSERT_OK(whole.Update(keys_, gradients, rule, bags));
      ASSERT_OK_AND_ASSIGN(const UpdateReply done, whole.Update(keys_, gradients, rule, bags));

      auto inserted = pipeline.Pool(sharded, keys_, bags, {.insert = true});
      auto single = pipeline.Update(sharded, Keys{3}, Pairs{{1, 1}}, rule);
      auto many = pipeline.UpdateMany({{sharded, keys_, gradients, rule, bags}});
      EXPECT_EQ(pipeline.Update(sharded, keys_, gradients, rule, bags).Get().value().updated,
                done.updated);
      EXPECT_EQ(many.Get().value().at(0).updated, done.updated);
      EXPECT_TRUE(Tensor::CopyOf(sharded.Pool(keys_).value().values.view()) ==
                  VectorsOf(whole, keys_));
      EXPECT_TRUE(VectorsOf(sharded, keys_, "embedding.exp_avg") ==
                  VectorsOf(whole, keys_, "embedding.exp_avg"));
    }
    EXPECT_EQ(sharded.Scan().value().Next().value()->columns.size(), 1);
  }
}

TEST_F(ShardedEmbeddingsTest, MeanAddsTheShardsSumsInOrderAndRoundsOnce) {
  const auto [sharded, whole] = CreateTwins("tags", DType::kFloat16);
  const Bags mean = EveryKindOfBags().back();
  const Numbers vectors =
      Values<float>(whole.Pool(keys_, {}, {.result_dtype = DType::kFloat32}).value().values);
  Numbers wide;
  std::vector<uint16_t> narrow;
  for (int64_t at = 0; at < 2 * kBags; ++at) {
    std::array<float, kShards> sums{};
    float count = 0;
    for (int64_t i = splits_[at / 2]; i < splits_[at / 2 + 1]; ++i) {
      if (keys_[i] == 7) continue;
      sums.at(ShardOf(keys_[i])) += vectors[2 * i + at % 2];
      ++count;
    }
    wide.push_back((sums[0] + sums[1] + sums[2]) / std::max(count, 1.F));
    narrow.push_back(Float16::From(wide.back()).bits);
  }
  ASSERT_OK_AND_ASSIGN(const auto got,
                       client_->PoolMany({{sharded, keys_, mean, {.result_dtype = DType::kFloat32}},
                                          {sharded, keys_, mean},
                                          {sharded, Keys{}, {.row_splits = Keys{0, 0}}}}));
  EXPECT_EQ(Values<float>(got.at(0).values), wide);
  EXPECT_EQ(got.at(1).values.type, (TensorType{DType::kFloat16, {kBags, 2}}));
  EXPECT_TRUE(std::ranges::equal(got.at(1).values.data, std::as_bytes(std::span(narrow))));
  EXPECT_THAT(Tensor::CopyOf(got.at(2).values.view()).data, ElementsAre(0, 0, 0, 0));
}

TEST_F(ShardedEmbeddingsTest, BadUpdateReachesNoShard) {
  ASSERT_OK_AND_ASSIGN(const auto tags, client_->CreateTable("tags", PairsTable()));
  const Keys keys = {KeysOf(0, 1).front(), KeysOf(1, 1).front()};
  const float infinity = std::numeric_limits<float>::infinity();
  const std::vector<uint16_t> halves = {0, 0, 0, 0x7c00};
  const Pairs good(2);
  const auto refusal = [&](const TensorInput& gradients, const Bags& bags) {
    return tags.Update(keys, gradients, Sgd{.lr = 1}, bags).status();
  };
  const auto says = [](const char* words) {
    return FailsWith(StatusCode::kInvalidArgument, words);
  };
  EXPECT_THAT(refusal(Pairs{{0, 0}, {0, infinity}}, {}), says("infinity at position 1"));
  EXPECT_THAT(refusal(TensorView{{DType::kFloat16, {2, 2}}, std::as_bytes(std::span(halves))}, {}),
              says("gradients: got a NaN"));
  EXPECT_THAT(refusal(good, {.weights = Numbers{1, std::nanf("")}}), says("weights"));
  EXPECT_THAT(refusal(good, {.weights = Numbers{1}}), says("weights: got float32[1]"));
  EXPECT_THAT(refusal(Pairs(3), {}), says("got float32[3, 2], expected float32[2, 2]"));
  for (const Keys& splits : {Keys{1, 1, 2}, Keys{0, 3, 2}, Keys{0, 1, 1}}) {
    EXPECT_THAT(refusal(good, {.row_splits = splits}), says("row_splits"));
  }
  EXPECT_THAT(
      refusal(good, {.row_splits = Keys{0, 1, 2}, .weights = Numbers(2), .mode = PoolMode::kMean}),
      says("mean"));
  for (int shard = 0; shard < kShards; ++shard) EXPECT_EQ(StepsOf(Alone(shard), "tags"), 0);

  // The first bag has only padding, and the second is empty.
  ASSERT_OK(refusal(Pairs{{infinity, 0}, {infinity, 0}, {0, 0}}, {.row_splits = Keys{0, 1, 1, 2},
                                                                  .weights = Numbers{infinity, 1},
                                                                  .padding_key = Keys{keys[0]}}));
}

TEST_F(ShardedEmbeddingsTest, UpdateOfManyTablesFollowsARenameAndSaysWhichShardsAppliedIt) {
  ASSERT_OK_AND_ASSIGN(const auto tags, client_->CreateTable("tags", PairsTable()));
  ASSERT_OK_AND_ASSIGN(const auto other, client_->CreateTable("other", PairsTable()));
  ASSERT_OK(client_->CreateTable("next", PairsTable(DType::kFloat16)).value().Insert(keys_));
  ASSERT_OK(client_->Rename("next", "tags", {.replace = true}));
  const Pairs gradients(keys_.size());
  const std::vector<TableUpdate> updates = {{other, keys_, gradients, Sgd{.lr = 1}},
                                            {tags, keys_, gradients, Sgd{.lr = 1}}};
  EXPECT_EQ(client_->UpdateMany(updates).value().at(1).updated, 23);
  EXPECT_EQ(StepsOf(*client_, "other"), 1);
  EXPECT_EQ(tags.Pool(keys_, {.row_splits = splits_}).value().values.type.dtype, DType::kFloat16);

  servers_[1].Kill();
  const absl::Status partly = client_->UpdateMany(updates).status();
  EXPECT_THAT(partly, FailsWith(StatusCode::kUnavailable, Naming(1)));
  EXPECT_THAT(ShardsApplied(partly), ElementsAre(0, 2));
}

}  // namespace
}  // namespace hashery

// Pool and update, bit for bit against a model, alone and with many tables in one call.
#include <deque>
#include <random>
#include <set>

#include "engine/embedding/rule_steps.h"
#include "engine/verbs/table/find.h"
#include "engine/verbs/upkeep/clear.h"
#include "tests/engine/support/embedding_model.h"
#include "tests/engine/support/restarting_host.h"

namespace hashery {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

constexpr std::array kVectorDtypes = {DType::kFloat32, DType::kBfloat16, DType::kFloat16};

Tensor TensorOfFloats(const Vector& numbers, DType dtype, int64_t width) {
  Tensor tensor{{dtype, {std::ssize(numbers) / width, width}}};
  for (const float number : numbers) {
    embedding::WithNumberType(dtype, [&](auto type) {
      const std::array narrow = {embedding::Narrow<decltype(type)>(number)};
      AppendBytes(tensor.data, std::as_bytes(std::span(narrow)));
    });
  }
  return tensor;
}

Vector FloatsIn(const TensorView& tensor) {
  Vector numbers(tensor.type.elements());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    numbers[i] = embedding::WithNumberType(tensor.type.dtype, [&](auto type) {
      return embedding::Widen(NumberAt<decltype(type)>(tensor.data, i));
    });
  }
  return numbers;
}

embedding::BagTensors TensorsOf(const ModelBags& bags) {
  embedding::BagTensors tensors{.keys = TensorView::Of(bags.keys), .mode = bags.mode};
  if (bags.splits) tensors.row_splits = TensorView::Of(*bags.splits);
  if (bags.weights) tensors.weights = TensorView::Of(*bags.weights);
  if (bags.padding) {
    tensors.padding_key = {{DType::kInt64}, std::as_bytes(std::span(&*bags.padding, 1))};
  }
  return tensors;
}

class EmbeddingTest : public RestartingHost {
 protected:
  template <typename Verb>
  using Requests = std::vector<std::pair<verbs::Envelope, Verb>>;

  int64_t Below(int64_t end) { return static_cast<int64_t>(random_() % end); }
  Vector Numbers(int64_t count) {
    Vector numbers(count);
    for (float& number : numbers) number = static_cast<float>(Below(20001) - 10000) / 7777;
    return numbers;
  }

  void CreateVectors(const std::string& name, int64_t width = 2, DType dtype = DType::kFloat32,
                     TableSpec spec = {}, const ColumnDefault& start = UniformDefault{-1, 1},
                     Placement placement = Placement::kDevice) {
    spec.key = {DType::kInt64};
    spec.columns = {{"tag", {DType::kInt8}}, {"embedding", {dtype, {width}}, start}};
    spec.columns.back().placement = placement;
    Create(name, spec);
  }

  // Tables of every width, dtype, index and placement, and more of them than one launch takes.
  std::vector<std::string> CreateMany() {
    constexpr std::array<int64_t, 7> kWidths = {1, 3, 4, 20, 128, 6, 135};
    std::vector<std::string> names;
    for (int i = 0; i < kTablesPerLaunch + 3; ++i) {
      CreateVectors(
          names.emplace_back(absl::StrCat("t", i)), kWidths.at(i % 7), kVectorDtypes.at(i % 3),
          {.index = static_cast<IndexKind>(1 + i / 3 % 3), .durability = Durability::kNone},
          i % 4 == 0 ? ColumnDefault() : NormalDefault{.seed = random_()},
          i / 2 % 2 == 0 ? Placement::kDevice : Placement::kHost);
    }
    return names;
  }

  // With empty bags, and in the longer ones a key that fills several groups.
  ModelBags DrawBags() {
    ModelBags bags;
    bags.keys.resize(Below(8) == 0 ? 500 + Below(300) : Below(40));
    for (int64_t& key : bags.keys) key = Below(2) == 0 ? 7 : Below(60) - 5;
    if (Below(3) > 0) {
      bags.splits = {0, std::ssize(bags.keys)};
      for (int64_t i = Below(12); i > 0; --i)
        bags.splits->push_back(Below(std::ssize(bags.keys) + 1));
      std::ranges::sort(*bags.splits);
    }
    if (Below(3) == 0) bags.padding = Below(9);
    if (Below(3) == 0) {
      bags.mode = PoolMode::kMean;
    } else if (Below(2) == 0) {
      bags.weights = Numbers(std::ssize(bags.keys));
    }
    return bags;
  }

  template <typename Verb>
  absl::StatusOr<std::vector<typename Verb::Result>> All(Requests<Verb> requests) {
    using Results = std::vector<typename Verb::Result>;
    return Ask<Results>([&](auto done) { host().runtime().SubmitAll("all", requests, done); },
                        [](absl::StatusOr<Results> results) { return results; })
        .get();
  }

  ColumnSpec ColumnOf(const std::string& name) {
    return host().runtime().Describe(name)->table.columns.at(1);
  }

  // Each key's row, and its numbers in a column.
  std::pair<std::vector<int64_t>, Vector> Read(const std::string& name,
                                               const std::vector<int64_t>& keys,
                                               const std::string& column = "embedding") {
    const verbs::TableResult found =
        All<verbs::Find>({{{name}, {TensorView::Of(keys), {{column}}}}})->front();
    const Tensor rows = Tensor::CopyOf(found.rows);
    return {{rows.values<int64_t>().begin(), rows.values<int64_t>().end()},
            FloatsIn(found.columns.front().values)};
  }

  absl::Status Pool(const std::string& name, const ModelBags& bags, const RequestId& id = {}) {
    return host().Send({name, id}, verbs::Pool{{TensorsOf(bags)}, /*insert=*/true}).get().status();
  }

  static verbs::Update UpdateOf(const ModelBags& bags, const Tensor& gradients,
                                const UpdateRule& rule) {
    return {{TensorsOf(bags)}, gradients.view(), rule};
  }

  Answer Update(const std::string& name, const ModelBags& bags, const Vector& gradients,
                const UpdateRule& rule = Sgd{1}, const RequestId& id = {}) {
    const Tensor tensor =
        TensorOfFloats(gradients, DType::kFloat32, ColumnOf(name).type.elements());
    return host().Send({name, id}, UpdateOf(bags, tensor, rule)).get();
  }

  // The vector, and then the state, that each present key should have after an update.
  std::map<int64_t, std::vector<Vector>> Expected(const std::string& name, const ModelBags& bags,
                                                  const verbs::Update& update) {
    const ColumnSpec column = ColumnOf(name);
    const int64_t width = column.type.elements();
    std::map<int64_t, std::vector<Vector>> expected;
    for (auto [key, sum] : ModelSums(bags, FloatsIn(update.gradients), width)) {
      const std::vector<int64_t> keys = {key};
      auto [rows, w] = Read(name, keys);
      if (rows.front() < 0) continue;
      std::vector<Vector> state;
      for (const ColumnSpec& each : StateColumns(update.rule, column)) {
        const auto* start = std::get_if<Tensor>(&each.default_value);
        state.push_back(column.steps > 0
                            ? Read(name, keys, each.name).second
                            : Vector(each.type.elements(), start ? start->values<float>()[0] : 0));
      }
      for (float& number : sum) number *= static_cast<float>(update.gradient_scale);
      ModelRule(update.rule, column.steps + 1, sum, w, state);
      const uint64_t seed = KeySeed(Mix(column.steps + 1), {keys.data(), 8}, 0);
      for (int j = 0; j < width && column.type.dtype != DType::kFloat32; ++j) {
        const uint32_t chance = RandomBits(seed, j / 4) >> (j % 4 * 16) & 0xffff;
        w[j] = embedding::RoundStochastically(w[j], column.type.dtype, chance);
      }
      state.insert(state.begin(), w);
      expected[key] = state;
    }
    return expected;
  }

  void ExpectStored(const std::string& name, const UpdateRule& rule,
                    const std::map<int64_t, std::vector<Vector>>& expected) {
    const std::vector<ColumnSpec> state = StateColumns(rule, ColumnOf(name));
    for (const auto& [key, vectors] : expected) {
      for (size_t i = 0; i < vectors.size(); ++i) {
        ASSERT_EQ(Read(name, {key}, i == 0 ? "embedding" : state[i - 1].name).second, vectors[i])
            << name << ", key " << key << ", array " << i;
      }
    }
  }

 private:
  std::mt19937_64 random_{18};
};

TEST_P(EmbeddingTest, PoolsGiveTheModelsBitsAndInsertAsAnInsertWould) {
  Start();
  const std::vector<std::string> names = CreateMany();
  std::map<std::string, std::map<int64_t, int64_t>> rows;
  for (int round = 0; round < 4; ++round) {
    std::deque<ModelBags> all;
    Requests<verbs::Pool> pools;
    std::vector<Tensor> expected;
    // Some tables come twice.
    for (size_t i = 0; i < names.size() + 3; ++i) {
      const std::string& name = names[i % names.size()];
      const ModelBags& bags = all.emplace_back(DrawBags());
      const verbs::Pool pool{{TensorsOf(bags)}, Below(2) == 0, kVectorDtypes.at(Below(3))};
      pools.push_back({{name}, pool});
      const int64_t width = ColumnOf(name).type.elements();
      expected.push_back(TensorOfFloats(ModelPool(bags, Read(name, bags.keys).second, width),
                                        *pool.result_dtype, width));
      for (const int64_t key : bags.keys) {
        if (pool.insert && key != bags.padding) rows[name].emplace(key, rows[name].size());
      }
    }
    ASSERT_OK_AND_ASSIGN(const std::vector<TensorView> results, All(pools));
    for (size_t i = 0; i < results.size(); ++i) {
      ASSERT_EQ(results[i].type, expected[i].type);
      ASSERT_EQ(FloatsIn(results[i]), FloatsIn(expected[i].view())) << "lookup " << i;
    }
  }
  for (const auto& [name, row_of] : rows) {
    ASSERT_EQ(SizeOf(name), std::ssize(row_of));
    for (const auto& [key, row] : row_of) ASSERT_THAT(Read(name, {key}).first, ElementsAre(row));
  }
}

TEST_P(EmbeddingTest, UpdatesGiveTheModelsBits) {
  Start();
  const std::vector<std::string> names = CreateMany();
  const std::array<UpdateRule, 5> rules = {Sgd{0.01}, Adagrad{0.1, 1e-6, 0.01, 0.5},
                                           RowWiseAdagrad{0.1}, Adam{0.01, 0.5, 0.75, 1e-8, 0.1},
                                           RowWiseAdagrad{0.1, 1e-3, 0.2, 0.25}};
  for (int round = 0; round < 3; ++round) {
    std::deque<ModelBags> all;
    std::deque<Tensor> gradients;
    Requests<verbs::Update> updates;
    std::vector<std::map<int64_t, std::vector<Vector>>> expected;
    for (size_t i = 0; i < names.size(); ++i) {
      ASSERT_OK(Pool(names[i], DrawBags()));
      const ModelBags& bags = all.emplace_back(DrawBags());
      const int64_t width = ColumnOf(names[i]).type.elements();
      gradients.push_back(
          TensorOfFloats(Numbers(bags.bag_count() * width), kVectorDtypes.at(Below(3)), width));
      verbs::Update update = UpdateOf(bags, gradients.back(), rules.at(i % rules.size()));
      update.gradient_scale = Below(2) == 0 ? 1 : 0.3;
      expected.push_back(Expected(names[i], bags, update));
      updates.push_back({{names[i]}, update});
    }
    ASSERT_OK_AND_ASSIGN(const auto results, All(updates));
    for (size_t i = 0; i < names.size(); ++i) {
      ASSERT_EQ(results[i].updated, std::ssize(expected[i]));
      ASSERT_EQ(ColumnOf(names[i]).steps, round + 1);
      ASSERT_NO_FATAL_FAILURE(ExpectStored(names[i], updates[i].second.rule, expected[i]));
    }
  }
}

TEST_P(EmbeddingTest, RunsOfEveryLengthAroundAGroupAreSummedWhole) {
  Start();
  CreateVectors("t", 1, DType::kFloat32, {}, {});
  ModelBags bags;
  const std::vector<int64_t> lengths = {1, 31, 32, 33, 127, 128, 129, 256, 257, 5000};
  for (const int64_t length : lengths) bags.keys.insert(bags.keys.end(), length, length);
  ASSERT_OK(Pool("t", bags));
  ASSERT_OK(Update("t", bags, Vector(bags.keys.size(), -1)));
  EXPECT_EQ(Read("t", lengths).second, Vector(lengths.begin(), lengths.end()));
}

TEST_P(EmbeddingTest, ARefusedUpdateChangesNoTableOfItsCall) {
  Start();
  CreateVectors("good");
  CreateVectors("wide", 1030);
  CreateVectors("half", 2, DType::kFloat16);
  const ModelBags bags{.keys = {1, 1, 2}};
  for (const char* name : {"good", "wide", "half"}) ASSERT_OK(Pool(name, bags));
  const Sessions before = host().DumpAll();
  const Tensor fine = TensorOfFloats(Vector(6, 1), DType::kFloat32, 2);
  const auto beside_a_good_one = [&](const std::string& name, const verbs::Update& update) {
    return All<verbs::Update>({{{"good"}, UpdateOf(bags, fine, Adam{0.1})}, {{name}, update}});
  };
  const auto refused = [](const char* why) { return FailsWith(StatusCode::kInvalidArgument, why); };

  for (const int64_t at : {0, 1023, 2048, 3089}) {
    for (const DType dtype : kVectorDtypes) {
      Vector numbers(3090, 1);
      numbers[at] = at % 2 == 0 ? NAN : -INFINITY;
      const Tensor gradients = TensorOfFloats(numbers, dtype, 1030);
      EXPECT_THAT(beside_a_good_one("wide", UpdateOf(bags, gradients, Sgd{0.1})),
                  refused("table \"wide\": gradients: got a NaN"));
    }
  }
  for (const auto& [number, rule] :
       std::vector<std::pair<float, UpdateRule>>{{3e38F, Sgd{1e-30}},
                                                 {1e20F, Adagrad{1}},
                                                 {1e20F, RowWiseAdagrad{1}},
                                                 {1e9F, Sgd{1e30}}}) {
    const Tensor gradients = TensorOfFloats(Vector(3090, number), DType::kFloat32, 1030);
    EXPECT_THAT(beside_a_good_one("wide", UpdateOf(bags, gradients, rule)), refused("not finite"));
  }
  EXPECT_THAT(beside_a_good_one("half", UpdateOf(bags, fine, Sgd{40000})), refused("not finite"));
  const ModelBags weighted{.keys = {1, 1, 2}, .weights = {{1, INFINITY, 1}}};
  EXPECT_THAT(beside_a_good_one("half", UpdateOf(weighted, fine, Sgd{1})), refused("weights: got"));
  for (const UpdateRule& rule :
       std::vector<UpdateRule>{Sgd{-1}, Sgd{NAN}, Adagrad{1, 0}, Adam{1, 1}}) {
    EXPECT_THAT(beside_a_good_one("half", UpdateOf(bags, fine, rule)), refused(": got "));
  }
  EXPECT_THAT(beside_a_good_one("good", UpdateOf(bags, fine, Sgd{1})), refused("more than once"));
  EXPECT_EQ(host().DumpAll(), before);
}

TEST_P(EmbeddingTest, DecayOfAHugeWeightIsRefusedIfItsSquareWouldOverflow) {
  Start();
  CreateVectors("t", 1, DType::kFloat32, {}, UniformDefault{1e22, 1e22});
  const ModelBags bags{.keys = {1}};
  ASSERT_OK(Pool("t", bags));
  EXPECT_THAT(Update("t", bags, {1}, Adam{.lr = 0.1, .weight_decay = 0.01}),
              FailsWith(StatusCode::kInvalidArgument, "not finite"));
  ASSERT_OK(Update("t", bags, {1}, Sgd{.lr = 0.1, .weight_decay = 0.01}));
}

TEST_P(EmbeddingTest, LookupsThatMergeBehindADropOfTheirColumnAreRefused) {
  Start();
  CreateVectors("t");
  const ModelBags bags{.keys = {1}};
  std::promise<void> hold = host().Hold("t");
  std::future<Answer> dropped = host().Send({"t"}, verbs::DropColumn{.column = "embedding"});
  std::array<std::future<Answer>, 3> lookups;
  for (auto& lookup : lookups) lookup = host().Send({"t"}, verbs::Pool{{TensorsOf(bags)}});
  hold.set_value();
  ASSERT_OK(dropped.get());
  for (auto& lookup : lookups) {
    EXPECT_THAT(lookup.get(), FailsWith(StatusCode::kInvalidArgument, "unknown column"));
  }
}

TEST_P(EmbeddingTest, LargeGradientsAndThoseThatNoKeyUsesAreAllowed) {
  Start();
  CreateVectors("t", 1, DType::kFloat32, {}, {});
  const ModelBags bags{
      .keys = {1, 0}, .splits = {{0, 1, 1, 2}}, .weights = {{1, NAN}}, .padding = 0};
  ASSERT_OK(Pool("t", bags));
  ASSERT_OK(Update("t", bags, {0x1p100F, NAN, INFINITY}, Sgd{0x1p-100}));
  EXPECT_THAT(Read("t", {1}).second, ElementsAre(-1));
  EXPECT_EQ(SizeOf("t"), 1);
}

TEST_P(EmbeddingTest, BadRowSplitsAreRefusedBeforeAnyKeyIsInserted) {
  Start();
  CreateVectors("t");
  const Sessions before = host().DumpAll();
  for (const auto& [splits, why] : std::map<std::vector<int64_t>, std::string>{
           {{1, 3}, "starts with 1"},
           {{-1, 3}, "starts with -1"},
           {{0}, "ends with 0, expected 3"},
           {{0, 4}, "ends with 4"},
           {{0, 2, 1, 3}, "falls from 2 to 1 at position 2"},
           {{0, (int64_t{1} << 32) + 1, 3}, "falls from 4294967297"}}) {
    const ModelBags bags{
        .keys = {1, 2, 3}, .splits = splits, .padding = 2, .mode = PoolMode::kMean};
    EXPECT_THAT(Pool("t", bags), FailsWith(StatusCode::kInvalidArgument, why));
    EXPECT_THAT(Update("t", bags, Vector(2 * bags.bag_count()), Adam{1}),
                FailsWith(StatusCode::kInvalidArgument, why));
  }
  EXPECT_EQ(host().DumpAll(), before);
}

TEST_P(EmbeddingTest, ALookupThatMeetsNoNewKeyWritesNothing) {
  Start();
  CreateVectors("t");
  ASSERT_OK(Pool("t", {.keys = {4, 5}}, {1, 1}));
  const int64_t version = host().runtime().Describe("t")->version;
  ASSERT_OK(Pool("t", {.keys = {5, 4, 4}}, {1, 2}));
  EXPECT_EQ(host().runtime().Describe("t")->version, version);
}

TEST_P(EmbeddingTest, ALookupCountsAsAUseAndAFullTableRefusesOnlyItsOwnKeys) {
  Start();
  CreateVectors("cache", 2, DType::kFloat32, {.max_rows = 3, .when_full = WhenFull::kEvict});
  CreateVectors("full", 2, DType::kFloat32, {.max_rows = 1});
  const ModelBags first{.keys = {1}};
  const ModelBags more{.keys = {4, 3, 4}};
  ASSERT_OK(Pool("cache", {.keys = {1, 2, 2, 3}}));
  ASSERT_OK(host().Send({"cache"}, verbs::Pool{{TensorsOf(first)}}).get());
  const verbs::Pool inserting{{TensorsOf(more)}, /*insert=*/true};
  EXPECT_THAT(All<verbs::Pool>({{{"full"}, inserting}, {{"cache"}, inserting}}),
              FailsWith(StatusCode::kResourceExhausted, "table \"full\": the table is full"));
  EXPECT_EQ(SizeOf("full"), 0);
  CutPowerAndStart();
  EXPECT_THAT(Read("cache", {1, 2, 3, 4}).first, ElementsAre(0, -1, 2, 1));
}

TEST_P(EmbeddingTest, QueuedLookupsShareALaunchAndOneBadOneHarmsNoOther) {
  Start();
  CreateVectors("t", 5);
  std::deque<ModelBags> all;
  std::vector<Answer> alone;
  for (int i = 0; i < 20; ++i) {
    alone.push_back(
        host().Send({"t"}, verbs::Pool{{TensorsOf(all.emplace_back(DrawBags()))}}).get());
  }
  const ModelBags bad{.keys = {1}, .splits = {{0, 2}}};
  for (const bool has_bad : {false, true}) {
    std::promise<void> hold = host().Hold("t");
    const int64_t launches = host().runtime().Describe("t")->counters.launches;
    std::vector<std::future<Answer>> merged;
    merged.reserve(all.size());
    for (const ModelBags& bags : all)
      merged.push_back(host().Send({"t"}, verbs::Pool{{TensorsOf(bags)}}));
    std::future<Answer> last = host().Send({"t"}, verbs::Pool{{TensorsOf(has_bad ? bad : all[0])}});
    hold.set_value();
    for (size_t i = 0; i < all.size(); ++i) EXPECT_EQ(merged[i].get(), alone[i]);
    EXPECT_EQ(last.get().ok(), !has_bad);
    EXPECT_EQ(host().runtime().Describe("t")->counters.launches - launches, has_bad ? 20 : 1);
  }
}

TEST_P(EmbeddingTest, AdamCountsOnlyItsOwnStepsAndStateGoesWithItsColumn) {
  Start();
  CreateVectors("t", 1, DType::kFloat32, {}, {});
  const ModelBags bags{.keys = {1}};
  ASSERT_OK(Pool("t", bags));
  ASSERT_OK(Update("t", bags, {1}, Sgd{1}));
  ASSERT_OK(Update("t", bags, {4}, Adam{1, 0.5, 0.75}));
  EXPECT_THAT(Read("t", {1}).second, ElementsAre(-2));
  ASSERT_OK(Update("t", {}, {}, Adam{1}));
  ASSERT_OK(host().Snapshot("t"));
  CutPowerAndStart();
  EXPECT_EQ(ColumnOf("t").steps, 2);
  EXPECT_EQ(All<verbs::Find>({{{"t"}, {TensorView::Of(bags.keys)}}})->front().columns.size(), 2);

  ASSERT_OK(host().Clear("t"));
  EXPECT_EQ(ColumnOf("t").steps, 0);
  ASSERT_OK_AND_ASSIGN(const std::string first, Update("t", bags, {1}, Adam{1}, {1, 1}));
  ASSERT_OK(host().Send({"t"}, verbs::DropColumn{.column = "embedding"}).get());
  EXPECT_EQ(host().runtime().Describe("t")->table.columns.size(), 1);
  const Tensor gradient = TensorOfFloats({1}, DType::kFloat32, 1);
  EXPECT_EQ(host().Send({"t", {1, 1}}, UpdateOf(bags, gradient, Adam{1})).get(), Answer(first));
}

HASHERY_RUN_ON(EmbeddingTest, "cpu", "shuffled", "simulated_gpu", "cuda");

TEST(StochasticRoundingTest, GivesANeighbourAndIsRightOnAverage) {
  for (const DType dtype : {DType::kBfloat16, DType::kFloat16}) {
    for (const float number : {1.0F, 1.0001F, -0.3F, 1000.3F, 0x1.8p-24F, -0x1.34p-20F, 0x1p-30F}) {
      std::set<float> results;
      double sum = 0;
      for (uint32_t chance = 0; chance < 0x10000; ++chance) {
        sum += *results.insert(embedding::RoundStochastically(number, dtype, chance)).first;
      }
      EXPECT_EQ(sum / 0x10000, number);
      EXPECT_LE(results.size(), 2);
      const Vector both(results.begin(), results.end());
      EXPECT_EQ(FloatsIn(TensorOfFloats(both, dtype, 1).view()), both);
    }
  }
}

}  // namespace
}  // namespace hashery

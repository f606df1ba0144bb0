// Keys as strings, and keys and points with several leading axes.

#include <cmath>
#include <fstream>

#include "absl/strings/escaping.h"
#include "tests/client/client_fixture.h"

namespace hashery {
namespace {

using Strings = std::vector<std::string>;

class KeyFormsTest : public EachTransportTest {
 protected:
  void SetUp() override { Start({.transport = GetParam()}); }
};

TEST(StringKeysTest, HashesAreThoseOfTheFrozenVectors) {
  std::ifstream file(HASHERY_GOLDEN_DIR "/string-keys.txt");
  int vectors = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    const size_t colon = line.find(':');
    const Tensor key = HashStrings(Strings{absl::HexStringToBytes(line.substr(colon + 1))});
    EXPECT_EQ(absl::BytesToHexString(key.data), line.substr(0, colon));
    ++vectors;
  }
  EXPECT_GT(vectors, 7);
}

TEST_P(KeyFormsTest, StringsAreKeysOfATableThatWasMadeForThem) {
  ASSERT_OK_AND_ASSIGN(const auto words, client_->CreateTable("words", {.string_keys = true}));
  EXPECT_EQ(words.spec().key, StringKeyType());
  EXPECT_THAT(Values<int64_t>(words.Insert(Strings{"7", "007", "", "7"})->rows),
              ElementsAre(0, 1, 2, 0));
  const std::array<std::string_view, 2> views = {"007", "8"};
  EXPECT_THAT(Values<int64_t>(words.FindAsync(views).Get()->rows), ElementsAre(1, -1));
  EXPECT_THAT(Values<int64_t>(words.Find(words.ReadRows(Keys{2})->keys)->rows), ElementsAre(2));
  EXPECT_THAT(Values<bool>(words.Erase(std::array{"7", "x"})->erased), ElementsAre(true, false));

  ASSERT_OK_AND_ASSIGN(const auto uuids, client_->CreateTable("uuids", {StringKeyType()}));
  EXPECT_THAT(uuids.Insert(Strings{"7"}), FailsWith(StatusCode::kInvalidArgument, "got strings"));
}

TEST_P(KeyFormsTest, KeysOfAnyLeadingShapeAreTakenInOrder) {
  const Keys keys = Counting(6, 10);
  const std::vector<float> scores = Counting<float>(6);
  ASSERT_OK(
      users_->Insert(TensorView::Of(keys, {2, 3}), {{"score", TensorView::Of(scores, {2, 3})}}));
  ASSERT_OK_AND_ASSIGN(const FindReply found, users_->Find(TensorView::Of(keys, {3, 1, 2})));
  EXPECT_EQ(Values<float>(*found.column("score")), scores);
  EXPECT_THAT(
      users_->Insert(TensorView::Of(keys, {2, 3}), {{"score", TensorView::Of(scores, {3, 2})}}),
      FailsWith(StatusCode::kInvalidArgument, "float32[3, 2]"));
  EXPECT_THAT(Values<bool>(users_->Erase(TensorView::Of(keys, {2, 3}))->erased), Each(true));
}

TEST_P(KeyFormsTest, AnImageOfPointsIsACloudUnlessItsChannelsComeFirst) {
  ASSERT_OK_AND_ASSIGN(const auto map, client_->CreateGrid("map", {.voxel_size = {1}}));
  const std::vector<float> numbers = Counting<float>(120);
  const TensorView image = TensorView::Of(numbers, {2, 20, 3});
  EXPECT_EQ(map.Insert(image)->new_voxels, 40);
  EXPECT_EQ(Values<int64_t>(map.Find(image)->rows), Counting(40));
  EXPECT_EQ(Values<int64_t>(map.Nearest(image, 1)->rows), Counting(40));
  EXPECT_EQ(client_->Voxelize(image, {.voxel_size = {1}})->voxel_coords.length(), 40);
  EXPECT_THAT(map.Insert(TensorView::Of(numbers, {3, 2, 20})),
              FailsWith(StatusCode::kInvalidArgument, "transposed"));
}

TEST_P(KeyFormsTest, PointsInPartsAreJudgedAndCountedAsAWhole) {
  ServerProcess small;
  ASSERT_OK(small.Start({{"--max-message-size", "1MiB"}}));
  ASSERT_OK_AND_ASSIGN(const Client client, Client::Connect(small.address(), options_));
  ASSERT_OK_AND_ASSIGN(const auto map,
                       client.CreateGrid("map", {.voxel_size = {1}, .features = {{"heat"}}}));
  const std::vector<std::array<float, 4>> points(100'000, {0, 0, 0, NAN});
  EXPECT_EQ(map.Insert(points, {}, {.allow_split = true})->non_finite_values, 100'000);
  const std::vector<float> numbers(400'000);
  EXPECT_THAT(map.Insert(TensorView::Of(numbers, {4, 100'000}), {}, {.allow_split = true}),
              FailsWith(StatusCode::kInvalidArgument, "transposed"));
}

HASHERY_ON_EACH_TRANSPORT(KeyFormsTest);

}  // namespace
}  // namespace hashery

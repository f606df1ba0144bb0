#include <png.h>

#include <cmath>
#include <random>

#include "client/formats/point_writer.h"
#include "client/formats/points.h"
#include "client/formats/top_view.h"
#include "tests/client/folder_test.h"

// tests/e2e/cli/test_cli_point_files.py opens such files in NumPy and Open3D.

namespace hashery::formats {
namespace {

using ::testing::ElementsAre;

using Doubles = std::vector<double>;

TensorView Positions(const Doubles& values) {
  return TensorView::Of(values, {std::ssize(values) / 3, 3});
}

using PointWriterTest = FolderTest;

TEST_F(PointWriterTest, ChunksComeBackWithTheirColumnsAndMapCoordinatesKeepEveryDigit) {
  const std::vector<int64_t> counts = {5'000'000'000};
  const std::vector<int32_t> cell = {-1, 2};
  for (const char* name : {"a.ply", "a.pcd"}) {
    for (const double x : {1.5, 4320978.613}) {
      ASSERT_OK_AND_ASSIGN(
          const auto writer,
          PointWriter::Create(Path(name), DType::kFloat64,
                              {{"count", {DType::kInt64}}, {"cell", {DType::kInt32, {2}}}}));
      for (const double z : {3, 4}) {
        ASSERT_OK(writer->Append(Positions({x, 2, z}),
                                 {TensorView::Of(counts), TensorView::Of(cell, {1, 2})}));
      }
      ASSERT_OK(writer->Finish());
      ASSERT_OK_AND_ASSIGN(const PointCloud cloud, ReadPoints(Path(name)));
      EXPECT_THAT(cloud.columns, ElementsAre("x", "y", "z", "count", "cell_0", "cell_1"));
      EXPECT_THAT(Numbers(cloud.points), ElementsAre(x, 2, 3, 5e9, -1, 2, x, 2, 4, 5e9, -1, 2));
      const bool is_text = Contents(Path(name)).find("ascii") != std::string::npos;
      EXPECT_EQ(is_text, name == std::string("a.pcd") && x > 2);
    }
  }
}

TEST_F(PointWriterTest, ColoursOfAnyScaleBecomeEightBits) {
  const TensorType type{DType::kFloat64};
  for (const char* name : {"a.ply", "a.pcd"}) {
    for (const double full : {1, 255, 65535}) {
      ASSERT_OK_AND_ASSIGN(const auto writer,
                           PointWriter::Create(Path(name), DType::kFloat64,
                                               {{"blue", type}, {"red", type}, {"green", type}}));
      const Doubles blue = {NAN}, red = {full}, green = {full / 5};
      ASSERT_OK(writer->Append(Positions({1, 2, 3}),
                               {TensorView::Of(blue), TensorView::Of(red), TensorView::Of(green)}));
      ASSERT_OK(writer->Finish());
      EXPECT_THAT(Numbers(ReadPoints(Path(name)).value().points), ElementsAre(1, 2, 3, 255, 51, 0));
    }
  }
}

TEST_F(PointWriterTest, APcdHasTheFieldsOfPclsPointTypesAsFloat32) {
  const TensorType type{DType::kFloat64};
  ASSERT_OK_AND_ASSIGN(
      const auto writer,
      PointWriter::Create(
          Path("a.pcd"), DType::kFloat32,
          {{"intensity", type}, {"normal_x", type}, {"curvature", type}, {"heat", type}}));
  ASSERT_OK(writer->Finish());
  EXPECT_THAT(Contents(Path("a.pcd")), ::testing::HasSubstr("\nSIZE 4 4 4 4 4 4 8\n"));
}

TEST_F(PointWriterTest, ANormalGetsEachFormatsNamesAndIsFoundUnderEither) {
  const TensorType type{DType::kFloat64};
  const Doubles x = {0.25}, y = {0.5}, z = {0.75};
  for (const std::string start : {"n", "normal_"}) {
    for (const auto& [name, stored] : {std::pair("a.ply", "nx"), {"a.pcd", "normal_x"}}) {
      ASSERT_OK_AND_ASSIGN(
          const auto writer,
          PointWriter::Create(Path(name), DType::kFloat64,
                              {{start + "x", type}, {start + "y", type}, {start + "z", type}}));
      ASSERT_OK(writer->Append(Positions({1, 2, 3}),
                               {TensorView::Of(x), TensorView::Of(y), TensorView::Of(z)}));
      ASSERT_OK(writer->Finish());
      ASSERT_OK_AND_ASSIGN(PointReader reader, PointReader::Open(Path(name)));
      EXPECT_EQ(reader.columns().at(3), stored);
      ASSERT_OK(reader.SelectFeatures({start + "z", start + "x"}));
      EXPECT_THAT(Numbers(reader.Next().value()), ElementsAre(1, 2, 3, 0.75, 0.25));
    }
  }
}

TEST_F(PointWriterTest, AFileThatIsRefusedOrNotFinishedLeavesNothing) {
  const auto create = [&](const char* name, const char* column) {
    return PointWriter::Create(Path(name), DType::kFloat64, {{column, {DType::kFloat64}}});
  };
  EXPECT_THAT(create("a.obj", "heat"), FailsWith(kInvalid, "expected .ply, .pcd or .npz"));
  EXPECT_THAT(create("a.ply", "a\nend_header"), FailsWith(kInvalid, "column name"));
  EXPECT_THAT(create("a.ply", "X"), FailsWith(kInvalid, "already taken"));
  EXPECT_THAT(create("a.npz", "points"), FailsWith(kInvalid, "already taken"));
  EXPECT_THAT(create("a.npz", "heat")
                  .value()
                  ->Append(Positions({1, 2, 3}), {TensorView::Of(Doubles{1, 2})}),
              FailsWith(kInvalid, "column \"heat\": got float64[2], expected float64[1]"));
  EXPECT_TRUE(std::filesystem::is_empty(folder_));
}

class TopViewTest : public FolderTest {
 protected:
  struct Picture {
    // The sum of red, green and blue.
    int Brightness(int x, int y) const {
      const uint8_t* pixel = &pixels[size_t{3} * (y * width + x)];
      return pixel[0] + pixel[1] + pixel[2];
    }

    int width = 0;
    std::vector<uint8_t> pixels;
  };

  Picture Draw(const std::vector<Doubles>& chunks, double point_size,
               ColorBy color_by = ColorBy::kHeight, const Doubles& values = {}) {
    const auto writer = TopViewWriter::Create(Path("a.png"), {point_size, color_by}).value();
    const TensorView view = TensorView::Of(values);
    for (const Doubles& chunk : chunks) {
      EXPECT_TRUE(writer->Append(Positions(chunk), values.empty() ? nullptr : &view).ok());
    }
    EXPECT_TRUE(writer->Finish().ok());
    png_image image{.version = PNG_IMAGE_VERSION};
    EXPECT_TRUE(png_image_begin_read_from_file(&image, Path("a.png").c_str()));
    image.format = PNG_FORMAT_RGB;
    Picture picture{static_cast<int>(image.width), std::vector<uint8_t>(PNG_IMAGE_SIZE(image))};
    EXPECT_TRUE(png_image_finish_read(&image, nullptr, picture.pixels.data(), 0, nullptr));
    return picture;
  }
};

TEST_F(TopViewTest, NorthIsUpHigherIsLighterAndTheBarIsToScale) {
  // With the size, the scene is 76 by 4 units, so a unit is 20 pixels after margins of 160
  // and 40.
  const Picture picture = Draw({{5e6, 0, 1, 5e6 + 74, 2, 9, 5e6 + 74, 2, 1, NAN, 0, 0}}, 2);
  const int background = picture.Brightness(0, 0);
  EXPECT_GT(picture.Brightness(185, 105), background);
  EXPECT_GT(picture.Brightness(1665, 65), picture.Brightness(185, 105) + 200);
  EXPECT_EQ(picture.Brightness(185, 65), background);
  EXPECT_EQ(picture.Brightness(1665, 105), background);
  // The line at x = 5,000,020 is 21 units from the left edge.
  EXPECT_GT(picture.Brightness(579, 85) + picture.Brightness(580, 85), 2 * background);
  EXPECT_EQ(picture.Brightness(583, 85), background);
  int bar = 0;
  for (int x = 0; x < picture.width / 2; ++x) bar += picture.Brightness(x, 184) > 600;
  EXPECT_EQ(bar, 10 * 20);
}

TEST_F(TopViewTest, TheValueOfTheHighestPointGivesTheColour) {
  const Doubles points = {0, 0, 1, 74, 2, 9, 74, 2, 1, 37, 0, 1};
  const Picture ramp = Draw({points}, 2, ColorBy::kValue, {8, 3, 99, NAN});
  EXPECT_GT(ramp.Brightness(185, 105), ramp.Brightness(1665, 65) + 200);
  EXPECT_EQ(ramp.Brightness(925, 105), 90 + 94 + 104);
  const Picture labels = Draw({points}, 2, ColorBy::kLabel, {4, 4, 5, 5});
  const auto red = [&](int x, int y) { return labels.pixels[size_t{3} * (y * labels.width + x)]; };
  EXPECT_EQ(red(185, 105), red(1665, 65));
  EXPECT_NE(red(185, 105), red(925, 105));
}

TEST_F(TopViewTest, ThePictureDoesNotDependOnTheChunks) {
  std::mt19937 random(1);
  std::vector<Doubles> chunks;
  Doubles all;
  for (const double reach : {0.01, 3.0, 900.0}) {
    std::uniform_real_distribution<double> any(-reach, reach);
    Doubles& chunk = chunks.emplace_back();
    for (int i = 0; i < 200; ++i)
      chunk.insert(chunk.end(), {any(random), any(random) / 20, 1.0 * i});
    all.insert(all.begin(), chunk.begin(), chunk.end());
  }
  EXPECT_TRUE(Draw(chunks, 0).pixels == Draw({all}, 0).pixels);
}

TEST_F(TopViewTest, NoPointsOnePointAndFarPointsMakeAPicture) {
  for (const Doubles& points : {Doubles{}, {1, 2, 3}, {-1e29, 0, 1e29, 1e29, 0, 0, 1e300, 0, 0}}) {
    EXPECT_GT(Draw({points}, 0).width, 0);
  }
}

}  // namespace
}  // namespace hashery::formats

// Which of a file's values are the points, where its format does not say.

#include <cmath>
#include <numeric>
#include <random>

#include "client/formats/arrays/values.h"
#include "client/formats/points.h"
#include "tests/client/folder_test.h"

// tests/e2e/cli/test_cli_point_files.py covers the arrays that NumPy saves.

namespace hashery::formats {
namespace {

using ::testing::ElementsAre;

class PointLayoutsTest : public FolderTest {
 protected:
  absl::StatusOr<std::vector<double>> ReadXyz(const std::string& text,
                                              const std::vector<std::string>& xyz = {}) {
    HASHERY_ASSIGN_OR_RETURN(auto reader, PointReader::Open(File("a.txt", text), {.xyz = xyz}));
    HASHERY_RETURN_IF_ERROR(reader.SelectFeatures({}));
    HASHERY_ASSIGN_OR_RETURN(const Tensor points, reader.ReadAll(1 << 20));
    return Numbers(points);
  }

  // Each letter is a column: a position, a fraction, or a byte such as a colour.
  template <typename Float>
  std::string RawFile(absl::string_view columns, int points) {
    std::vector<Float> values;
    for (int i = 0; i < points; ++i) {
      for (const char column : columns) {
        const double fraction = std::uniform_real_distribution<>()(random_);
        const double other = column == 'f' ? fraction : std::floor(256 * fraction);
        values.push_back(static_cast<Float>(column == 'p' ? 40 * fraction - 20 : other));
      }
    }
    return File("a.bin", Tensor::CopyOf(TensorView::Of(values)).data);
  }

  std::mt19937 random_{1};
};

TEST_F(PointLayoutsTest, ARawFileOfAnotherLayoutIsRefusedByTheOneThatFits) {
  for (const absl::string_view columns :
       {"pppfb", "pppff", "pppbbb", "pppfff", "pppfbbb", "pppfbbbb"}) {
    for (const int points : {40, 41, 6000}) {
      const std::string path = RawFile<float>(columns, points);
      const int fields = static_cast<int>(columns.size());
      EXPECT_THAT(ReadPoints(path), FailsWith(kInvalid, absl::StrCat("pass --fields ", fields)))
          << columns << points;
      EXPECT_EQ(ReadPoints(path, {.fields = fields}).value().points.length(), points);
    }
  }
}

TEST_F(PointLayoutsTest, ARawFileOfFloat64IsRefusedUntilThatIsSaid) {
  for (const absl::string_view columns : {"pppf", "bbbb", "pppbbb"}) {
    const std::string path = RawFile<double>(columns, 40);
    const int fields = static_cast<int>(columns.size());
    const std::string advice = absl::StrCat("pass --fields ", fields, " --dtype float64");
    EXPECT_THAT(ReadPoints(path), FailsWith(kInvalid, advice));
    EXPECT_THAT(ReadPoints(path, {.fields = fields}), FailsWith(kInvalid, advice));
    EXPECT_EQ(ReadPoints(path, {fields, DType::kFloat64}).value().points.type,
              (TensorType{DType::kFloat64, {40, fields}}));
  }
}

TEST_F(PointLayoutsTest, ARawFileOfIntegersOrBigEndianFloatsIsRefused) {
  std::vector<int32_t> millimetres(4000);
  for (int32_t& value : millimetres) value = std::uniform_int_distribution(-9000, 9000)(random_);
  const std::string integers = Tensor::CopyOf(TensorView::Of(millimetres)).data;
  const std::vector<double> values = Numbers(ReadPoints(RawFile<float>("pppp", 1000))->points);
  const std::vector<float> floats(values.begin(), values.end());
  std::string swapped = Tensor::CopyOf(TensorView::Of(floats)).data;
  std::ranges::reverse(swapped);
  for (const std::string& bytes : {integers, swapped}) {
    const std::string path = File("a.bin", bytes);
    EXPECT_THAT(ReadPoints(path), FailsWith(kInvalid, "integers or big-endian"));
    EXPECT_EQ(ReadPoints(path, {.dtype = DType::kFloat32}).value().points.length(), 1000);
  }
}

TEST_F(PointLayoutsTest, ARawFileOfFloat16IsRefusedUntilThatIsSaid) {
  for (const absl::string_view columns : {"pppf", "pppb", "ffff", "pppbbb"}) {
    const int fields = static_cast<int>(columns.size());
    const Tensor singles =
        ReadPoints(RawFile<float>(columns, 60), {fields, DType::kFloat32})->points;
    const Tensor halves = Convert(singles, DType::kFloat16).value();
    const std::string path = File("a.bin", halves.data);
    EXPECT_THAT(ReadPoints(path),
                FailsWith(kInvalid, absl::StrCat("pass --fields ", fields, " --dtype float16")))
        << columns;
    EXPECT_EQ(ReadPoints(path, {fields, DType::kFloat16}).value().points.data,
              Convert(halves, DType::kFloat32)->data);
  }
}

TEST_F(PointLayoutsTest, ARawFileWithEachColumnInABlockIsRefused) {
  for (const absl::string_view columns : {"pppf", "ppf", "pppfb"}) {
    for (const int points : {100, 6001}) {
      std::string blocks;
      for (const char column : columns) blocks += std::string(points, column);
      const std::string path = RawFile<float>(blocks, 1);
      const int fields = static_cast<int>(columns.size());
      EXPECT_THAT(ReadPoints(path), FailsWith(kInvalid, "all x, then all y")) << columns << points;
      EXPECT_THAT(ReadPoints(path, {.fields = fields}), FailsWith(kInvalid, "all x, then all y"));
      EXPECT_EQ(ReadPoints(path, {fields, DType::kFloat32}).value().points.length(), points);
    }
  }
}

TEST_F(PointLayoutsTest, ValuesThatOnlyDriftThroughARawFileNeedNoFlag) {
  for (const int values : {48, 120, 2520, 40320}) {
    std::vector<float> ramp(values);
    std::iota(ramp.begin(), ramp.end(), 0.F);
    EXPECT_EQ(ReadPoints(File("a.bin", Tensor::CopyOf(TensorView::Of(ramp)).data)).status(),
              absl::OkStatus())
        << values;
  }
}

TEST_F(PointLayoutsTest, AFewRawPointsOfAnotherLayoutAreRefusedIfTheirColumnsDiffer) {
  const std::vector<float> xyz = {52.9F, 0.3F, -1.7F, 53.7F, 0.4F, -1.6F,
                                  53.8F, 0.3F, -1.7F, 60.1F, 0.4F, -1.8F};
  const std::string path = File("a.bin", Tensor::CopyOf(TensorView::Of(xyz)).data);
  EXPECT_THAT(ReadPoints(path), FailsWith(kInvalid, "pass --fields 3"));
  EXPECT_EQ(ReadPoints(path, {.fields = 3}).value().points.length(), 4);
}

TEST_F(PointLayoutsTest, UnevenTimesInTheFirstFieldAreRefusedAndACloudSortedByXIsNot) {
  std::string timed, with_intensity, with_normals;
  for (int i = 0; i < 9; ++i) {
    const std::string start = absl::StrCat(i * i, ".25 ", i * 5 % 7, ".5 ", i % 3, ".5 ");
    absl::StrAppend(&timed, start, i % 2 == 0 ? "-1.5\n" : "0.5\n");
    absl::StrAppend(&with_intensity, start, "0.5\n");
    absl::StrAppend(&with_normals, start, "-1.0 0.0 0.0\n");
  }
  EXPECT_THAT(ReadXyz(timed), FailsWith(kInvalid, "--xyz field2,field3,field4"));
  EXPECT_EQ(ReadXyz(timed, {"field2", "field3", "field4"}).value()[2], -1.5);
  for (const std::string& text : {with_intensity, with_normals})
    EXPECT_EQ(ReadXyz(text).value()[0], 0.25);
}

TEST_F(PointLayoutsTest, FourFloatsOfAnyKindAndNumberNeedNoFlag) {
  for (const absl::string_view columns : {"pppf", "pppb", "pppp", "ffff", "bbbb"}) {
    for (int points = 0; points <= 300; points += points < 30 ? 1 : 30) {
      EXPECT_EQ(ReadPoints(RawFile<float>(columns, points)).status(), absl::OkStatus()) << columns;
    }
  }
}

TEST_F(PointLayoutsTest, TextAsOtherProgramsSaveItGivesTheSamePoints) {
  for (const char* text : {
           "0,1,2\n1.5,2.0,3.0\n4.0,5.0,6.25\n",
           ",0,1,2\n0,1.5,2,3\n1,4,5,6.25\n",
           "Point,Northing (m),Easting (m),Elevation (m),Code\n1,2,1.5,3,a\n2,5,4,6.25,b\n",
           "id,x,y,elevation\n1,1.5,2,3\n2,4,5,6.25\n",
           "Easting,Northing,Elevation,Depth\n1.5,2,3,9\n4,5,6.25,9\n",
           "lon,lat,alt\n1.5,2,3\n4,5,6.25\n",
           "px py pz nx ny nz\n1.5 2 3 0 0 1\n4 5 6.25 0 0 1\n",
           "\"\",\"V1\",\"V2\",\"V3\"\n\"1\",1.5,2,3\n\"2\",4,5,6.25\n",
           "# made by hand\n1.5 2 3\n4 5 6.25\n",
           "# columns: x y z\n1.5 2 3\n4 5 6.25\n",
           "V1,V2,V3,V10,V11,V12,V13\n1.5,2,3,0,0,0,0\n4,5,6.25,0,0,0,0\n",
           "1,5 2 3,0\n4,0 5,0 6,25\n",
           "2\n1.5 2 3\n4 5 6.25\n",
           "1\r\n1.5 2 3\r\n0\r\n1\r\n4 5 6.25\r\n",
           "2,,\nx,y,z\n1.5,2,3\n4,5,6.25\n",
       }) {
    SCOPED_TRACE(text);
    ASSERT_OK_AND_ASSIGN(const std::vector<double> values, ReadXyz(text));
    EXPECT_THAT(values, ElementsAre(1.5, 2, 3, 4, 5, 6.25));
  }
  EXPECT_THAT(ReadXyz("0 1 2\n3 4 5\n").value(), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_F(PointLayoutsTest, WhereThePositionIsInDoubtTheRefusalsAdviceSettlesIt) {
  struct Case {
    std::string text;
    std::vector<std::string> xyz;
    std::vector<double> first_point;
  };
  const std::vector<std::string> after_first = {"field2", "field3", "field4"};
  for (const auto& [text, xyz, first_point] :
       std::vector<Case>{{"Seconds,Latitude,Longitude,Elevation\n0,2,1,3\n",
                          {"longitude", "Latitude", "Elevation"},
                          {1, 2, 3}},
                         {"vx,vy,vz,px,py,pz\n0,0,0,1,2,3\n", {"px", "py", "pz"}, {1, 2, 3}},
                         {"c0,c1,c2,p0,p1,p2\n0,0,0,1,2,3\n", {"p0", "p1", "p2"}, {1, 2, 3}},
                         {"# columns: i x y z\n9 1 2 3\n", after_first, {1, 2, 3}},
                         {"# i x y z\n9,1,2,3\n", after_first, {1, 2, 3}},
                         {"1600000000.25 1 2 3\n1600000000.25 4 5 6\n", after_first, {1, 2, 3}},
                         {"7 1.0 2.0 3.0\n2 4.5 5.5 6.5\n30 7.5 8.5 9.5\n", after_first, {1, 2, 3}},
                         {"0.0 1.0 2.0 3.0\n0.1 5.0 2.0 3.0\n0.2 2.0 2.0 3.0\n0.3 7.0 2.0 3.0\n"
                          "0.4 3.0 2.0 3.0\n",
                          after_first,
                          {1, 2, 3}},
                         {"0,1,2\n3,4,5\n", {"0", "1", "2"}, {3, 4, 5}},
                         {"0,1,2\n3,4,5\n", {"field1", "field2", "field3"}, {0, 1, 2}},
                         {"1,1.5,2.5,3.5\n2,4.5,5.5,6.5\n3,7.5,8.5,9.5\n",
                          {"field2", "field3", "field4"},
                          {1.5, 2.5, 3.5}}}) {
    SCOPED_TRACE(text);
    EXPECT_THAT(ReadXyz(text), FailsWith(kInvalid, "--xyz"));
    ASSERT_OK_AND_ASSIGN(std::vector<double> values, ReadXyz(text, xyz));
    values.resize(3);
    EXPECT_EQ(values, first_point);
  }
  EXPECT_THAT(ReadXyz("a,b,c\n1,2,3\n", {"a", "b", "d"}), FailsWith(kInvalid, "no column \"d\""));
}

TEST_F(PointLayoutsTest, RastersLinesAndMapsInMillimetresNeedNoFlag) {
  std::string raster, line, map;
  for (int i = 0; i < 9; ++i) {
    absl::StrAppend(&raster, i, " 0.5 ", i * i, ".5 0.5\n");
    absl::StrAppend(&line, i, ".5 ", 2 * i, ".5 0.5 0.5\n");
    absl::StrAppend(&map, "540000000", i * i, ".5 50000000", i, ".5 0.5 0.5\n");
  }
  for (const std::string& text : {raster, line, map})
    EXPECT_EQ(ReadXyz(text).status(), absl::OkStatus()) << text;
}

TEST_F(PointLayoutsTest, ACountThatIsNotMetIsRefused) {
  EXPECT_THAT(ReadXyz("3\n1 2 3\n4 5 6\n"), FailsWith(kInvalid, "3 promised, 2 present"));
  EXPECT_THAT(ReadXyz("1\n1 2 3\n4 5 6\n"), FailsWith(kInvalid, "1 promised, 2 present"));
}

TEST_F(PointLayoutsTest, APtsFileHasAnIntensityAndAColour) {
  ASSERT_OK_AND_ASSIGN(auto reader, PointReader::Open(File("a.pts", "1\n1 2 3 -900 10 20 30\n")));
  ASSERT_OK(reader.SelectFeatures({"blue", "intensity"}));
  EXPECT_THAT(Numbers(reader.Next().value()), ElementsAre(1, 2, 3, 30, -900));
  EXPECT_EQ(ReadPoints(File("a.pts", "0\n")).value().points.length(), 0);
}

}  // namespace
}  // namespace hashery::formats

#include "client/formats/point_reader.h"

#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "client/formats/arrays/npy.h"
#include "client/formats/bytes/unaligned.h"
#include "client/formats/points.h"
#include "tests/client/folder_test.h"
#include "tests/client/point_fixtures.h"

namespace hashery::formats {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

using NamedFiles = std::vector<std::pair<std::string, std::string>>;

NamedFiles BinaryFiles(int count) {
  return {{"little.ply", PlyFixture("binary_little_endian", count)},
          {"big.ply", PlyFixture("binary_big_endian", count)},
          {"binary.pcd", PcdFixture("binary", count)},
          {"compressed.pcd", PcdFixture("binary_compressed", count)},
          {"old.las", LasFixture(2, 3, count)},
          {"new.las", LasFixture(4, 7, count)},
          {"old.laz", LazFixture(2, 3, count)},
          {"new.laz", LazFixture(4, 7, count)}};
}

NamedFiles AllFiles(int count) {
  NamedFiles files = BinaryFiles(count);
  files.emplace_back("text.ply", PlyFixture("ascii", count));
  files.emplace_back("text.pcd", PcdFixture("ascii", count));
  return files;
}

// The first `width` values of each of the fixture's points, and then `more`.
std::vector<double> Expected(int count, int width, const std::vector<double>& more = {}) {
  std::vector<double> values;
  for (const auto& point : FixturePoints(count)) {
    values.insert(values.end(), point.begin(), point.begin() + width);
    values.insert(values.end(), more.begin(), more.end());
  }
  return values;
}

template <typename T>
std::string Patched(std::string bytes, int offset, T value) {
  Store(value, &bytes[offset]);
  return bytes;
}

std::string Replaced(const std::string& bytes, absl::string_view from, absl::string_view to) {
  return std::string(bytes).replace(bytes.find(std::string(from)), from.size(), std::string(to));
}

class PointReaderTest : public FolderTest {
 protected:
  absl::StatusOr<PointSummary> Check(const std::string& name, const std::string& bytes) {
    HASHERY_ASSIGN_OR_RETURN(PointReader reader, PointReader::Open(File(name, bytes)));
    return reader.Check();
  }
};

TEST_F(PointReaderTest, EveryFormatGivesTheSamePointsInChunksWithOrWithoutItsExtension) {
  for (const auto& [name, bytes] : AllFiles(3000)) {
    for (const std::string& path : {File(name, bytes), File("piped", bytes)}) {
      SCOPED_TRACE(name);
      ASSERT_OK_AND_ASSIGN(PointReader reader, PointReader::Open(path));
      ASSERT_OK(reader.SelectFeatures({"Intensity", "red", "green", "blue"}));
      ASSERT_OK_AND_ASSIGN(const PointSummary summary, reader.Check());
      EXPECT_EQ(summary.count, 3000);
      EXPECT_THAT(summary.bounds.min, ElementsAre(-3, -50, 1.5));
      EXPECT_THAT(summary.bounds.max, ElementsAre(746.75, 0, 1.5));
      std::vector<double> values;
      for (const int length : {1400, 1400, 200, 0}) {
        ASSERT_OK_AND_ASSIGN(const Tensor chunk, reader.Next(1400));
        ASSERT_THAT(chunk.type.shape, ElementsAre(length, 7));
        for (const double value : Numbers(chunk)) values.push_back(value);
        EXPECT_EQ(reader.bytes_read() == reader.bytes_total(), length < 1400);
      }
      EXPECT_EQ(values, Expected(3000, 7));
      EXPECT_THAT(reader.notes(), IsEmpty());
    }
  }
}

TEST_F(PointReaderTest, EveryFormatMayHoldNoPoints) {
  for (const auto& [name, bytes] : AllFiles(0)) {
    ASSERT_OK_AND_ASSIGN(const PointSummary summary, Check(name, bytes));
    EXPECT_TRUE(summary.count == 0 && summary.bounds.empty()) << name;
  }
}

TEST_F(PointReaderTest, EveryLasVersionAndPointFormatReadsTheSameCompressedOrNot) {
  for (int minor = 0; minor <= 5; ++minor) {
    for (int format = minor == 5 ? 6 : 0; format <= std::array{1, 1, 3, 5, 10, 10}[minor];
         ++format) {
      const bool has_color = (0b10110101100 >> format & 1) != 0;
      for (const auto make : {LasFixture, LazFixture}) {
        SCOPED_TRACE(absl::StrCat("1.", minor, " format ", format));
        ASSERT_OK_AND_ASSIGN(const PointCloud cloud,
                             ReadPoints(File("a.las", make(minor, format, 120))));
        EXPECT_EQ(cloud.points.type.dtype, DType::kFloat64);
        EXPECT_EQ(Numbers(cloud.points), Expected(120, has_color ? 7 : 4, {9}));
      }
    }
  }
}

TEST_F(PointReaderTest, BinaryDataStartsAfterAHeaderWithAnyLineEnds) {
  const std::string bytes = PlyFixture("binary_little_endian", 5);
  const size_t end = bytes.find("end_header\n") + 11;
  for (const char* line_end : {"\r\n", "\r", " \n"}) {
    const std::string header = absl::StrReplaceAll(bytes.substr(0, end), {{"\n", line_end}});
    ASSERT_OK_AND_ASSIGN(const PointCloud cloud,
                         ReadPoints(File("a.ply", header + bytes.substr(end))));
    EXPECT_EQ(Numbers(cloud.points), Expected(5, 7));
  }
}

TEST_F(PointReaderTest, PointsAreFloat32OnlyIfThatHoldsEveryField) {
  const auto read = [&](const char* type) {
    const std::string text = absl::StrCat(
        "ply\nformat ascii 1.0\nelement vertex 1\nproperty float X\nproperty float Y\n"
        "property list uchar int seen\nproperty float Z\nproperty ",
        type, " scalar_Label\nend_header\n0.1 2 2 7 7 3 16777217\n");
    return ReadPoints(File("a.ply", text)).value();
  };
  EXPECT_THAT(read("float").columns, ElementsAre("x", "y", "z", "label"));
  EXPECT_EQ(read("float").points.type.dtype, DType::kFloat32);
  for (const char* type : {"double", "uint"}) {
    EXPECT_THAT(Numbers(read(type).points), ElementsAre(0.1F, 2, 3, 16777217));
  }
}

TEST_F(PointReaderTest, APcdColourStoredAsAFloatIsItsBitsAndAVectorIsNumbered) {
  ASSERT_OK_AND_ASSIGN(const PointCloud cloud,
                       ReadPoints(File("a.pcd",
                                       "FIELDS x y z rgb h\nSIZE 4 4 4 4 1\nTYPE F F F F I\n"
                                       "COUNT 1 1 1 1 2\nPOINTS 1\nDATA ascii\n"
                                       "1 2 3 4.2108e+06 -4 5")));
  EXPECT_THAT(cloud.columns, ElementsAre("x", "y", "z", "red", "green", "blue", "h_0", "h_1"));
  EXPECT_THAT(Numbers(cloud.points), ElementsAre(1, 2, 3, 128, 128, 224, -4, 5));
}

TEST_F(PointReaderTest, ABinaryFileCutAnywhereIsRefusedByName) {
  for (const auto& [name, bytes] : BinaryFiles(4)) {
    // A LAZ file ends with the sizes of its chunks, which are not needed.
    const size_t needed = bytes.size() - (name.ends_with(".laz") ? 8 : 0);
    for (size_t size = 0; size < needed; ++size) {
      ASSERT_THAT(Check(name, bytes.substr(0, size)), FailsWith(kInvalid, name + ": ")) << size;
    }
  }
}

TEST_F(PointReaderTest, AFaultIsNamed) {
  const std::string ply = PlyFixture("ascii", 3), pcd = PcdFixture("ascii", 3);
  const std::string binary_ply = PlyFixture("binary_little_endian", 3);
  const std::string las = LasFixture(2, 3, 1065), laz = LazFixture(2, 3, 120);
  const std::string layered = LazFixture(4, 6, 120);
  const int first_layer = Load<int32_t>(&layered[96]) + 8 + 33 + 4;
  const std::string compressed = PcdFixture("binary_compressed", 3);
  const auto counted = [](const std::string& bytes, const std::string& count) {
    return Replaced(Replaced(bytes, "HEIGHT 3", "HEIGHT " + count), "POINTS 3", "POINTS " + count);
  };
  const int runs = static_cast<int>(compressed.find("compressed\n")) + 19;
  for (const auto& [name, bytes, message] : std::vector<std::array<std::string, 3>>{
           {"a.las", las.substr(0, las.size() - 37), "1,065 points promised, 1,064 present"},
           {"a.las", Patched(LasFixture(4, 6, 1), 247, ~0ULL), "promised, 1 present"},
           {"a.las", Patched<uint8_t>(las, 25, 6), "got LAS version 1.6"},
           {"a.las", Patched<uint16_t>(las, 105, 20), "expected at least 34 for point format 3"},
           {"a.las", Patched(las, 139, 0.0), "got the scale 0 and offset 1e+06 for y"},
           {"a.las", "version https", "not a LAS or LAZ file"},
           {"a.laz", laz.substr(0, 600), "cut short"},
           {"a.laz", Patched(laz, 107, ~0U), "promised, at most 150 present"},
           {"a.laz", Patched(laz, 107, 125), "its header is wrong"},
           {"a.laz", Patched(laz, 107, 110), "its header is wrong"},
           {"a.laz", Patched(layered, 247, 121), "121 points promised, 120 present"},
           {"a.laz", Patched(layered, 247, 119), "119 points promised, 120 present"},
           {"a.laz", Patched(layered, first_layer, 1 << 30), "is damaged"},
           {"a.laz", Patched(laz, 450, 0x55aa55aa), "damaged"},
           {"a.ply", Replaced(binary_ply, "vertex 3", "vertex 9000000000000000000"),
            "9,000,000,000,000,000,000 points promised, 3 present"},
           {"a.ply", ply.substr(0, ply.rfind("2 0 1")), "1 \"edge\" elements promised, 0 present"},
           {"a.ply", ply + "1 2 3\n", "the header's count is too low"},
           {"a.ply", Replaced(ply, "float x", "float u"), "expected one each of x, y and z"},
           {"a.ply", Replaced(ply, "float x", "real x"), "line 9: got \"property real x\""},
           {"a.ply", Replaced(ply, " -2.75", ""), "expected the 7 values of \"vertex\" 2"},
           {"a.pcd", counted(pcd, "4000000000"), "4,000,000,000 points promised, 3 present"},
           {"a.pcd", counted(pcd, "2"), "the header's count is too low"},
           {"a.pcd", counted(PcdFixture("binary", 3), "4"), "4 points promised, 3 present"},
           {"a.pcd", counted(compressed, "4"), "4 points promised, 3 present"},
           {"a.pcd", Patched<uint8_t>(compressed, runs, 0x3f), "the compressed data is damaged"},
           {"a.pcd", Replaced(pcd, "POINTS 3", "POINTS 2"), "expected WIDTH times HEIGHT, 3"},
           {"a.pcd", Replaced(pcd, "SIZE 4 4", "SIZE 4"), "SIZE: got 5 values, expected 6"},
           {"a.pcd", Replaced(pcd, "-2.75", "west"), "line 13, column \"x\": got \"west\""},
           {"a.bin", std::string(17, 0), "got 17 bytes, expected a multiple of 16"}}) {
    EXPECT_THAT(Check(name, bytes), FailsWith(kInvalid, message));
  }
}

TEST_F(PointReaderTest, ALazFileWithAnErasedStretchIsRefused) {
  const std::string sound = LazFixture(2, 3, 50);
  const int64_t first_point = Load<int32_t>(&sound[96]) + 8;
  const auto table = Load<int64_t>(&sound[first_point - 8]);
  for (int64_t from = first_point + 37; from < table - 16; ++from) {
    const std::string erased = std::string(sound).replace(from, table - from, table - from, '\xff');
    EXPECT_THAT(Check("a.laz", erased), FailsWith(kInvalid, "damaged")) << from;
  }
}

TEST_F(PointReaderTest, BinaryPointsBeyondTheHeadersCountAreRefusedAndOtherBytesGetANote) {
  EXPECT_THAT(ReadPoints(File("a.las", Patched(LasFixture(2, 0, 3), 107, 1))),
              FailsWith(kInvalid, "2 more points follow"));
  ASSERT_OK_AND_ASSIGN(const PointCloud cloud,
                       ReadPoints(File("a.las", LasFixture(2, 0, 3) + std::string(30, 'x'))));
  EXPECT_THAT(cloud.notes, ElementsAre(HasSubstr("a.las: ignored 30 bytes after the points")));
}

TEST_F(PointReaderTest, OfTwoLasCountsThatDifferTheLegacyOneHolds) {
  for (const auto make : {LasFixture, LazFixture}) {
    ASSERT_OK_AND_ASSIGN(const PointCloud cloud,
                         ReadPoints(File("a.las", Patched(make(4, 0, 3), 247, 2))));
    EXPECT_EQ(Numbers(cloud.points), Expected(3, 4, {9}));
    EXPECT_THAT(cloud.notes, ElementsAre(HasSubstr("counts both 3 and 2 points")));
  }
}

TEST_F(PointReaderTest, WithheldLasPointsHaveNoPositionAndAreCounted) {
  for (const int format : {1, 6}) {
    std::string las = LasFixture(4, format, 3);
    las[Load<int32_t>(&las[96]) + Load<uint16_t>(&las[105]) + 15] |= format < 6 ? '\x80' : '\x04';
    for (const std::string& bytes : {las, Laz(las)}) {
      ASSERT_OK_AND_ASSIGN(const PointCloud cloud, ReadPoints(File("a.las", bytes)));
      for (int i = 0; i < 3; ++i) {
        EXPECT_EQ(std::isnan(PositionAt(cloud.points.view(), i)[0]), i == 1) << format;
      }
      EXPECT_THAT(cloud.notes, ElementsAre(HasSubstr("1 of its points are flagged as withheld")));
    }
  }
}

TEST_F(PointReaderTest, APcdFieldMayBeABool) {
  const std::string header = "FIELDS x y z seen\nSIZE 1 1 1 1\nTYPE U U U B\nPOINTS 1\nDATA ";
  for (const char* data : {"ascii\n2 3 4 1\n", "binary\n\2\3\4\1"}) {
    ASSERT_OK_AND_ASSIGN(const PointCloud cloud, ReadPoints(File("a.pcd", header + data)));
    EXPECT_THAT(Numbers(cloud.points), ElementsAre(2, 3, 4, 1));
  }
}

TEST_F(PointReaderTest, AFeatureThatHoldsTextIsRefusedByItsLine) {
  ASSERT_OK_AND_ASSIGN(PointReader reader,
                       PointReader::Open(File("a.csv", "x,y,z,Heat\n1,2,3,n/a\n")));
  EXPECT_THAT(reader.SelectFeatures({"heat"}),
              FailsWith(kInvalid, R"(line 2, column "Heat": got "n/a")"));
}

TEST_F(PointReaderTest, FeaturesGoByNameOrWithoutNamesByPosition) {
  ASSERT_OK_AND_ASSIGN(PointReader named,
                       PointReader::Open(File("a.csv", "T;Z (m);X;Y;R\n9;3;1;2;0,5\n")));
  EXPECT_THAT(named.SelectFeatures({"intensity"}),
              FailsWith(kInvalid, "\"t\", \"red\", expected one named \"intensity\""));
  ASSERT_OK(named.SelectFeatures({"red", "t"}));
  EXPECT_THAT(Numbers(named.Next().value()), ElementsAre(1, 2, 3, 0.5, 9));

  ASSERT_OK_AND_ASSIGN(PointReader bare, PointReader::Open(File("a.xyz", "1 2 3 4 5\n")));
  EXPECT_THAT(bare.SelectFeatures({"a", "b", "c"}), FailsWith(kInvalid, "one named \"c\""));
  ASSERT_OK(bare.SelectFeatures({"heat"}));
  EXPECT_THAT(Numbers(bare.Next().value()), ElementsAre(1, 2, 3, 4));
}

TEST_F(PointReaderTest, AChunkOfAHugeFileIsBounded) {
  const TensorType type{DType::kFloat32, {1'000'000'000, 4}};
  const std::string path = File("a.npy", NpyHeader(type));
  std::filesystem::resize_file(path, NpyHeader(type).size() + type.bytes());
  ASSERT_OK_AND_ASSIGN(PointReader reader, PointReader::Open(path));
  EXPECT_EQ(reader.Next().value().type.bytes(), PointReader::kLargestChunkBytes);
  EXPECT_THAT(reader.ReadAll(1 << 20), FailsWith(absl::StatusCode::kResourceExhausted, "a.npy"));
  EXPECT_THAT(reader.Check([](int64_t, int64_t) { return absl::CancelledError("enough"); }),
              FailsWith(absl::StatusCode::kCancelled, "enough"));
}

class RealPointFilesTest : public PointReaderTest {
 protected:
  void SetUp() override {
    PointReaderTest::SetUp();
    const char* folder = std::getenv("HASHERY_SAMPLE_DIR");
    if (folder == nullptr || *folder == 0) GTEST_SKIP() << "HASHERY_SAMPLE_DIR is not set";
    samples_ = absl::StrCat(folder, "/");
  }

  Tensor Positions(const std::string& name) {
    PointReader reader = PointReader::Open(samples_ + name).value();
    EXPECT_EQ(reader.SelectFeatures({}), absl::OkStatus());
    return reader.ReadAll(1 << 30).value();
  }

  std::string samples_;
};

TEST_F(RealPointFilesTest, EachHasItsKnownCountBoundsAndMean) {
  const auto files = nlohmann::json::parse(Contents(samples_ + "files.json"));
  int checked = 0;
  for (const auto& [name, known] : files.items()) {
    if (!known.contains("points")) continue;
    SCOPED_TRACE(name);
    ++checked;
    ASSERT_OK_AND_ASSIGN(PointReader reader, PointReader::Open(samples_ + name));
    ASSERT_OK_AND_ASSIGN(const PointSummary summary, reader.Check());
    EXPECT_EQ(summary.count, known["points"].get<int64_t>());
    EXPECT_THAT(reader.notes(), IsEmpty());
    const Tensor points = Positions(name);
    std::array<long double, 3> sum{};
    int64_t finite = 0;
    for (int64_t i = 0; i < points.length(); ++i) {
      const Position point = PositionAt(points.view(), i);
      if (!std::isfinite(point[0] + point[1] + point[2])) continue;
      ++finite;
      for (int axis = 0; axis < 3; ++axis) sum[axis] += point[axis];
    }
    ASSERT_EQ(finite, known["finite"].get<int64_t>());
    for (int axis = 0; axis < 3 && finite > 0; ++axis) {
      EXPECT_EQ(summary.bounds.min[axis], known["min"][axis].get<double>());
      EXPECT_EQ(summary.bounds.max[axis], known["max"][axis].get<double>());
      const double mean = known["mean"][axis];
      EXPECT_NEAR(sum[axis] / finite, mean, 1e-12 * std::max(std::abs(mean), 1.0));
    }
  }
  EXPECT_GT(checked, 40);
}

TEST_F(RealPointFilesTest, OneCloudInSeveralFormatsIsTheSame) {
  for (const char* name : {"made_ros_padding.pcd", "made_crlf_binary.ply", "made_crlf_ascii.ply"}) {
    EXPECT_TRUE(Positions(absl::StrCat("formats/", name)) == Positions("formats/made_f32.npy"))
        << name;
  }
  const auto all = [&](const char* name) { return ReadPoints(samples_ + name).value().points; };
  EXPECT_TRUE(all("formats/laspy_simple.laz") == all("formats/laspy_simple.las"));
  EXPECT_TRUE(all("formats/pypcd4_binary_compressed.pcd") == all("formats/pypcd4_ascii.pcd"));
}

TEST_F(RealPointFilesTest, ALasFileLessItsLastRecordIsRefused) {
  const std::string bytes = Contents(samples_ + "formats/laspy_simple.las");
  EXPECT_THAT(Check("cut.las", bytes.substr(0, bytes.size() - 34)),
              FailsWith(kInvalid, "1,065 points promised, 1,064 present"));
}

}  // namespace
}  // namespace hashery::formats

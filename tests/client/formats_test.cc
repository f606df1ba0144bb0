#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>

#include "client/formats/arrays/npy.h"
#include "client/formats/arrays/values.h"
#include "client/formats/output.h"
#include "client/formats/points.h"
#include "client/formats/records.h"
#include "engine/core/internal/names.h"
#include "tests/client/folder_test.h"

// tests/e2e/cli/test_cli_files.py covers the files that NumPy writes and reads.

namespace hashery::formats {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <typename T>
std::vector<T> Values(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

template <typename T>
Tensor TensorOf(const std::vector<T>& values, Shape shape = {}) {
  return Tensor::CopyOf(TensorView::Of(values, std::move(shape)));
}

std::string Utf16(absl::string_view ascii, bool big_endian) {
  std::string bytes;
  for (const char c : ascii) bytes += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return bytes;
}

class FormatsTest : public FolderTest {
 protected:
  absl::StatusOr<Records> Read(const std::string& path, const RecordOptions& options = {}) {
    HASHERY_ASSIGN_OR_RETURN(RecordReader reader, RecordReader::Open(path, table_, options));
    notes_ = reader.notes();
    return reader.ReadAll(int64_t{1} << 30);
  }
  absl::StatusOr<Records> ReadCsv(const std::string& text, const RecordOptions& options = {}) {
    return Read(File("in.csv", text), options);
  }

  TableSpec table_{.key = {DType::kInt64}, .columns = {{"score", {DType::kFloat32}}}};
  std::vector<std::string> notes_;
};

TEST_F(FormatsTest, CsvAsPeopleSaveItReadsLikeACleanFile) {
  const std::string clean = "id,score\n9007199254740993,1.5\n-7,0.25\n";
  for (const std::string& text : std::vector<std::string>{
           clean,
           "\xef\xbb\xbf" + clean,
           "\xff\xfe" + Utf16(clean, false),
           "\xfe\xff" + Utf16(clean, true),
           "id,score\r\n9007199254740993,1.5\r\n-7,0.25",
           "id,score\r9007199254740993,1.5\r-7,0.25\r",
           "\"id\",\"score\"\n\"9007199254740993\",\"1,5\"\n\"-7\",\"0,25\"\n",
           "sep=;\nid;score\n9007199254740993;1,5\n-7;0,25\n",
           "9007199254740993;1,5\n-7;0,25\n",
           "9007199254740993,1.5\n-7,0.25\n",
           "ID\tScore\n9007199254740993\t1.5\n-7\t0.25\n",
           "# id score\n  9007199254740993   1.5\n# a remark\n-7 0.25\n",
           "# score id\n# a remark\n1.5 9007199254740993\n0.25 -7\n",
           "id,score\n9007199254740993,1.5\n# 8,2.5\n-7,0.25\n",
           "note,id,score\na,9007199254740993,1.5\n# one, two, three\n\"# 1\",-7,0.25\n",
           "2024 users,\n\n SCORE , Id \n1.5, 9007199254740993\n,\n\n0.25,-7\n,\n",
           "Users\n9007199254740993,1.5\n-7,0.25\n",
           ",user,score,\n0,=\"9007199254740993\",15e-1,\n1,-7.0,+.25,\n",
           "id,note,score\n9007199254740993,\"a, \"\"b\"\"\nc\",1.5\n-7,d;e,0.25\n",
       }) {
    SCOPED_TRACE(text);
    ASSERT_OK_AND_ASSIGN(const Records records, ReadCsv(text));
    EXPECT_THAT(Values<int64_t>(records.keys), ElementsAre(9007199254740993, -7));
    ASSERT_EQ(records.columns.size(), 1U);
    EXPECT_THAT(Values<float>(records.columns[0].values), ElementsAre(1.5, 0.25));
  }
}

TEST_F(FormatsTest, BadCsvGetsAMessageWithTheLineAndTheCause) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"id\n1\n9.0072E+15\n",
            R"(in.csv: line 3, column "id": got "9.0072E+15", a float that)"},
           {"id\n1.23457E+11\n", "may have lost digits"},
           {"id\n9007199254740992.0\n", "may have lost digits"},
           {"1\n2.5\n", R"(line 2, field 1: got "2.5", expected a whole number)"},
           {"n/a\n3\n", R"(line 1, field 1: got "n/a")"},
           {"NULL\n3\n", R"(line 1, field 1: got "NULL")"},
           {"about 12\n3\n", R"(line 1, field 1: got "about 12")"},
           {"12x\n3\n", R"(line 1, field 1: got "12x")"},
           {"id\n1\n#N/A\n", R"(line 3, column "id": got "#N/A")"},
           {"id\n9223372036854775808\n", "to 9223372036854775807 (int64)"},
           {"id\n99999999999999999999999\n", "to 9223372036854775807 (int64)"},
           {"id;score\n1.000;2\n", "no fraction or thousands separator"},
           {"id\n1,234\n2,345\n", "line 2: got 2 fields, expected 1"},
           {"id,score\n1,1e39\n", "expected a number in the range of float32"},
           {"id,score\n1,\n2,3\n", R"(line 2, column "score": got an empty field)"},
           {"id,score\n1,2\n3,4\n5\n", "line 4: got 1 field, expected 2"},
           {"id,score\n1,2\n3,\"4\n", "line 3: a quote opens and never closes"},
           {"note,id\nfan,1\n# 1 fan,2\n", "line 3: it starts like a comment"},
           {"url,id\n//host/a,1\n//host/b,2\n", "line 2: it starts like a comment"},
           {"id\tscore\n1\t1,234\n", "could have a decimal mark or a thousands separator"},
           {"id;score\n1;0,5\n2;1.234\n", "use one decimal mark"},
           {"id,score,score\n1,2,3\n", "appears more than once"},
           {"user,item,score\n1,2,3\n", "choose with --key-column"},
           {"1,2,3\n", "line 1: got 3 fields, expected 1 for the key or 2"},
           {std::string("123\n4\0\n", 7), "line 2: got binary data"},
       }) {
    EXPECT_THAT(ReadCsv(text), FailsWith(kInvalid, message)) << text;
  }
}

TEST_F(FormatsTest, Utf16NeedsItsByteOrderMark) {
  for (const bool big_endian : {false, true}) {
    EXPECT_THAT(ReadCsv(Utf16("id\n5\n", big_endian)),
                FailsWith(kInvalid, "UTF-16 with no byte order mark, expected text; save it as"));
  }
  for (const std::string& end : {std::string("7"), std::string("\0\xd8"
                                                               "7\0",
                                                               4)}) {
    EXPECT_THAT(ReadCsv("\xff\xfe" + Utf16("id\n5\n", false) + end),
                FailsWith(kInvalid, "line 3: its UTF-16 is damaged or cut short"));
  }
}

TEST_F(FormatsTest, AUtf16CharacterMaySpanTwoChunks) {
  const std::string face("\x3d\xd8\0\xde", 4);
  for (const char* start : {"note,id\n", "notes,id\n"}) {
    std::string bytes = "\xff\xfe" + Utf16(start, false);
    for (int i = 0; i < 40'000; ++i) bytes += face;
    ASSERT_OK_AND_ASSIGN(const Records records, ReadCsv(bytes + Utf16(",5\n", false)));
    EXPECT_THAT(Values<int64_t>(records.keys), ElementsAre(5));
  }
  EXPECT_THAT(ReadCsv("\xff\xfe" + Utf16("id\n", false) + face),
              FailsWith(kInvalid, Quoted("\U0001f600")));
}

TEST_F(FormatsTest, AColumnUnderAnotherNameIsRefusedUnlessThatIsAllowed) {
  for (const char* text : {"id,scores\n1,2\n", "id,note,value\n1,fine,2\n"}) {
    EXPECT_THAT(ReadCsv(text), FailsWith(kInvalid, R"(no values for column "score", and the)"));
    ASSERT_OK_AND_ASSIGN(const Records records, ReadCsv(text, {.ignore_extra_fields = true}));
    EXPECT_TRUE(records.columns.empty());
  }
  ASSERT_OK(ReadCsv("id,note\n1,fine\n"));
  ASSERT_OK(ReadCsv("id,scores\n1,2\n", {.keys_only = true}));

  table_.columns = {{"v", {DType::kFloat32, {3}}}};
  for (const char* text : {"id,vector\n1,[1 2 3]\n", "id,a,b,c\n1,1,2,3\n", "id,0,1\n1,1,2\n"}) {
    EXPECT_THAT(ReadCsv(text), FailsWith(kInvalid, "--ignore-extra-fields")) << text;
  }
  ASSERT_OK(ReadCsv("id,label\n1,0\n"));
  const std::vector<int64_t> key = {1}, vector = {1, 2, 3};
  ASSERT_OK(WriteArrays(
      Path("a.npz"), {{"keys", TensorView::Of(key)}, {"vectors", TensorView::Of(vector, {1, 3})}}));
  EXPECT_THAT(Read(Path("a.npz")), FailsWith(kInvalid, R"(no column for "vectors")"));
}

TEST_F(FormatsTest, PandasNumberedFieldsFillAVector) {
  table_.columns = {{"v", {DType::kFloat32, {2}}}};
  EXPECT_THAT(ReadCsv("0,1,2\n501,0.5,0.25\n"), FailsWith(kInvalid, "pass --key-column 0"));
  EXPECT_THAT(ReadCsv(",0,1\n501,0.5,0.25\n"), FailsWith(kInvalid, "name it \"key\""));
  for (const auto& [text, key] : {std::pair("id,0,1\n501,0.5,0.25\n", ""),
                                  {"key,0,1\n501,0.5,0.25\n", ""},
                                  {"0,1,2\n501,0.5,0.25\n", "0"},
                                  {",0,1,2\n0,501,0.5,0.25\n", "0"}}) {
    SCOPED_TRACE(text);
    ASSERT_OK_AND_ASSIGN(const Records records, ReadCsv(text, {.key_column = key}));
    EXPECT_THAT(Values<int64_t>(records.keys), ElementsAre(501));
    EXPECT_THAT(Values<float>(records.columns.at(0).values), ElementsAre(0.5, 0.25));
  }
  ASSERT_OK_AND_ASSIGN(const Records whole, ReadCsv("0,1,2\n3,4,5\n"));
  EXPECT_THAT(Values<int64_t>(whole.keys), ElementsAre(0, 3));
}

TEST_F(FormatsTest, IntegersAreReadToTheEndsOfTheirRange) {
  ASSERT_OK_AND_ASSIGN(Records records, ReadCsv("-9223372036854775808\n1.250000e+02\n"));
  EXPECT_THAT(Values<int64_t>(records.keys), ElementsAre(INT64_MIN, 125));
  table_.key = {DType::kUint64};
  ASSERT_OK_AND_ASSIGN(records, ReadCsv("18446744073709551615\n0\n"));
  EXPECT_THAT(Values<uint64_t>(records.keys), ElementsAre(UINT64_MAX, 0U));
  EXPECT_THAT(ReadCsv("-1\n"), FailsWith(kInvalid, "from 0 to"));
}

TEST_F(FormatsTest, VectorsComeFromNumberedFieldsOrOneList) {
  table_ = {.key = {DType::kInt32, {2}}, .columns = {{"v", {DType::kInt16, {2}}}}};
  for (const char* text : {"key[0],key[1],v[0],v[1]\n1,2,3,4\n", "V_2,V_1,x,y\n4,3,1,2\n",
                           "key,v\n\"(1, 2)\",[3 4]\n", "1,2,3,4\n"}) {
    SCOPED_TRACE(text);
    ASSERT_OK_AND_ASSIGN(const Records records, ReadCsv(text));
    EXPECT_THAT(Values<int32_t>(records.keys), ElementsAre(1, 2));
    EXPECT_THAT(Values<int16_t>(records.columns.at(0).values), ElementsAre(3, 4));
  }
  ASSERT_OK_AND_ASSIGN(const Records named, ReadCsv("a,b,c\n1,2,3\n", {.key_column = "c,a"}));
  EXPECT_THAT(Values<int32_t>(named.keys), ElementsAre(3, 1));
  EXPECT_THAT(notes_, ElementsAre(HasSubstr(R"(ignored "b")"), HasSubstr(R"(no values for "v")")));
  EXPECT_THAT(ReadCsv("x,y,v0,v1,v2\n1,2,3,4,5\n"), FailsWith(kInvalid, "got 3 fields"));
}

TEST_F(FormatsTest, WhatIsWrittenReadsBackInBatches) {
  table_.columns = {{"v", {DType::kFloat64, {2}}}};
  std::mt19937_64 random(1);
  std::vector<int64_t> keys(5000);
  std::vector<double> values(2 * keys.size());
  for (int64_t& key : keys) key = static_cast<int64_t>(random());
  for (double& value : values) value = std::normal_distribution<>(0, 1e6)(random);

  for (const char* name : {"out.csv", "out.npz"}) {
    ASSERT_OK(WriteArrays(
        Path(name), {{"key", TensorView::Of(keys)}, {"v", TensorView::Of(values, {5000, 2})}}));
    ASSERT_OK_AND_ASSIGN(RecordReader reader, RecordReader::Open(Path(name), table_));
    std::string read_keys;
    std::string read_values;
    for (const int64_t expected : {2048, 2048, 904, 0}) {
      ASSERT_OK_AND_ASSIGN(const Records batch, reader.Next(2048));
      EXPECT_EQ(batch.size(), expected);
      read_keys += batch.keys.data;
      read_values += batch.columns.at(0).values.data;
    }
    EXPECT_TRUE(read_keys == TensorOf(keys).data) << name;
    EXPECT_TRUE(read_values == TensorOf(values).data) << name;
  }
}

TEST_F(FormatsTest, FailedWriteKeepsTheOldFileAndLeavesNoOther) {
  const std::string path = File("out.csv", "old");
  const std::vector<int64_t> one = {1};
  const std::vector<int64_t> two = {1, 2};
  EXPECT_THAT(WriteArrays(path, {{"a", TensorView::Of(one)}, {"b", TensorView::Of(two)}}),
              FailsWith(kInvalid, "different lengths"));
  EXPECT_EQ(std::filesystem::file_size(path), 3U);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_), {}), 1);
}

TEST_F(FormatsTest, FortranOrderIsTransposedAcrossBatches) {
  table_ = {.key = {DType::kInt32, {2}}};
  std::string header = NpyHeader({DType::kInt32, {3, 2}});
  header.replace(header.find("False"), 5, "True ");
  const std::string path = File("f.npy", header + TensorOf<int32_t>({1, 3, 5, 2, 4, 6}).data);
  ASSERT_OK_AND_ASSIGN(RecordReader reader, RecordReader::Open(path, table_));
  ASSERT_OK_AND_ASSIGN(const Records first, reader.Next(2));
  ASSERT_OK_AND_ASSIGN(const Records second, reader.Next(2));
  EXPECT_THAT(Values<int32_t>(first.keys), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(Values<int32_t>(second.keys), ElementsAre(5, 6));
}

TEST_F(FormatsTest, NpyCutAnywhereOrOverstatedIsRefusedByName) {
  const std::string whole = NpyHeader({DType::kInt64, {2}}) + std::string(16, '\1');
  ASSERT_OK(Read(File("k.npy", whole)));
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(Read(File("k.npy", whole.substr(0, size))), FailsWith(kInvalid, "k.npy: "));
  }
  EXPECT_THAT(Read(File("k.npy", NpyHeader({DType::kInt64, {int64_t{1} << 40}}))),
              FailsWith(kInvalid, "8796093022208 bytes, and 0 are present"));
  EXPECT_THAT(Read(File("k.npy", NpyHeader({DType::kInt64, {INT64_MAX, INT64_MAX}}))),
              FailsWith(kInvalid, "overflows"));
}

TEST_F(FormatsTest, NpyHeaderMaySpellItsTypeInAnyOfNumpysWays) {
  for (const char* type : {"i2", "=i2", "h", "<h", "int16"}) {
    const std::string header =
        absl::StrCat("{\"shape\":(1L ,),'fortran_order':False,'descr':'", type, "'}\n");
    std::string start = NpyHeader({DType::kInt16, {1}}).substr(0, 10);
    start[8] = static_cast<char>(header.size());
    ASSERT_OK_AND_ASSIGN(const Records records, Read(File("k.npy", start + header + "\xfe\xff")));
    EXPECT_THAT(Values<int64_t>(records.keys), ElementsAre(-2)) << type;
  }
}

TEST_F(FormatsTest, SafetensorsHeaderMayBePaddedAtBothEnds) {
  const std::string header = R"(  {"keys":{"dtype":"I8","shape":[1],"data_offsets":[0,1]}} )";
  const std::string length = TensorOf<int64_t>({std::ssize(header)}).data;
  ASSERT_OK_AND_ASSIGN(const Records records, Read(File("k.safetensors", length + header + "\7")));
  EXPECT_THAT(Values<int64_t>(records.keys), ElementsAre(7));
}

TEST_F(FormatsTest, RawKeysHaveTheTypeOfTheirExtensionOrOfTheTable) {
  const std::string bytes = TensorOf<int32_t>({-1, 0}).data;
  ASSERT_OK_AND_ASSIGN(const Records named, Read(File("k.i32", bytes)));
  EXPECT_THAT(Values<int64_t>(named.keys), ElementsAre(-1, 0));
  ASSERT_OK_AND_ASSIGN(const Records plain, Read(File("k.bin", bytes)));
  EXPECT_THAT(Values<int64_t>(plain.keys), ElementsAre(0xffffffff));
  EXPECT_THAT(Read(File("k.u64", std::string(8, '\xff'))),
              FailsWith(kInvalid, "position 0: got 18446744073709551615"));
}

TEST_F(FormatsTest, ReadAllStopsAtItsLimit) {
  ASSERT_OK_AND_ASSIGN(auto reader, RecordReader::Open(File("k.bin", std::string(80, 1)), table_));
  EXPECT_THAT(reader.ReadAll(79), FailsWith(absl::StatusCode::kResourceExhausted, "79 B"));
}

TEST_F(FormatsTest, RawPointsHaveFourFieldsOrFiveOrWhatIsAsked) {
  const auto shape = [&](const char* name, const PointOptions& options) {
    return ReadPoints(File(name, std::string(80, 0)), options).value().points.type.shape;
  };
  EXPECT_THAT(shape("a.bin", {}), ElementsAre(5, 4));
  EXPECT_THAT(shape("a.PCD.bin", {}), ElementsAre(4, 5));
  EXPECT_THAT(shape("a.pcd.bin", {.fields = 10}), ElementsAre(2, 10));
}

TEST_F(FormatsTest, TextPointsHaveThePositionFirst) {
  for (const char* text : {"label,i,Z,Y,X\ncar,4,3,2,4320978.61\n", "4320978.61 2 3 4\n",
                           "//X;Y;Z;I\n4320978,61;2;3;4\n", "#x z y i\n4320978.61 3 2 4\n"}) {
    ASSERT_OK_AND_ASSIGN(const PointCloud cloud, ReadPoints(File("p.txt", text)));
    EXPECT_THAT(Values<double>(cloud.points), ElementsAre(4320978.61, 2, 3, 4)) << text;
  }
}

TEST(ConvertTest, LossyConversionsAreRefused) {
  EXPECT_THAT(
      Convert(TensorOf<int32_t>({1, 2, 3, 128}, {2, 2}), DType::kInt8, 10),
      FailsWith(kInvalid, "position 11: got 128, expected a whole number from -128 to 127"));
  EXPECT_THAT(Convert(TensorOf<double>({1.5}), DType::kInt64), FailsWith(kInvalid, "got 1.5"));
  EXPECT_THAT(Convert(TensorOf<double>({NAN}), DType::kInt64), FailsWith(kInvalid, "got nan"));
  EXPECT_THAT(Convert(TensorOf<float>({0x1p24}), DType::kInt64), FailsWith(kInvalid, "be exact"));
  EXPECT_THAT(Convert(TensorOf<float>({65520}), DType::kFloat16), FailsWith(kInvalid, "float16"));
  EXPECT_THAT(Convert(TensorOf<int64_t>({2}), DType::kBool), FailsWith(kInvalid, "got 2"));
}

TEST(ConvertTest, ADoubleBesideATieIsRoundedOnceToAHalf) {
  for (const auto& [dtype, step] :
       {std::pair(DType::kFloat16, 0x1p-10), {DType::kBfloat16, 0x1p-7}}) {
    const double low_tie = 1 + step / 2, high_tie = low_tie + step;
    const Tensor wide =
        TensorOf<double>({low_tie, low_tie + 0x1p-40, -high_tie + 0x1p-40, high_tie, 1e-300});
    ASSERT_OK_AND_ASSIGN(const Tensor narrow, Convert(wide, dtype));
    EXPECT_THAT(Values<double>(Convert(narrow, DType::kFloat64).value()),
                ElementsAre(1, 1 + step, -1 - step, 1 + 2 * step, 0));
    EXPECT_THAT(Convert(TensorOf<double>({1e300}), dtype), FailsWith(kInvalid, "got 1e+300"));
  }
}

TEST(ConvertTest, EveryBfloat16IsTheTopHalfOfItsFloat32) {
  std::vector<uint16_t> halves;
  std::vector<uint32_t> singles;
  for (uint32_t bits = 0; bits <= 0xffff; ++bits) {
    if ((bits & 0x7fff) > 0x7f80) continue;  // A NaN's payload is not kept.
    halves.push_back(bits);
    singles.push_back(bits << 16);
  }
  Tensor tensor = TensorOf(halves);
  tensor.type.dtype = DType::kBfloat16;
  ASSERT_OK_AND_ASSIGN(const Tensor wide, Convert(tensor, DType::kFloat32));
  EXPECT_TRUE(wide.data == TensorOf(singles).data);
  ASSERT_OK_AND_ASSIGN(const Tensor narrow, Convert(wide, DType::kBfloat16));
  EXPECT_TRUE(narrow.data == tensor.data);
}

}  // namespace
}  // namespace hashery::formats

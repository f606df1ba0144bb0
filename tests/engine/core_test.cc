#include "engine/core/byte_size.h"
#include "engine/core/names.h"
#include "engine/core/table_spec.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

auto IsInvalid(const char* text) { return FailsWith(absl::StatusCode::kInvalidArgument, text); }

TEST(Tensor, AShapeThatOverflowsIsRefusedEvenWithAnEmptyAxis) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  EXPECT_THAT((TensorType{DType::kInt8, {kHuge, kHuge}}.CheckedBytes()), IsInvalid("overflows"));
  EXPECT_THAT((TensorType{DType::kInt8, {0, kHuge, kHuge}}.CheckedBytes()), IsInvalid("overflows"));
  EXPECT_THAT((TensorType{DType::kInt8, {-1, -1}}.CheckedBytes()), IsInvalid("negative"));
}

TEST(Tensor, AnErrorGivesBothTypesOrBothSizes) {
  const std::vector<double> values(6);
  EXPECT_THAT(TensorView::Of(values, {3, 2}).ValidateListOf({DType::kFloat32, {2}}),
              IsInvalid("got float64[3, 2], expected float32[3, 2]"));
  EXPECT_THAT(TensorView::Of(values, {7}).Validate(), IsInvalid("got 48 bytes, expected 56"));
}

TEST(Names, OnlyPlainOnesPass) {
  EXPECT_EQ(ValidateName("name", "team-a.users_2"), absl::OkStatus());
  for (const std::string& name :
       std::vector<std::string>{"", "..", "-x", "a/b", "a b", "é", std::string(129, 'a')}) {
    EXPECT_THAT(ValidateName("name", name), IsInvalid("name: got"));
  }
}

TEST(Names, QuotedTextCannotBreakALine) { EXPECT_EQ(Quoted("a\n\"\x1b"), R"("a\n\"\x1b")"); }

TEST(ByteSize, ReadsBinaryAndDecimalUnits) {
  EXPECT_EQ(ParseByteSize("1.5GiB").value(), 1536 << 20);
  EXPECT_EQ(ParseByteSize("2 mb").value(), 2000000);
  EXPECT_EQ(ParseByteSize("77").value(), 77);
  for (const char* text : {"", "GiB", "-1", "1x", "99999999999TiB"}) {
    EXPECT_THAT(ParseByteSize(text), IsInvalid("expected a size"));
  }
}

TEST(TableSpec, EachLimitIsNamed) {
  const TensorType id{DType::kInt64};
  const auto validate = [](const TableSpec& spec) { return spec.Validate(); };
  EXPECT_THAT(validate({{DType::kFloat32}}), IsInvalid("key: got float32"));
  EXPECT_THAT(validate({{DType::kInt32, {9}}}), IsInvalid("key: got int32[9]"));
  EXPECT_THAT(validate({{DType::kUint8, {65}}}), IsInvalid("key: got uint8[65]"));
  EXPECT_THAT(validate({id, {{"a", id}, {"a", id}}}), IsInvalid("more than once"));
  EXPECT_THAT(validate({id, {{"a", {DType::kInt8, {0}}}}}), IsInvalid("got int8[0]"));
  EXPECT_THAT(validate({id, {{"a", {DType::kInt8, {65536}}}, {"b", id}}}),
              IsInvalid("65544 bytes"));
  EXPECT_THAT(validate({id, std::vector<ColumnSpec>(33)}), IsInvalid("got 33"));
  EXPECT_THAT(validate({.key = id, .capacity = -1}), IsInvalid("capacity"));
}

}  // namespace
}  // namespace hashery

#include <cmath>

#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/float16.h"
#include "engine/core/internal/names.h"
#include "engine/core/table_spec.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

auto IsInvalid(const char* text) { return FailsWith(absl::StatusCode::kInvalidArgument, text); }

TEST(Divisor, AgreesWithDivisionAtTheEdges) {
  for (const uint32_t divisor : {1U, 2U, 3U, 1408U, 65537U, 0x7fffffffU}) {
    const uint64_t highest_multiple = uint64_t{INT64_MAX} / divisor * divisor;
    for (const uint64_t number : {uint64_t{0}, uint64_t{divisor} - 1, uint64_t{divisor},
                                  highest_multiple - 1, highest_multiple, uint64_t{INT64_MAX}}) {
      uint64_t quotient = number;
      EXPECT_EQ(Divisor(divisor).Divide(quotient), number % divisor);
      EXPECT_EQ(quotient, number / divisor);
    }
  }
}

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

TEST(TableSpec, BadOptionsAndDefaultsAreNamed) {
  const TensorType id{DType::kInt64};
  const auto with_default = [&](DType dtype, const ColumnDefault& value) {
    return TableSpec{id, {{"a", {dtype}, value}}}.Validate();
  };
  EXPECT_THAT(with_default(DType::kInt8, UniformDefault{}), IsInvalid("needs a float column"));
  EXPECT_THAT(with_default(DType::kFloat32, UniformDefault{2, 1}), IsInvalid("low: got 2"));
  EXPECT_THAT(with_default(DType::kFloat32, NormalDefault{0, NAN}), IsInvalid("stddev"));
  EXPECT_THAT(with_default(DType::kFloat32, NormalDefault{NAN, 1}), IsInvalid("reach"));
  EXPECT_THAT(with_default(DType::kFloat16, UniformDefault{0, 1e5}), IsInvalid("65504"));
  EXPECT_THAT(with_default(DType::kInt8, Tensor{{DType::kUint8}, "x"}), IsInvalid("one int8"));
  EXPECT_THAT((TableSpec{.key = id, .when_full = WhenFull::kEvict}.Validate()),
              IsInvalid("max_rows"));
  EXPECT_THAT((TableSpec{.key = id, .ttl_seconds = -1}.Validate()), IsInvalid("ttl_seconds"));
}

TEST(Float16, ConvertsAsTheCompilerDoesAtAndBetweenAllValues) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const auto native = static_cast<float>(BitCast<_Float16>(static_cast<uint16_t>(bits)));
    const float ours = Float16{static_cast<uint16_t>(bits)}.ToFloat();
    ASSERT_EQ(std::isnan(ours), std::isnan(native));
    if (std::isnan(native)) continue;
    ASSERT_EQ(BitCast<uint32_t>(ours), BitCast<uint32_t>(native));
    const auto next = static_cast<float>(BitCast<_Float16>(static_cast<uint16_t>(bits + 1)));
    const float tie =
        std::isfinite(next) ? (native + next) / 2 : native + std::copysign(16.0F, native);
    for (const float x : {native, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)}) {
      ASSERT_EQ(Float16::From(x).bits, BitCast<uint16_t>(static_cast<_Float16>(x))) << x;
    }
  }
}

TEST(Bfloat16, RoundsTiesToEvenAndKeepsNanANan) {
  const auto narrow = [](uint32_t bits) { return Bfloat16::From(BitCast<float>(bits)).bits; };
  EXPECT_EQ(narrow(0x3f808000), 0x3f80);
  EXPECT_EQ(narrow(0x3f818000), 0x3f82);
  EXPECT_EQ(narrow(0xbf808001), 0xbf81);
  EXPECT_EQ(narrow(0x7f7fffff), 0x7f80);
  EXPECT_EQ(narrow(0xff800001), 0x7fc0);
}

}  // namespace
}  // namespace hashery

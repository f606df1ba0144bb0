#include "client/formats/arrays/values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

#include "client/formats/bytes/unaligned.h"
#include "engine/core/internal/float16.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

constexpr int kHalfSignBit = 0x8000;

int FractionBits(DType dtype) {
  if (dtype == DType::kFloat16) return 10;
  if (dtype == DType::kBfloat16) return 7;
  return dtype == DType::kFloat32 ? 23 : 52;
}

uint64_t Largest(DType dtype) {
  if (dtype == DType::kBool) return 1;
  return ~uint64_t{0} >> (64 - 8 * ByteWidth(dtype) + (IsSigned(dtype) ? 1 : 0));
}

// Rounds an inexact value to the neighbour whose last bit is 1. That is never a tie of a narrower
// type, so rounding again gives what rounding `value` once would.
float RoundToOdd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || (BitCast<uint32_t>(nearest) & 1) != 0) return nearest;
  return std::nextafter(nearest, value > nearest ? INFINITY : -INFINITY);
}

// Unlike the engine's arithmetic, a file keeps the sign of a NaN.
uint16_t ToHalf(double value, DType dtype) {
  const float single = RoundToOdd(value);
  const uint16_t bits =
      dtype == DType::kFloat16 ? Float16::From(single).bits : Bfloat16::From(single).bits;
  return bits | (std::signbit(value) ? kHalfSignBit : 0);
}

double LoadFloat(DType dtype, const char* in) {
  if (dtype == DType::kFloat64) return Load<double>(in);
  if (dtype == DType::kFloat32) return Load<float>(in);
  return dtype == DType::kFloat16 ? Load<Float16>(in).ToFloat() : Load<Bfloat16>(in).ToFloat();
}

Integer LoadInteger(DType dtype, const char* in) {
  uint64_t bits = 0;
  std::memcpy(&bits, in, ByteWidth(dtype));
  if (dtype == DType::kBool) return {false, bits != 0 ? 1U : 0U};
  if (bits <= Largest(dtype)) return {false, bits};
  return {true, (~bits & Largest(dtype)) + 1};
}

// From 2^53 on, a float64 stands for several integers, so an id held in one is already lost.
bool MayBeRounded(double value, DType dtype) {
  return std::isfinite(value) && std::abs(value) >= std::ldexp(2, FractionBits(dtype));
}

bool ConvertValue(DType from, const char* in, DType to, char* out) {
  if (!IsFloat(from)) return StoreInteger(LoadInteger(from, in), to, out);
  // A bfloat16 that .npz holds as float32 comes back with every bit, a NaN's payload too.
  if (from == DType::kFloat32 && to == DType::kBfloat16 && Load<uint16_t>(in) == 0) {
    Store(Load<uint16_t>(in + 2), out);
    return true;
  }
  const double value = LoadFloat(from, in);
  if (IsFloat(to)) return StoreFloat(value, to, out);
  return std::isfinite(value) && std::trunc(value) == value && !MayBeRounded(value, from) &&
         StoreInteger({value < 0, static_cast<uint64_t>(std::abs(value))}, to, out);
}

}  // namespace

double LoadNumber(DType dtype, const char* in) {
  if (IsFloat(dtype)) return LoadFloat(dtype, in);
  const Integer value = LoadInteger(dtype, in);
  const auto size = static_cast<double>(value.magnitude);
  return value.negative ? -size : size;
}

bool StoreInteger(Integer value, DType dtype, char* out) {
  if (IsFloat(dtype)) {
    const auto size = static_cast<double>(value.magnitude);
    return StoreFloat(value.negative ? -size : size, dtype, out);
  }
  const uint64_t most_negative = IsSigned(dtype) ? Largest(dtype) + 1 : 0;
  if (value.magnitude > (value.negative ? most_negative : Largest(dtype))) return false;
  const uint64_t bits = value.negative ? 0 - value.magnitude : value.magnitude;
  std::memcpy(out, &bits, ByteWidth(dtype));
  return true;
}

bool StoreFloat(double value, DType float_dtype, char* out) {
  if (float_dtype == DType::kFloat64) {
    Store(value, out);
  } else if (float_dtype == DType::kFloat32) {
    Store(static_cast<float>(value), out);
  } else {
    Store(ToHalf(value, float_dtype), out);
  }
  return std::isinf(LoadFloat(float_dtype, out)) == std::isinf(value);
}

std::string DescribeValues(DType dtype) {
  if (dtype == DType::kBool) return "true, false, 1 or 0";
  if (IsFloat(dtype)) return absl::StrCat("a number in the range of ", Name(dtype));
  return absl::StrCat("a whole number from ",
                      IsSigned(dtype) ? absl::StrCat("-", Largest(dtype) + 1) : "0", " to ",
                      Largest(dtype), " (", Name(dtype), ")");
}

void AppendValue(DType dtype, const char* value, std::string& text) {
  if (!IsFloat(dtype)) {
    const Integer integer = LoadInteger(dtype, value);
    if (dtype == DType::kBool) {
      text += integer.magnitude != 0 ? "true" : "false";
    } else {
      absl::StrAppend(&text, integer.negative ? "-" : "", integer.magnitude);
    }
    return;
  }
  const double number = LoadFloat(dtype, value);
  std::array<char, 32> digits{};
  char* const limit = digits.data() + digits.size();
  text.append(digits.data(),
              dtype == DType::kFloat64
                  ? std::to_chars(digits.data(), limit, number).ptr
                  : std::to_chars(digits.data(), limit, static_cast<float>(number)).ptr);
}

absl::StatusOr<Tensor> Convert(Tensor tensor, DType dtype, int64_t first_position) {
  const DType from = tensor.type.dtype;
  if (from == dtype) return tensor;
  const int64_t from_width = ByteWidth(from);
  const int64_t width = ByteWidth(dtype);
  const int64_t count = std::ssize(tensor.data) / from_width;
  Tensor converted{{dtype, tensor.type.shape}, std::string(count * width, '\0')};
  for (int64_t i = 0; i < count; ++i) {
    const char* in = &tensor.data[i * from_width];
    if (ConvertValue(from, in, dtype, &converted.data[i * width])) continue;
    const int64_t position = first_position + i * tensor.length() / count;
    std::string got = absl::StrCat("position ", position, ": got ");
    AppendValue(from, in, got);
    if (IsFloat(from) && IsInteger(dtype) && MayBeRounded(LoadFloat(from, in), from)) {
      return InvalidArgument(got, ", which is too large to be exact in ", Name(from),
                             "; save the array as ", Name(dtype));
    }
    return InvalidArgument(got, ", expected ", DescribeValues(dtype));
  }
  return converted;
}

}  // namespace hashery::formats

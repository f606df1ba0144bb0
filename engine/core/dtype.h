#pragma once

#include <cstdint>
#include <type_traits>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace hashery {

// The numbers are those of hashery.v1.DType.
enum class DType : uint8_t {
  kBool = 1,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
};

int64_t ByteWidth(DType dtype);

// NumPy's spelling, such as "float32".
absl::string_view Name(DType dtype);
absl::StatusOr<DType> ParseDType(absl::string_view name);

constexpr bool IsInteger(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kUint64; }
constexpr bool IsFloat(DType dtype) { return dtype >= DType::kFloat16; }

template <typename T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::kFloat32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::kFloat64;
  } else {
    static_assert(std::is_integral_v<T>, "no dtype matches this type");
    constexpr DType kNarrowest = std::is_signed_v<T> ? DType::kInt8 : DType::kUint8;
    constexpr int kDoublings = (sizeof(T) >= 2) + (sizeof(T) >= 4) + (sizeof(T) >= 8);
    return static_cast<DType>(static_cast<int>(kNarrowest) + kDoublings);
  }
}

}  // namespace hashery

#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "engine/core/tensor.h"

// Single values of any dtype, and the rules for changing dtype: an integer or bool must come out
// exactly, and a float is rounded to the nearest but may not overflow.

namespace hashery::formats {

// Holds any int64 and any uint64.
struct Integer {
  bool negative = false;
  uint64_t magnitude = 0;
};

constexpr bool IsSigned(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kInt64; }

// The nearest double to the value at `in`.
double LoadNumber(DType dtype, const char* in);

// Each writes one value at `out`, or returns false if `dtype` cannot hold it.
bool StoreInteger(Integer value, DType dtype, char* out);
bool StoreFloat(double value, DType float_dtype, char* out);

// The type of one entry along an array's first axis.
inline TensorType EntryType(const TensorType& array) {
  return {array.dtype, {array.shape.begin() + 1, array.shape.end()}};
}

// What a dtype holds, to follow "expected" in a message.
std::string DescribeValues(DType dtype);

// Appends the shortest text that reads back as the same value.
void AppendValue(DType dtype, const char* value, std::string& text);

// The same values in another dtype. An error gives the position on the first axis, counted from
// `first_position`.
absl::StatusOr<Tensor> Convert(Tensor tensor, DType dtype, int64_t first_position = 0);

}  // namespace hashery::formats

#include "engine/core/tensor.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_join.h"
#include "engine/core/internal/limits.h"
#include "engine/core/status.h"

namespace hashery {

static_assert(std::endian::native == std::endian::little, "tensors are used as they arrive");

int64_t TensorType::bytes() const {
  int64_t total = ByteWidth(dtype);
  for (const int64_t length : shape) total *= length;
  return total;
}

absl::StatusOr<int64_t> TensorType::CheckedBytes() const {
  if (shape.size() > kMaxRank) {
    return InvalidArgument("got ", shape.size(), " axes, expected at most ", kMaxRank);
  }
  // An empty axis counts as 1 here, so that no part of the shape overflows either.
  int64_t bound = ByteWidth(dtype);
  for (const int64_t length : shape) {
    if (length < 0) return InvalidArgument("got ", ToString(), ", which has a negative axis");
    if (__builtin_mul_overflow(bound, std::max<int64_t>(length, 1), &bound)) {
      return InvalidArgument("got ", ToString(), ", whose size overflows 64 bits");
    }
  }
  return bytes();
}

TensorType TensorType::Times(int64_t count) const {
  TensorType list{dtype, Shape(shape.size() + 1, count)};
  std::copy(shape.begin(), shape.end(), list.shape.begin() + 1);
  return list;
}

std::string TensorType::ToString() const {
  if (shape.empty()) return std::string(Name(dtype));
  return absl::StrCat(Name(dtype), "[", absl::StrJoin(shape, ", "), "]");
}

absl::Status TensorView::Validate() const {
  HASHERY_ASSIGN_OR_RETURN(const int64_t expected, type.CheckedBytes());
  if (std::ssize(data) != expected) {
    return InvalidArgument("got ", data.size(), " bytes, expected ", expected, " for ",
                           type.ToString());
  }
  return absl::OkStatus();
}

absl::Status TensorView::ValidateListOf(const TensorType& element) const {
  HASHERY_RETURN_IF_ERROR(Validate());
  const TensorType expected = element.Times(type.shape.empty() ? 1 : length());
  if (type != expected) {
    return InvalidArgument("got ", type.ToString(), ", expected ", expected.ToString());
  }
  return absl::OkStatus();
}

}  // namespace hashery

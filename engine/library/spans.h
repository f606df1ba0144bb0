#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>

#include "engine/core/dtype.h"

// What both cudaStream_t and CUstream point to.
struct CUstream_st;  // NOLINT(readability-identifier-naming)

namespace hashery::engine {

// A CUDA stream of the device's GPU. Null is that GPU's default stream. The CPU ignores it.
using Stream = CUstream_st*;

namespace internal {

template <typename T>
struct NumberIn {
  using Type = T;
  static constexpr int64_t kCount = 1;
};
template <typename T, size_t Size>
struct NumberIn<std::array<T, Size>> {
  using Type = T;
  static constexpr int64_t kCount = Size;
};

template <typename Range>
using NumberOf = typename NumberIn<std::ranges::range_value_t<Range>>::Type;

template <typename Range, typename Void>
concept ViewableAs =
    std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
    std::ranges::borrowed_range<Range> && std::is_arithmetic_v<NumberOf<Range>> &&
    std::is_convertible_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>*, Void*>;

}  // namespace internal

// Numbers of one dtype in the device's memory, packed in C order. It owns nothing. It has no shape,
// since the table knows how many numbers make a key or a value.
template <typename Void>
class BasicSpan {
 public:
  BasicSpan() = default;

  // From a std::span, which may hold GPU addresses, or from a container that outlives this. Its
  // entries are numbers, or std::arrays of numbers.
  template <internal::ViewableAs<Void> Range>
  BasicSpan(Range&& values)  // NOLINT(google-explicit-constructor)
      : BasicSpan(DTypeOf<internal::NumberOf<Range>>(), std::ranges::data(values),
                  std::ranges::ssize(values) *
                      internal::NumberIn<std::ranges::range_value_t<Range>>::kCount) {}

  // For float16 and bfloat16, and for a dtype that is known only at run time.
  BasicSpan(DType dtype, Void* data, int64_t size) : dtype_(dtype), data_(data), size_(size) {}

  DType dtype() const { return dtype_; }
  Void* data() const { return data_; }
  // The count of numbers.
  int64_t size() const { return size_; }

  // The numbers, or none if T is not the dtype.
  template <typename T>
  auto values() const {
    using Number = std::conditional_t<std::is_const_v<Void>, const T, T>;
    if (dtype_ != DTypeOf<T>()) return std::span<Number>();
    return std::span<Number>(static_cast<Number*>(data_), size_);
  }

 private:
  DType dtype_ = DType::kInt64;
  Void* data_ = nullptr;
  int64_t size_ = 0;
};

using ConstSpan = BasicSpan<const void>;
using MutableSpan = BasicSpan<void>;

// One column's values, for each key of a call.
struct InputColumn {
  std::string name;
  ConstSpan values;
};

// Where one column's values go.
struct OutputColumn {
  std::string name;
  MutableSpan values;
};

}  // namespace hashery::engine

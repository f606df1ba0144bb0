#pragma once

#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>

#include "engine/core/tensor.h"

// A table with `string_keys` holds the hash of each string. docs/tables.md defines it.

namespace hashery {

inline TensorType StringKeyType() { return {DType::kUint8, {16}}; }

// Appends the 16 bytes of the key of `text`, which should be UTF-8 if Python is to find it.
void AppendStringKey(std::string_view text, std::string& keys);

template <typename Range>
concept RangeOfStrings =
    std::ranges::input_range<Range> &&
    std::is_convertible_v<std::ranges::range_reference_t<Range>, std::string_view>;

// The key that each string has, as uint8[n, 16].
template <RangeOfStrings Range>
Tensor HashStrings(Range&& strings) {
  Tensor keys{StringKeyType().Times(0), {}};
  for (const auto& text : strings) {
    AppendStringKey(text, keys.data);
    ++keys.type.shape.front();
  }
  return keys;
}

}  // namespace hashery

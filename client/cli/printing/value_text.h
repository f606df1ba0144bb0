#pragma once

#include <cstdint>
#include <string>

#include "client/formats/text/fields.h"
#include "engine/core/tensor.h"

namespace hashery::cli {

// JSON has no words for NaN and infinity.
enum class NonFinite : uint8_t { kSpelled, kNull };

// One entry along a tensor's first axis, such as "7" or "[[1, 2], [3, 4]]".
std::string ValueText(const TensorView& tensor, int64_t position, NonFinite non_finite);
// The same for a key, which with `hex` is hex digits between two `quote`s.
std::string KeyText(const TensorView& keys, int64_t position, bool hex,
                    absl::string_view quote = "");

using formats::Grouped;

// Such as "1 key" or "13,079 keys".
std::string Counted(int64_t count, absl::string_view noun, absl::string_view plural_ending = "s");

}  // namespace hashery::cli

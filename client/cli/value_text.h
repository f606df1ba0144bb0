#pragma once

#include <cstdint>
#include <string>

#include "engine/core/tensor.h"

namespace hashery::cli {

// JSON has no words for NaN and infinity.
enum class NonFinite : uint8_t { kSpelled, kNull };

// One entry along a tensor's first axis, such as "7" or "[[1, 2], [3, 4]]".
std::string ValueText(const Tensor& tensor, int64_t position, NonFinite non_finite);

}  // namespace hashery::cli

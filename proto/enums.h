#pragma once

#include <algorithm>

#include "engine/core/status.h"

namespace hashery {

// For the enums whose unspecified value means the first real one.
template <typename Enum>
absl::StatusOr<Enum> EnumFromProto(absl::string_view field, int number, int last) {
  if (number < 0 || number > last) {
    return InvalidArgument(field, ": got the unknown value ", number, ", expected 0 to ", last);
  }
  return static_cast<Enum>(std::max(number, 1));
}

}  // namespace hashery

#pragma once

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

// What the names in the header of a file of poses stand for.

namespace hashery::formats {

// The values of TUM's form, in its order.
enum TumValue : uint8_t { kTime, kTx, kTy, kTz, kQx, kQy, kQz, kQw, kTumValues };

// The value that a name such as "q_W", "x (m)" or "field.pose.position.x" stands for, or
// kTumValues.
TumValue TumValueNamed(absl::string_view name);

// How many of a unit make a second: "s", "ms", "us" or "ns".
std::optional<double> TicksInASecond(absl::string_view unit);

// The same for the unit that a name gives, as "timestamp [ns]" does.
std::optional<double> TicksNamedIn(absl::string_view name);

}  // namespace hashery::formats

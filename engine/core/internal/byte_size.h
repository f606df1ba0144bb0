#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace hashery {

// Reads sizes such as "4096", "512MB" and "1.5GiB".
absl::StatusOr<int64_t> ParseByteSize(absl::string_view text);

// Writes sizes such as "12 B" and "1.5 GiB".
std::string FormatByteSize(int64_t bytes);

}  // namespace hashery

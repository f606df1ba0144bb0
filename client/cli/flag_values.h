#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cli/invocation.h"

// The text of each flag, read into its value.

namespace hashery::cli {

// Seconds, from "90", "500ms", "90s", "15m", "1.5h" or "7d".
absl::StatusOr<double> ParseTimeToLive(absl::string_view text);

absl::StatusOr<int64_t> ParseCount(absl::string_view text, int64_t least, int64_t most);
absl::StatusOr<Convention> ParseConvention(absl::string_view text);

// A single size stands for three.
absl::StatusOr<std::vector<double>> ParseVoxelSize(absl::string_view text);
// The lower corner and then the upper.
absl::Status ParseRange(absl::string_view text, VoxelizeSettings& settings);

// Checks what no flag can alone, such as that the range has as many axes as the voxel size.
absl::Status CheckTogether(const Invocation& invocation);

}  // namespace hashery::cli

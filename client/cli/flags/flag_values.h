#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/core/grid_spec.h"
#include "engine/core/occupancy_spec.h"
#include "engine/core/voxelize_settings.h"

// The text of each flag, read into its value.

namespace hashery::cli {

// Any text but the empty one.
absl::StatusOr<std::string> ParseText(absl::string_view text);
absl::StatusOr<double> ParseNumber(absl::string_view text);
absl::StatusOr<int64_t> ParseCount(absl::string_view text, int64_t least, int64_t most);
// Bytes, from "4096", "512MB" or "1.5GiB".
absl::StatusOr<int64_t> ParseMemoryLimit(absl::string_view text);

// The contents of the file, which must not be empty.
absl::StatusOr<std::string> ReadTokenFile(absl::string_view path);

// Seconds, from "90", "500ms", "90s", "15m", "1.5h" or "7d".
absl::StatusOr<double> ParseTimeToLive(absl::string_view text);
absl::StatusOr<std::chrono::milliseconds> ParseRetryTime(absl::string_view text);
// A number is a time as it is. With a unit, it is that long before now.
absl::Status ParseOlderThan(absl::string_view text, VoxelFilter& filter);

// A single size stands for three.
absl::StatusOr<std::vector<double>> ParseVoxelSize(absl::string_view text);
// The same on exactly three axes.
absl::StatusOr<Position> ParseEdges(absl::string_view text);
absl::StatusOr<Position> ParsePosition(absl::string_view text);
// "LOW,HIGH".
absl::StatusOr<Interval> ParseInterval(absl::string_view text);
// "box:X0,Y0,Z0,X1,Y1,Z1" or "sphere:X,Y,Z,RADIUS".
absl::StatusOr<Region> ParseRegion(absl::string_view text);
// The lower corner and then the upper.
absl::Status ParseRange(absl::string_view text, VoxelizeSettings& settings);

}  // namespace hashery::cli

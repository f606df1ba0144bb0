#pragma once

// Checks of points that the engine makes, and that a client may make before it sends any.

#include <cmath>
#include <cstdint>
#include <optional>

#include "engine/core/grid_spec.h"
#include "engine/core/host_device.h"

namespace hashery {

// Whether an array has so few rows and so many columns that each column must be a point. A point
// has `dims` values of position, and needs `columns` in all.
bool LooksTransposed(int64_t rows, int64_t width, int64_t dims, int64_t columns);
// Checks the type of a list of points. `reason` says why each needs that many columns.
absl::Status ValidatePoints(const TensorType& points, int64_t columns, absl::string_view reason);
// For a type that ValidatePoints accepts. `if_points` says how to go on if each row is a point.
absl::Status ValidateNotTransposed(const TensorType& points, int64_t dims, int64_t columns,
                                   absl::string_view if_points);

// The lowest magnitude at which float32 values are further apart than `voxel_size`.
double Float32Limit(double voxel_size);
// That limit for each axis of the points' own frame, which `pose` may turn and scale.
Position Float32Limits(const Position& voxel_size, const std::optional<Pose>& pose = std::nullopt);
// The refusal of float32 points that reach `limit` on an axis. `for_strays` says how to go on if
// only a few of them do.
absl::Status Float32IsTooCoarse(int axis, double limit, absl::string_view for_strays);

HASHERY_HOST_DEVICE bool IsClass(double value, int classes) {
  return value >= 0 && value < classes && value == std::floor(value);
}
// The refusal of a point whose value is none of a vote's classes.
absl::Status NotAClass(const FeatureSpec& vote);

}  // namespace hashery

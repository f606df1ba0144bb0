#pragma once

#include "engine/core/internal/limits.h"
#include "engine/core/internal/point_checks.h"
#include "engine/core/status.h"
#include "engine/core/tensor.h"

namespace hashery {

// Checks the type of a list of points. `reason` says why each needs that many columns.
inline absl::Status ValidatePoints(const TensorType& points, int64_t columns,
                                   absl::string_view reason) {
  if ((points.dtype != DType::kFloat32 && points.dtype != DType::kFloat64) ||
      points.shape.size() != 2) {
    return InvalidArgument("points: got ", points.ToString(),
                           ", expected float32[n, k] or float64[n, k]");
  }
  if (points.shape[1] < columns) {
    return InvalidArgument("points: got ", points.shape[1], " values a point (", points.ToString(),
                           "), expected at least ", columns, ", ", reason);
  }
  if (points.shape[0] <= kMaxElements) return absl::OkStatus();
  return InvalidArgument("points: got ", points.shape[0], ", expected at most ", kMaxElements);
}

// For a type that ValidatePoints accepts. `if_points` says how to go on if each row is a point.
inline absl::Status ValidateNotTransposed(const TensorType& points, int64_t dims, int64_t columns,
                                          absl::string_view if_points) {
  const int64_t rows = points.shape[0];
  if (!LooksTransposed(rows, points.shape[1], dims, columns)) return absl::OkStatus();
  return InvalidArgument("points: got ", points.ToString(),
                         ", which looks transposed, expected a row for each point; transpose it, ",
                         "or if these are ", rows, " points, ", if_points);
}

}  // namespace hashery

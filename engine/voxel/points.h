#pragma once

#include "engine/core/limits.h"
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

}  // namespace hashery

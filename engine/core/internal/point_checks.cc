#include "engine/core/internal/point_checks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"
#include "engine/core/internal/limits.h"
#include "engine/core/status.h"

namespace hashery {

bool LooksTransposed(int64_t rows, int64_t width, int64_t dims, int64_t columns) {
  constexpr int64_t kUsualMostColumns = 16;
  const int64_t widest = std::max(columns, kUsualMostColumns);
  return rows >= std::max<int64_t>(dims, 2) && rows <= widest && width > std::max(widest, 4 * rows);
}

absl::Status ValidatePoints(const TensorType& points, int64_t columns, absl::string_view reason) {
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

absl::Status ValidateNotTransposed(const TensorType& points, int64_t dims, int64_t columns,
                                   absl::string_view if_points) {
  const int64_t rows = points.shape[0];
  if (!LooksTransposed(rows, points.shape[1], dims, columns)) return absl::OkStatus();
  return InvalidArgument("points: got ", points.ToString(),
                         ", which looks transposed, expected a row for each point; transpose it, ",
                         "or if these are ", rows, " points, ", if_points);
}

double Float32Limit(double voxel_size) {
  int exponent = 0;
  std::frexp(voxel_size, &exponent);
  return std::ldexp(1.0, exponent - 1 + std::numeric_limits<float>::digits);
}

Position Float32Limits(const Position& voxel_size, const std::optional<Pose>& pose) {
  Position limits;
  for (size_t own = 0; own < 3; ++own) {
    // The longest step along this axis that moves a point by at most a voxel on each of the grid's.
    double step = pose ? std::numeric_limits<double>::max() : voxel_size[own];
    for (size_t axis = 0; pose && axis < 3; ++axis) {
      // A rotation that was saved with few digits may stretch a little.
      const double stretch = 0.99 * std::abs((*pose)[4 * axis + own]);
      if (stretch > 0) step = std::min(step, voxel_size[axis] / stretch);
    }
    limits[own] = Float32Limit(step);
  }
  return limits;
}

absl::Status Float32IsTooCoarse(int axis, double limit, absl::string_view for_strays) {
  return InvalidArgument(
      "points: ", axis < 3 ? std::string(1, "xyz"[axis]) : absl::StrCat("axis ", axis), " reaches ",
      absl::StrFormat("%.15g", limit),
      ", from where float32 values are further apart than a voxel; keep the points in float64 ",
      "from their source on, use larger voxels, or ", for_strays);
}

absl::Status NotAClass(const FeatureSpec& vote) {
  return InvalidArgument("its \"", vote.name, "\" is not a whole number from 0 to ",
                         vote.classes - 1, "; create the grid with more classes, or give NaN ",
                         "for a point that has no label");
}

}  // namespace hashery

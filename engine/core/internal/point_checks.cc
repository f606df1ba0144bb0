#include "engine/core/internal/point_checks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"
#include "engine/core/status.h"

namespace hashery {

bool LooksTransposed(int64_t rows, int64_t width, int64_t dims, int64_t columns) {
  constexpr int64_t kUsualMostColumns = 16;
  const int64_t widest = std::max(columns, kUsualMostColumns);
  return rows >= std::max<int64_t>(dims, 2) && rows <= widest && width > std::max(widest, 4 * rows);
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

}  // namespace hashery

#include "engine/core/voxelize_settings.h"

#include <array>
#include <cmath>

#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"

namespace hashery {
namespace {

constexpr std::array<absl::string_view, 2> kConventionNames = {"open3d", "mmcv"};

absl::Status ValidateCorner(absl::string_view field, const std::vector<double>& corner, int dims) {
  if (std::ssize(corner) != dims) {
    return InvalidArgument(field, ": got ", corner.size(), " numbers, expected ", dims,
                           ", one for each voxel_size");
  }
  for (const double bound : corner) {
    if (!std::isfinite(bound)) {
      return InvalidArgument(field, ": got ", bound, ", expected a finite number");
    }
  }
  return absl::OkStatus();
}

absl::Status ValidateLimit(absl::string_view field, const std::optional<int64_t>& limit) {
  if (!limit || *limit >= 1) return absl::OkStatus();
  return InvalidArgument(field, ": got ", *limit,
                         ", expected at least 1; leave it out for no limit");
}

}  // namespace

absl::string_view Name(Convention convention) {
  return kConventionNames.at(static_cast<int>(convention) - 1);
}

absl::StatusOr<Convention> ParseConvention(absl::string_view name) {
  return ParseWord<Convention>("convention", kConventionNames, name);
}

absl::Status VoxelizeSettings::Validate() const {
  if (voxel_size.empty() || voxel_size.size() > kMaxVoxelDims) {
    return InvalidArgument("voxel_size: got ", voxel_size.size(), " numbers, expected 1 to ",
                           kMaxVoxelDims);
  }
  for (const double size : voxel_size) {
    if (!std::isfinite(size) || size <= 0) {
      return InvalidArgument("voxel_size: got ", size, ", expected a finite number above 0");
    }
  }
  if (!range_min.empty() || !range_max.empty()) {
    HASHERY_RETURN_IF_ERROR(ValidateCorner("range_min", range_min, dims()));
    HASHERY_RETURN_IF_ERROR(ValidateCorner("range_max", range_max, dims()));
    for (int axis = 0; axis < dims(); ++axis) {
      if (range_min[axis] > range_max[axis]) {
        return InvalidArgument("range_min: got ", range_min[axis], " on axis ", axis,
                               ", expected at most range_max, ", range_max[axis]);
      }
    }
  }
  HASHERY_RETURN_IF_ERROR(ValidateLimit("max_points_per_voxel", max_points_per_voxel));
  if (dense && !max_points_per_voxel) {
    return InvalidArgument("dense: it needs max_points_per_voxel, the length of each voxel");
  }
  return ValidateLimit("max_voxels", max_voxels);
}

}  // namespace hashery

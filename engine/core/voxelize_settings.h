#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

// proto/hashery/v1/voxel.proto describes each field.

namespace hashery {

// The numbers are those of hashery.v1.Convention.
enum class Convention : uint8_t { kOpen3d = 1, kMmcv };

// The words that users type, such as "mmcv".
absl::string_view Name(Convention convention);
absl::StatusOr<Convention> ParseConvention(absl::string_view name);

struct VoxelizeSettings {
  std::vector<double> voxel_size;
  std::vector<double> range_min;
  std::vector<double> range_max;
  std::optional<int64_t> max_points_per_voxel;
  std::optional<int64_t> max_voxels;
  Convention convention = Convention::kOpen3d;
  bool ragged = true;
  bool dense = false;
  bool means = false;
  bool point_voxels = false;
  bool batch_index = false;

  int dims() const { return static_cast<int>(voxel_size.size()); }
  absl::Status Validate() const;
  bool operator==(const VoxelizeSettings&) const = default;
};

struct Dropped {
  int64_t non_finite_points = 0;
  int64_t out_of_range_points = 0;
  int64_t max_voxels_points = 0;
  int64_t max_points_per_voxel_points = 0;
  int64_t voxels = 0;

  bool operator==(const Dropped&) const = default;
};

}  // namespace hashery

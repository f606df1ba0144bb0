#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/core/table_spec.h"

namespace hashery {

// What grids take and give. proto/hashery/v1/grid.proto describes each field.

using Position = std::array<double, 3>;

// The numbers are those of hashery.v1.FeatureRule.
enum class FeatureRule : uint8_t { kMean = 1, kMin, kMax, kLatest, kVote };

// The words that users type, such as "mean".
absl::string_view Name(FeatureRule rule);
absl::StatusOr<FeatureRule> ParseFeatureRule(absl::string_view name);

// Whether the order of a voxel's points matters to the rule.
constexpr bool IsOrdered(FeatureRule rule) {
  return rule == FeatureRule::kMean || rule == FeatureRule::kLatest;
}

struct FeatureSpec {
  std::string name;
  FeatureRule rule = FeatureRule::kMean;
  int32_t classes = 0;  // Of a vote.

  // Such as "mean", or "vote:32".
  std::string RuleToString() const;
  bool operator==(const FeatureSpec&) const = default;
};

struct GridSpec {
  Position voxel_size{};
  Position origin{};
  std::vector<FeatureSpec> features;
  IndexKind index = IndexKind::kLinear;
  int64_t capacity = 0;
  int64_t max_voxels = 0;
  Durability durability = Durability::kSync;
  int64_t memory_limit_bytes = 0;
  bool track_changes = false;
  bool covariance = false;

  absl::Status Validate() const;
  // Whether the voxel size, the origin, the features and `covariance` are the same.
  bool HasSchemaOf(const GridSpec& other) const;
  // Refuses the voxels of a grid that keeps other things, or without a pose, has other cells.
  absl::Status ValidateMergeOf(const GridSpec& source, bool has_pose) const;
  // The uint64 in the state of one voxel, which is all that the grid keeps of it but its cell.
  int64_t state_words() const;
  // Such as "voxel_size 0.1, 0.1, 0.1, origin 0, 0, 0, features intensity mean".
  std::string SchemaToString() const;
  // The table that holds the voxels. docs/storage-format.md describes its columns.
  TableSpec ToTable() const;
};

struct Box {
  Position min{};
  Position max{};
};

struct Sphere {
  Position center{};
  double radius = 0;
};

using Region = std::variant<Box, Sphere>;

struct VoxelFilter {
  std::optional<Region> inside;
  std::optional<Region> outside;
  std::optional<double> older_than;
  int64_t min_count = 0;
  // Says that `older_than` counts seconds since 1970, so that a grid with other times refuses it.
  bool uses_clock = false;

  bool has_condition() const { return inside || outside || older_than || min_count > 0; }
  absl::Status Validate() const;
};

// The top three rows of a 4x4 matrix, row by row.
using Pose = std::array<double, 12>;
inline constexpr Pose kIdentityPose = {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0};

// The pose that applies `second` after `first`.
Pose Compose(const Pose& second, const Pose& first);
Pose Inverse(const Pose& pose);
// What the pose multiplies volumes by, which is negative if it mirrors.
double Determinant(const Pose& pose);

// Refuses a pose that does not keep shapes. It may turn, mirror, and scale all axes alike.
absl::Status ValidatePose(const Pose& pose);

// Where and when the points of one insert were seen, and which of them to keep.
struct InsertPointsOptions {
  std::optional<Pose> pose;
  std::optional<double> time;
  double min_range = 0;
  std::optional<double> max_range;
  // What the columns after x, y and z stand for. A grid with other features refuses the points.
  std::vector<std::string> features;

  absl::Status Validate() const;
};

struct InsertedPoints {
  int64_t points_kept = 0;
  int64_t new_voxels = 0;
  int64_t non_finite_points = 0;
  int64_t out_of_range_points = 0;
  int64_t non_finite_values = 0;

  bool operator==(const InsertedPoints&) const = default;
};

struct MergedVoxels {
  int64_t voxels = 0;
  int64_t new_voxels = 0;

  bool operator==(const MergedVoxels&) const = default;
};

}  // namespace hashery

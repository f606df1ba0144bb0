#include "engine/core/grid_spec.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"

namespace hashery {
namespace {

constexpr std::array<absl::string_view, 4> kRuleNames = {"mean", "min", "max", "latest"};

absl::Status ValidateFinite(absl::string_view field, std::span<const double> numbers) {
  for (const double number : numbers) {
    if (!std::isfinite(number)) {
      return InvalidArgument(field, ": got ", number, ", expected a finite number");
    }
  }
  return absl::OkStatus();
}

absl::Status ValidateRegion(const std::optional<Region>& region) {
  if (!region) return absl::OkStatus();
  if (const auto* sphere = std::get_if<Sphere>(&*region)) {
    if (sphere->radius >= 0) return ValidateFinite("center", sphere->center);
    return InvalidArgument("radius: got ", sphere->radius, ", expected at least 0");
  }
  const Box& box = std::get<Box>(*region);
  for (int axis = 0; axis < 3; ++axis) {
    if (!(box.min[axis] <= box.max[axis])) {
      return InvalidArgument("min: got ", box.min[axis], " on axis ", axis,
                             ", expected at most max, ", box.max[axis]);
    }
  }
  return absl::OkStatus();
}

absl::Status ValidateFeatures(const std::vector<FeatureSpec>& features) {
  if (features.size() > kMaxFeatures) {
    return InvalidArgument("features: got ", features.size(), ", expected at most ", kMaxFeatures);
  }
  for (const FeatureSpec& feature : features) {
    HASHERY_RETURN_IF_ERROR(ValidateName("feature name", feature.name));
    if (std::ranges::count(features, feature.name, &FeatureSpec::name) > 1) {
      return InvalidArgument("feature ", Quoted(feature.name), " is defined more than once");
    }
  }
  return absl::OkStatus();
}

// With every digit that a map's origin needs, which StrCat would round away.
std::string PositionToString(const Position& position) {
  return absl::StrFormat("%.15g, %.15g, %.15g", position[0], position[1], position[2]);
}

}  // namespace

absl::string_view Name(FeatureRule rule) { return kRuleNames.at(static_cast<int>(rule) - 1); }

absl::StatusOr<FeatureRule> ParseFeatureRule(absl::string_view name) {
  return ParseWord<FeatureRule>("feature rule", kRuleNames, name);
}

absl::Status GridSpec::Validate() const {
  for (const double size : voxel_size) {
    if (!(size >= kSmallestGridVoxel && size <= kLargestGridVoxel)) {
      return InvalidArgument("voxel_size: got ", size, ", expected ", kSmallestGridVoxel, " to ",
                             kLargestGridVoxel);
    }
  }
  HASHERY_RETURN_IF_ERROR(ValidateFinite("origin", origin));
  HASHERY_RETURN_IF_ERROR(ValidateFeatures(features));
  HASHERY_RETURN_IF_ERROR(ValidateRowCount("capacity", capacity));
  HASHERY_RETURN_IF_ERROR(ValidateMemoryLimit(memory_limit_bytes));
  return ValidateRowCount("max_voxels", max_voxels);
}

bool GridSpec::HasSchemaOf(const GridSpec& other) const {
  return voxel_size == other.voxel_size && origin == other.origin && features == other.features;
}

std::string GridSpec::SchemaToString() const {
  const auto add = [](std::string* text, const FeatureSpec& feature) {
    absl::StrAppend(text, feature.name, " ", Name(feature.rule));
  };
  return absl::StrCat("voxel_size ", PositionToString(voxel_size), ", origin ",
                      PositionToString(origin), features.empty() ? ", no features" : ", features ",
                      absl::StrJoin(features, ", ", add));
}

TableSpec GridSpec::ToTable() const {
  TableSpec table{.key = {DType::kInt32, {3}},
                  .columns = {{"voxel", {DType::kUint64, {6}}}},
                  .index = index,
                  .capacity = capacity,
                  .max_rows = max_voxels,
                  .durability = durability,
                  .memory_limit_bytes = memory_limit_bytes,
                  .track_changes = track_changes};
  if (!features.empty()) {
    table.columns.push_back({"features", {DType::kUint64, {std::ssize(features)}}});
  }
  if (const int64_t extras = std::ranges::count_if(features, IsOrdered, &FeatureSpec::rule)) {
    table.columns.push_back({"extras", {DType::kUint64, {extras}}});
  }
  return table;
}

absl::Status VoxelFilter::Validate() const {
  HASHERY_RETURN_IF_ERROR(WithContext(ValidateRegion(inside), "inside"));
  HASHERY_RETURN_IF_ERROR(WithContext(ValidateRegion(outside), "outside"));
  if (older_than && std::isnan(*older_than)) {
    return InvalidArgument("older_than: got nan, expected a time");
  }
  if (min_count >= 0) return absl::OkStatus();
  return InvalidArgument("min_count: got ", min_count, ", expected at least 0");
}

absl::Status ValidatePose(const Pose& pose) {
  // Loose enough for numbers that were saved with three digits.
  constexpr double kTolerance = 0.02;
  HASHERY_RETURN_IF_ERROR(ValidateFinite("pose", pose));
  const auto dot = [&pose](int a, int b) {
    return pose[a] * pose[b] + pose[a + 1] * pose[b + 1] + pose[a + 2] * pose[b + 2];
  };
  // The rows must be at right angles and of one length, which is not zero.
  for (int a = 0; a < 12; a += 4) {
    for (int b = a; b < 12; b += 4) {
      if (std::abs(dot(a, b) / dot(0, 0) - (a == b ? 1 : 0)) <= kTolerance) continue;
      return InvalidArgument("pose: got a matrix that ",
                             dot(a, a) * dot(b, b) == 0 ? "flattens" : "stretches or shears",
                             ", expected a rotation; the numbers go row by row, and each row ends "
                             "with its translation");
    }
  }
  return absl::OkStatus();
}

absl::Status InsertPointsOptions::Validate() const {
  if (pose) HASHERY_RETURN_IF_ERROR(ValidatePose(*pose));
  if (time) HASHERY_RETURN_IF_ERROR(ValidateFinite("time", {&*time, 1}));
  if (!(min_range >= 0)) {
    return InvalidArgument("min_range: got ", min_range, ", expected at least 0");
  }
  if (!max_range || *max_range >= min_range) return absl::OkStatus();
  return InvalidArgument("max_range: got ", *max_range, ", expected at least min_range, ",
                         min_range);
}

}  // namespace hashery

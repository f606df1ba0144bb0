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

constexpr std::array<absl::string_view, 5> kRuleNames = {"mean", "min", "max", "latest", "vote"};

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

int64_t ClassesIn(const std::vector<FeatureSpec>& features) {
  int64_t classes = 0;
  for (const FeatureSpec& feature : features) classes += feature.classes;
  return classes;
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
    const bool is_vote = feature.rule == FeatureRule::kVote;
    if (is_vote ? feature.classes < 2 : feature.classes != 0) {
      return InvalidArgument("feature ", Quoted(feature.name), ": classes: got ", feature.classes,
                             is_vote ? ", expected at least 2 for a vote"
                                     : ", expected none, since only a vote has classes");
    }
  }
  if (ClassesIn(features) <= kMaxVoteClasses) return absl::OkStatus();
  return InvalidArgument("features: got ", ClassesIn(features),
                         " classes in all, expected at most ", kMaxVoteClasses,
                         "; keep an id with the rule latest");
}

double Cofactor(const Pose& pose, int row, int column) {
  const auto at = [&](int down, int right) {
    return pose[4 * ((row + down) % 3) + (column + right) % 3];
  };
  return at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1);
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

std::string FeatureSpec::RuleToString() const {
  return classes > 0 ? absl::StrCat(Name(rule), ":", classes) : std::string(Name(rule));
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
  return voxel_size == other.voxel_size && origin == other.origin && features == other.features &&
         covariance == other.covariance;
}

absl::Status GridSpec::ValidateMergeOf(const GridSpec& source, bool has_pose) const {
  const bool keeps_the_same = features == source.features && covariance == source.covariance;
  if (keeps_the_same && (has_pose || HasSchemaOf(source))) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the voxels come from a grid with ", source.SchemaToString(), "; this one has ",
      SchemaToString(),
      keeps_the_same ? "; to move each voxel to the cell of its centroid, give a pose, which may "
                       "be the identity"
                     : "; the features and covariance must be the same"));
}

int64_t GridSpec::state_words() const {
  int64_t words = 0;
  for (const ColumnSpec& column : ToTable().columns) words += column.type.shape.front();
  return words;
}

std::string GridSpec::SchemaToString() const {
  const auto add = [](std::string* text, const FeatureSpec& feature) {
    absl::StrAppend(text, feature.name, " ", feature.RuleToString());
  };
  return absl::StrCat("voxel_size ", PositionToString(voxel_size), ", origin ",
                      PositionToString(origin), features.empty() ? ", no features" : ", features ",
                      absl::StrJoin(features, ", ", add), covariance ? ", with covariance" : "");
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
  if (covariance) table.columns.push_back({"moments", {DType::kUint64, {8}}});
  if (const int64_t classes = ClassesIn(features)) {
    table.columns.push_back({"tallies", {DType::kUint64, {(classes + 1) / 2}}});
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

Pose Compose(const Pose& second, const Pose& first) {
  Pose both{};
  for (int row = 0; row < 12; row += 4) {
    both[row + 3] = second[row + 3];
    for (int column = 0; column < 4; ++column) {
      for (int k = 0; k < 3; ++k) both[row + column] += second[row + k] * first[4 * k + column];
    }
  }
  return both;
}

// By cofactors, since a rotation that was saved with few digits is not quite undone by its
// transpose.
Pose Inverse(const Pose& pose) {
  const double determinant = Determinant(pose);
  Pose inverse{};
  for (int row = 0; row < 3; ++row) {
    for (int column = 0; column < 3; ++column) {
      inverse[4 * row + column] = Cofactor(pose, column, row) / determinant;
      inverse[4 * row + 3] -= inverse[4 * row + column] * pose[4 * column + 3];
    }
  }
  return inverse;
}

double Determinant(const Pose& pose) {
  return pose[0] * Cofactor(pose, 0, 0) + pose[1] * Cofactor(pose, 0, 1) +
         pose[2] * Cofactor(pose, 0, 2);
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

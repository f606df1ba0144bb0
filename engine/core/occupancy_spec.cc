#include "engine/core/occupancy_spec.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "absl/strings/str_format.h"
#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"

namespace hashery {
namespace {

constexpr std::array<absl::string_view, 3> kStateNames = {"known", "occupied", "free"};

absl::Status ValidateProbability(absl::string_view field, double value, double low, double high) {
  if (value > low && value < high) return absl::OkStatus();
  return InvalidArgument(field, ": got ", value, ", expected a probability above ", low,
                         " and below ", high);
}

absl::Status ValidateInterval(absl::string_view field, const std::optional<Interval>& bounds) {
  if (!bounds || (*bounds)[0] <= (*bounds)[1]) return absl::OkStatus();
  return InvalidArgument(field, ": got ", (*bounds)[0], " and ", (*bounds)[1],
                         ", expected the lowest and then the highest");
}

}  // namespace

absl::string_view Name(CellState state) { return kStateNames.at(static_cast<int>(state) - 1); }

absl::StatusOr<CellState> ParseCellState(absl::string_view name) {
  return ParseWord<CellState>("state", kStateNames, name);
}

absl::Status OccupancySpec::Validate() const {
  if (!(voxel_size >= kSmallestMapCell && voxel_size <= kLargestMapCell)) {
    return InvalidArgument("voxel_size: got ", voxel_size, ", expected ", kSmallestMapCell, " to ",
                           kLargestMapCell);
  }
  HASHERY_RETURN_IF_ERROR(ValidateProbability("hit", hit, 0.5, 1));
  HASHERY_RETURN_IF_ERROR(ValidateProbability("miss", miss, 0, 0.5));
  HASHERY_RETURN_IF_ERROR(ValidateProbability("clamp[0]", clamp[0], 0, 0.5));
  HASHERY_RETURN_IF_ERROR(ValidateProbability("clamp[1]", clamp[1], 0.5, 1));
  return ValidateMemoryLimit(memory_limit_bytes);
}

bool OccupancySpec::HasSchemaOf(const OccupancySpec& other) const {
  return voxel_size == other.voxel_size && hit == other.hit && miss == other.miss &&
         clamp == other.clamp;
}

std::string OccupancySpec::SchemaToString() const {
  return absl::StrFormat("voxel_size %.15g, hit %.15g, miss %.15g, clamp %.15g, %.15g", voxel_size,
                         hit, miss, clamp[0], clamp[1]);
}

TableSpec OccupancySpec::ToTable() const {
  constexpr float kUnknown = std::numeric_limits<float>::quiet_NaN();
  const TensorView unknown{{DType::kFloat32}, std::as_bytes(std::span(&kUnknown, 1))};
  return {.key = {DType::kInt32, {3}},
          .columns = {{"log_odds", {DType::kFloat32, {kBlockCells}}, Tensor::CopyOf(unknown)}},
          .index = index,
          .durability = durability,
          .memory_limit_bytes = memory_limit_bytes,
          .track_changes = track_changes};
}

absl::Status InsertScanOptions::Validate() const {
  if (!std::ranges::all_of(origin, [](double x) { return std::isfinite(x); })) {
    return InvalidArgument("origin: got ", origin[0], ", ", origin[1], ", ", origin[2],
                           ", expected finite numbers");
  }
  // OctoMap's users write -1 for no limit.
  if (max_range && !(*max_range > 0)) {
    return InvalidArgument("max_range: got ", *max_range,
                           ", expected a distance above 0; leave it out for no limit");
  }
  return InsertPointsOptions{.pose = pose, .min_range = min_range, .max_range = max_range}
      .Validate();
}

absl::Status CellFilter::Validate() const {
  return VoxelFilter{.inside = inside, .outside = outside}.Validate();
}

absl::Status CostmapBounds::Validate() const {
  HASHERY_RETURN_IF_ERROR(ValidateInterval("x", x));
  HASHERY_RETURN_IF_ERROR(ValidateInterval("y", y));
  return ValidateInterval("z", z);
}

}  // namespace hashery

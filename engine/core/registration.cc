#include "engine/core/registration.h"

#include <algorithm>
#include <cmath>

#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"

namespace hashery {
namespace {

constexpr std::array<absl::string_view, 2> kMethodNames = {"plane", "gaussian"};

double WidestAllowed(const GridSpec& grid) {
  return kMaxRegisterReach * std::ranges::min(grid.voxel_size);
}

}  // namespace

absl::string_view Name(RegisterMethod method) {
  return kMethodNames.at(static_cast<int>(method) - 1);
}

absl::StatusOr<RegisterMethod> ParseRegisterMethod(absl::string_view name) {
  return ParseWord<RegisterMethod>("method", kMethodNames, name);
}

absl::Status RegisterOptions::Validate(const GridSpec& grid) const {
  HASHERY_RETURN_IF_ERROR(WithContext(ValidatePose(guess), "guess"));
  if (const double volume = Determinant(guess); !(std::abs(volume - 1) <= 0.03)) {
    return InvalidArgument("guess: got a pose that ", volume < 0 ? "mirrors" : "scales",
                           ", expected one that only turns and shifts");
  }
  if (max_distance && !(*max_distance > 0 && *max_distance <= WidestAllowed(grid))) {
    return InvalidArgument("max_distance: got ", *max_distance, ", expected above 0 and at most ",
                           WidestAllowed(grid), ", which is ", kMaxRegisterReach,
                           " voxels; register in a coarser grid first");
  }
  if (!(min_overlap >= 0 && min_overlap <= 1)) {
    return InvalidArgument("min_overlap: got ", min_overlap, ", expected 0 to 1");
  }
  return InsertPointsOptions{.min_range = min_range, .max_range = max_range}.Validate();
}

double RegisterOptions::WidestSearch(const GridSpec& grid) const {
  const double edge = std::ranges::max(grid.voxel_size);
  return std::min(std::max(max_distance.value_or(8 * edge), edge), WidestAllowed(grid));
}

}  // namespace hashery

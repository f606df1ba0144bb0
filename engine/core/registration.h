#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "engine/core/grid_spec.h"

namespace hashery {

// What finding a scan's pose in a grid takes and gives. RegisterPointsRequest and its reply, in
// proto/hashery/v1/grid.proto, describe each field.

// The numbers are those of hashery.v1.RegisterMethod.
enum class RegisterMethod : uint8_t { kPlane = 1, kGaussian };

absl::string_view Name(RegisterMethod method);
absl::StatusOr<RegisterMethod> ParseRegisterMethod(absl::string_view name);

struct RegisterOptions {
  Pose guess = kIdentityPose;
  RegisterMethod method = RegisterMethod::kPlane;
  std::optional<double> max_distance;
  double min_overlap = 0.25;
  double min_range = 0;
  std::optional<double> max_range;

  absl::Status Validate(const GridSpec& grid) const;
  // `max_distance` or its default, and at least a voxel.
  double WidestSearch(const GridSpec& grid) const;
};

struct Registration {
  Pose pose{};
  bool converged = false;
  std::string problem;  // Why it has not converged.
  int64_t inliers = 0;
  double rmse = 0;
  double overlap = 0;
  std::array<double, 36> information{};
  int32_t iterations = 0;

  bool operator==(const Registration&) const = default;
};

}  // namespace hashery

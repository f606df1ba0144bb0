#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/grid_spec.h"

namespace hashery::formats {

struct Trajectory {
  std::vector<Pose> poses;         // At least one.
  std::vector<double> times;       // Seconds, for each pose in TUM's form. Otherwise none.
  std::vector<std::string> notes;  // What a user should know of how the file was understood.
};

struct PoseOptions {
  // How many of the file's units of time make a second. Left out, the header or the times tell.
  std::optional<double> ticks_a_second;
};

// Tells the form by the numbers on a line: KITTI's 12 (or all 16), TUM's 8, or the 4 of a matrix's
// row. "-" is standard input. Every error and note starts with the file's name.
absl::StatusOr<Trajectory> ReadPoses(const std::string& path, const PoseOptions& options = {});

// The pose that takes a lidar's points into its camera's frame: the line "Tr:" of KITTI's
// calib.txt.
absl::StatusOr<Pose> ReadCalibration(const std::string& path);

// A lidar's pose, from that of the camera which `calibration` ties it to: Tr⁻¹ P Tr.
Pose LidarPose(const Pose& camera_pose, const Pose& calibration);

}  // namespace hashery::formats

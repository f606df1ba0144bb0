#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/flags/command_spec.h"
#include "client/formats/bytes/output_file.h"

namespace hashery::cli {

// `flags`, and then those that say how to register a scan.
std::vector<Flag> WithRegisterFlags(Invocation& target, std::vector<Flag> flags);

// Finds the poses of a sequence of scans, for `grid insert --register`, and keeps them for
// --poses-out.
class ScanTracker {
 public:
  static absl::StatusOr<ScanTracker> Create(const Invocation& invocation, const GridHandle& grid);

  // `given` is the scan's pose from --poses, if any. In an empty grid, the guess is the pose.
  absl::StatusOr<Pose> Place(const std::string& path, const TensorView& points,
                             const std::optional<Pose>& given);
  // Writes the poses of the first `scans` that were placed.
  absl::Status WritePoses(size_t scans) const;

 private:
  ScanTracker(const Invocation& invocation, GridHandle grid)
      : invocation_(&invocation), grid_(std::move(grid)) {}

  Pose Guess(const std::optional<Pose>& given) const;

  const Invocation* invocation_;
  GridHandle grid_;
  std::unique_ptr<formats::OutputFile> poses_out_;
  std::vector<Pose> found_;
  Pose last_given_ = kIdentityPose;
};

}  // namespace hashery::cli

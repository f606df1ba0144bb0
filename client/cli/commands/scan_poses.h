#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/poses.h"

// Gives each scan of a sequence its pose.

namespace hashery::cli {

// Whether the files go with the poses as they were given, or sorted by the numbers in their names.
enum class FileOrder : uint8_t { kGiven = 1, kNumeric };

absl::string_view Name(FileOrder order);
absl::StatusOr<FileOrder> ParseFileOrder(absl::string_view text);

// Some of a file's poses, counted from 0.
struct PoseSelection {
  bool by_name = false;  // Each scan's name has the number of its pose.
  int64_t start = 0;
  int64_t stop = INT64_MAX;
  int64_t step = 1;
};

// "names", or START:STOP:STEP as in Python.
absl::StatusOr<PoseSelection> ParsePoseSelection(absl::string_view text);
// The ticks in a second, from "s", "ms", "us" or "ns".
absl::StatusOr<double> ParseTimeUnit(absl::string_view text);

struct PoseFlags {
  std::string path;
  std::string calibration;  // A path, or "none".
  std::optional<PoseSelection> selection;
  std::optional<FileOrder> order;
  formats::PoseOptions reading;
};

struct PosedScan {
  std::string path;
  Pose pose;
  std::optional<double> time;
};

// Puts the files in the order of the scans, and refuses where that is in doubt.
absl::Status SettleOrder(std::optional<FileOrder> order, std::vector<std::string>& files);

// The pose in a file that has just one. An empty path gives none.
absl::StatusOr<std::optional<Pose>> ReadOnePose(const std::string& path);

// Refuses where the order of the files, or the frame of the poses, is in doubt.
absl::StatusOr<std::vector<PosedScan>> PoseScans(std::vector<std::string> files,
                                                 const PoseFlags& flags,
                                                 std::vector<std::string>& notes);

}  // namespace hashery::cli

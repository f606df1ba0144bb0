#include "client/cli/commands/scan_poses.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/clouds/pose_names.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

using formats::DisplayName;

constexpr std::array<absl::string_view, 2> kFileOrderNames = {"given", "numeric"};
constexpr const char* kDigits = "0123456789";

// Whether a shell, which sorts text, could have put a higher number first: "10.bin" and "2.bin".
bool IsInTextOrderOnly(const std::string& before, const std::string& after) {
  size_t start = std::ranges::mismatch(before, after).in1 - before.begin();
  while (start > 0 && std::strchr(kDigits, before[start - 1]) != nullptr) --start;
  const auto number_in = [start](const std::string& name) {
    return name.substr(start, name.find_first_not_of(kDigits, start) - start);
  };
  const std::string first = number_in(before), second = number_in(after);
  return !second.empty() && first.size() > second.size() && first.front() != '0' &&
         first.substr(0, second.size()) <= second;
}

absl::StatusOr<int64_t> PoseNumberIn(const std::string& file, int64_t poses) {
  const std::string name = std::filesystem::path(file).stem();
  const size_t end = name.find_last_of(kDigits) + 1;
  const size_t start = end == 0 ? 0 : name.find_last_not_of(kDigits, end - 1) + 1;
  int64_t number = 0;
  if (absl::SimpleAtoi(name.substr(start, end - start), &number) && number < poses) return number;
  return InvalidArgument(DisplayName(file), ": --use-poses names needs its name to end in the ",
                         "number of a pose, from 0 to ", poses - 1);
}

// The number of each file's pose.
absl::StatusOr<std::vector<int64_t>> SelectPoses(const PoseFlags& flags, int64_t poses,
                                                 std::vector<std::string>& files) {
  const PoseSelection selection = flags.selection.value_or(PoseSelection());
  HASHERY_RETURN_IF_ERROR(SettleOrder(
      selection.by_name ? flags.order.value_or(FileOrder::kNumeric) : flags.order, files));
  std::vector<int64_t> numbers;
  if (selection.by_name) {
    for (const std::string& file : files) {
      HASHERY_ASSIGN_OR_RETURN(numbers.emplace_back(), PoseNumberIn(file, poses));
    }
    return numbers;
  }
  const int64_t step = std::min(selection.step, poses);
  for (int64_t i = selection.start; i < std::min(selection.stop, poses); i += step) {
    numbers.push_back(i);
  }
  if (numbers.size() == files.size()) return numbers;
  const bool may_select = !flags.selection && numbers.size() > files.size();
  return InvalidArgument(
      DisplayName(flags.path), ": got ", Counted(std::ssize(numbers), "pose"),
      flags.selection ? " by --use-poses" : "", ", expected ", files.size(), ", one for each file",
      may_select ? absl::StrCat("; --use-poses 0:", files.size(), " takes the first, and ",
                                "--use-poses names those with the files' numbers")
                 : "");
}

// How far a sensor goes in all along each of its own axes.
Position TravelOf(const std::vector<Pose>& poses) {
  Position travel{};
  for (size_t i = 1; i < poses.size(); ++i) {
    for (int axis = 0; axis < 3; ++axis) {
      double along = 0;
      for (int row = 0; row < 12; row += 4) {
        along += poses[i - 1][row + axis] * (poses[i][row + 3] - poses[i - 1][row + 3]);
      }
      travel[axis] += std::abs(along);
    }
  }
  return travel;
}

// KITTI keeps it beside the folder of scans, and SemanticKITTI has the poses there too.
std::optional<std::string> CalibrationNear(const std::string& poses, const std::string& scan) {
  using Path = std::filesystem::path;
  for (const Path& folder :
       {Path(poses).parent_path(), Path(scan).parent_path(), Path(scan).parent_path() / ".."}) {
    Path path = (folder / "calib.txt").lexically_normal();
    std::error_code ignored;
    if (is_regular_file(path, ignored) && formats::ReadCalibration(path).ok()) return path;
  }
  return std::nullopt;
}

// KITTI's poses are its camera's, which goes along its z axis. A lidar goes along x.
absl::Status CheckPosesAreTheScanners(const formats::Trajectory& trajectory,
                                      const std::string& path, const std::string& scan) {
  const std::vector<Pose>& poses = trajectory.poses;
  const auto [x, y, z] = TravelOf(poses);
  const auto stays_put = [](const Pose& pose) {
    const auto is_near = [](double a, double b) { return std::abs(a - b) < 1e-5; };
    return std::ranges::equal(pose, Pose{1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}, is_near);
  };
  if (x > y + z || std::ranges::all_of(poses, stays_put)) return absl::OkStatus();
  const std::optional<std::string> calibration = CalibrationNear(path, scan);
  const bool is_like_kitti = formats::Extension(scan) == ".bin" && trajectory.times.empty() &&
                             poses.size() > 2 && z > x + y;
  if (!calibration && !is_like_kitti) return absl::OkStatus();
  return InvalidArgument(DisplayName(path), ": these look like a camera's poses, as KITTI's are; ",
                         "pass --calib ", DisplayName(calibration.value_or("calib.txt")),
                         " to make them the lidar's, or --calib none if they are that already");
}

}  // namespace

absl::string_view Name(FileOrder order) { return kFileOrderNames.at(static_cast<int>(order) - 1); }

absl::StatusOr<FileOrder> ParseFileOrder(absl::string_view text) {
  return ParseWord<FileOrder>("order", kFileOrderNames, text);
}

absl::StatusOr<PoseSelection> ParsePoseSelection(absl::string_view text) {
  if (text == "names") return PoseSelection{.by_name = true};
  const std::vector<absl::string_view> parts = absl::StrSplit(text, ':');
  PoseSelection selection;
  const auto read = [&parts](size_t part, int64_t least, int64_t& value) {
    return part >= parts.size() || parts[part].empty() ||
           (absl::SimpleAtoi(parts[part], &value) && value >= least);
  };
  if (parts.size() >= 2 && parts.size() <= 3 && read(0, 0, selection.start) &&
      read(1, 0, selection.stop) && read(2, 1, selection.step)) {
    return selection;
  }
  return InvalidArgument("got ", Quoted(text), ", expected names, or START:STOP[:STEP] counted ",
                         "from 0, such as 100:200 or ::10");
}

absl::StatusOr<double> ParseTimeUnit(absl::string_view text) {
  if (const std::optional<double> ticks = formats::TicksInASecond(text)) return *ticks;
  return InvalidArgument("got ", Quoted(text), ", expected s, ms, us or ns");
}

absl::Status SettleOrder(std::optional<FileOrder> order, std::vector<std::string>& files) {
  if (order == FileOrder::kNumeric) {
    std::ranges::stable_sort(files, [](const std::string& a, const std::string& b) {
      return strverscmp(a.c_str(), b.c_str()) < 0;
    });
  }
  const auto pair = order ? files.end() : std::ranges::adjacent_find(files, IsInTextOrderOnly);
  if (pair == files.end()) return absl::OkStatus();
  return InvalidArgument(DisplayName(pair[0]), " comes before ", DisplayName(pair[1]),
                         ", as a shell sorts them; pass --order numeric if the poses go by the ",
                         "files' numbers, or --order given if they go by this order");
}

absl::StatusOr<std::optional<Pose>> ReadOnePose(const std::string& path) {
  if (path.empty()) return std::optional<Pose>();
  HASHERY_ASSIGN_OR_RETURN(const formats::Trajectory trajectory, formats::ReadPoses(path));
  if (trajectory.poses.size() == 1) return std::optional(trajectory.poses.front());
  return InvalidArgument(DisplayName(path), ": got ", Counted(std::ssize(trajectory.poses), "pose"),
                         ", expected one");
}

absl::StatusOr<std::vector<PosedScan>> PoseScans(std::vector<std::string> files,
                                                 const PoseFlags& flags,
                                                 std::vector<std::string>& notes) {
  HASHERY_ASSIGN_OR_RETURN(formats::Trajectory trajectory,
                           formats::ReadPoses(flags.path, flags.reading));
  notes = trajectory.notes;
  if (flags.calibration.empty()) {
    HASHERY_RETURN_IF_ERROR(CheckPosesAreTheScanners(trajectory, flags.path, files.front()));
  } else if (flags.calibration != "none") {
    HASHERY_ASSIGN_OR_RETURN(const Pose calibration, formats::ReadCalibration(flags.calibration));
    for (Pose& pose : trajectory.poses) pose = formats::LidarPose(pose, calibration);
  }
  HASHERY_ASSIGN_OR_RETURN(const std::vector<int64_t> numbers,
                           SelectPoses(flags, std::ssize(trajectory.poses), files));
  std::vector<PosedScan> scans;
  for (size_t i = 0; i < files.size(); ++i) {
    scans.push_back({files[i], trajectory.poses[numbers[i]]});
    if (!trajectory.times.empty()) scans.back().time = trajectory.times[numbers[i]];
  }
  return scans;
}

}  // namespace hashery::cli

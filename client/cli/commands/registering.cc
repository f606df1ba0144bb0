// grid register, and the registering that grid insert can do.

#include "client/cli/commands/registering.h"

#include "absl/strings/str_format.h"
#include "client/cli/commands/commands.h"
#include "client/cli/flags/file_flags.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/bytes/byte_source.h"
#include "client/formats/text/spec_text.h"
#include "engine/core/internal/limits.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

// KITTI's form, with every digit.
std::string PoseLine(const Pose& pose) {
  std::string line;
  for (const double number : pose) {
    absl::StrAppend(&line, line.empty() ? "" : " ", formats::FormatNumber(number));
  }
  return line;
}

RegisterOptions RegisterOptionsOf(const Invocation& invocation, const Pose& guess) {
  RegisterOptions options = invocation.registering;
  options.guess = guess;
  options.min_range = invocation.insert_points.min_range;
  options.max_range = invocation.insert_points.max_range;
  return options;
}

absl::Status NotConverged(const std::string& path, const Registration& found) {
  return absl::FailedPreconditionError(
      absl::StrCat(formats::DisplayName(path), ": found no pose to trust: ", found.problem));
}

absl::Status RunGridRegister(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const std::optional<Pose> guess, ReadOnePose(invocation.pose_file));
  HASHERY_ASSIGN_OR_RETURN(const GridHandle grid, client.OpenGrid(invocation.name));
  const std::string& path = invocation.files.front();
  HASHERY_ASSIGN_OR_RETURN(auto reader, formats::PointReader::Open(path, invocation.points));
  HASHERY_RETURN_IF_ERROR(reader.SelectFeatures({}));
  PrintNotes(reader.notes());
  HASHERY_ASSIGN_OR_RETURN(const Tensor points, reader.ReadAll(kLargestMessageBytes));
  HASHERY_ASSIGN_OR_RETURN(
      const Registration found,
      grid.Register(points.view(), RegisterOptionsOf(invocation, guess.value_or(kIdentityPose))));
  if (!found.converged) return NotConverged(path, found);
  if (!invocation.json) {
    PrintNotes({absl::StrFormat("%s, with an rmse of %.3g and an overlap of %.2f",
                                Counted(found.inliers, "inlier"), found.rmse, found.overlap)});
  }
  return Print(invocation,
               {{"name", grid.name()},
                {"pose", found.pose},
                {"inliers", found.inliers},
                {"rmse", found.rmse},
                {"overlap", found.overlap},
                {"information", found.information},
                {"iterations", found.iterations}},
               PoseLine(found.pose));
}

}  // namespace

std::vector<Flag> WithRegisterFlags(Invocation& target, std::vector<Flag> flags) {
  RegisterOptions& options = target.registering;
  flags.insert(
      flags.end(),
      {{"--method", "METHOD", "Register by point to plane (default), or gaussian to gaussian",
        Word(options.method, ParseRegisterMethod, RegisterMethod::kGaussian)},
       {"--max-distance", "R", "How far to look for a surface at first (default: 8 voxels)",
        Parsed(options.max_distance, ParseNumber)},
       {"--min-overlap", "SHARE",
        "How much of a scan must lie on the grid's surfaces (default: 0.25)",
        Parsed(options.min_overlap, ParseNumber)}});
  return flags;
}

absl::StatusOr<ScanTracker> ScanTracker::Create(const Invocation& invocation,
                                                const GridHandle& grid) {
  HASHERY_RETURN_IF_ERROR(RegisterOptionsOf(invocation, kIdentityPose).Validate(grid.spec()));
  ScanTracker tracker(invocation, grid);
  if (const std::string& path = invocation.poses_out; !path.empty()) {
    HASHERY_ASSIGN_OR_RETURN(tracker.poses_out_, WithContext(formats::OutputFile::Create(path),
                                                             formats::OutputName(path)));
  }
  return tracker;
}

// From the last pose found, the sensor moves as the given poses do, or else as it last did.
Pose ScanTracker::Guess(const std::optional<Pose>& given) const {
  if (found_.empty()) return given.value_or(kIdentityPose);
  const Pose& last = found_.back();
  if (given) return Compose(last, Compose(Inverse(last_given_), *given));
  return found_.size() == 1 ? last : Compose(last, Compose(Inverse(found_.end()[-2]), last));
}

absl::StatusOr<Pose> ScanTracker::Place(const std::string& path, const TensorView& points,
                                        const std::optional<Pose>& given) {
  const RegisterOptions options = RegisterOptionsOf(*invocation_, Guess(given));
  HASHERY_RETURN_IF_ERROR(options.Validate(grid_.spec()));
  last_given_ = given.value_or(kIdentityPose);
  if (found_.empty() && grid_.description().size == 0) return found_.emplace_back(options.guess);
  HASHERY_ASSIGN_OR_RETURN(const Registration found, grid_.Register(points, options));
  if (!found.converged) return NotConverged(path, found);
  return found_.emplace_back(found.pose);
}

absl::Status ScanTracker::WritePoses(size_t scans) const {
  if (!poses_out_ || scans == 0) return absl::OkStatus();
  std::string text;
  for (size_t i = 0; i < scans; ++i) absl::StrAppend(&text, PoseLine(found_[i]), "\n");
  const std::string name = formats::OutputName(invocation_->poses_out);
  HASHERY_RETURN_IF_ERROR(WithContext(poses_out_->Write(text), name));
  return WithContext(poses_out_->Commit(), name);
}

CommandSpec GridRegisterCommand(Invocation& target) {
  InsertPointsOptions& ranges = target.insert_points;
  return {
      "register", RunGridRegister, "Print a scan's pose in the grid, or fail if it is in doubt",
      "hashery grid register map scan.pcd --guess near.txt > pose.txt",
      WithPointLayout(
          target,
          WithRegisterFlags(
              target, {NameFlag(target),
                       FileFlag(target, kPointFiles),
                       {"--guess", "FILE", "A file of one pose to start from (default: no motion)",
                        Path(target.pose_file)},
                       {"--min-range", "R", "Leave out points nearer than this to the sensor",
                        Parsed(ranges.min_range, ParseNumber)},
                       {"--max-range", "R", "Leave out points farther than this from the sensor",
                        Parsed(ranges.max_range, ParseNumber)}}))};
}

}  // namespace hashery::cli

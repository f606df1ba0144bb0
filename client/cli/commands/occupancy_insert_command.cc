// An insert reads its files twice: once to check all of them, and once to send them. Each file is
// one scan, and goes as one request.

#include <cmath>
#include <filesystem>
#include <set>

#include "absl/strings/strip.h"
#include "client/cli/commands/commands.h"
#include "client/cli/flags/file_flags.h"
#include "client/cli/printing/point_reports.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/clouds/bounds.h"
#include "engine/core/internal/limits.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

// The server refuses such a ray too, but only once the files before it have gone in.
absl::Status CheckRayLengths(const TensorView& points, const InsertScanOptions& sensor,
                             double voxel_size) {
  const Pose pose = sensor.pose.value_or(kIdentityPose);
  for (int64_t i = 0; i < points.length(); ++i) {
    const Position point = formats::PositionAt(points, i);
    Position ray{};
    for (size_t axis = 0; axis < 3; ++axis) {
      for (size_t own = 0; own < 3; ++own) {
        ray[axis] += pose[4 * axis + own] * (point[own] - sensor.origin[own]);
      }
    }
    const double length = std::hypot(ray[0], ray[1], ray[2]);
    const double kept = std::min(1.0, sensor.max_range.value_or(length) / length);
    const double cells =
        kept * (std::abs(ray[0]) + std::abs(ray[1]) + std::abs(ray[2])) / voxel_size;
    if (!std::isfinite(length) || !(cells > kMaxRayCells)) continue;
    return InvalidArgument("the ray to point ", i + 1, " would cross more than ",
                           Grouped(kMaxRayCells), " cells, the limit for one; set --max-range to ",
                           "the sensor's range, and at most ", kMaxCastCells * voxel_size);
  }
  return absl::OkStatus();
}

class OccupancyInsert {
 public:
  OccupancyInsert(const Invocation& invocation, OccupancyHandle map, const ServerInfo& server)
      : invocation_(invocation), map_(std::move(map)), most_bytes_(server.max_message_bytes) {}

  absl::Status Run() {
    HASHERY_RETURN_IF_ERROR(WithOutcome(CheckAll(), "nothing was inserted"));
    std::vector<PointFile> files;
    for (SensorScan& scan : scans_) {
      const absl::Status status = Send(scan, std::ssize(files));
      HASHERY_RETURN_IF_ERROR(WithLoadSoFar(
          status,
          absl::StrCat(files.size(), " of ", Counted(std::ssize(scans_), "file"), " went in")));
      files.push_back(scan.file);
    }
    HASHERY_ASSIGN_OR_RETURN(const int64_t size, map_.Size());
    progress_.Erase();
    return PrintResult(files, size);
  }

 private:
  struct SensorScan {
    PointFile file;
    InsertScanOptions sensor;
    std::optional<Tensor> points;  // Kept only from a pipe, which cannot be read twice.
  };

  absl::Status CheckAll() {
    const InsertScanOptions& sensor = invocation_.insert_scan;
    if (invocation_.poses.path.empty()) {
      for (const std::string& path : invocation_.files) scans_.push_back({{path}, sensor});
    } else {
      std::vector<std::string> notes;
      HASHERY_ASSIGN_OR_RETURN(const std::vector<PosedScan> posed,
                               PoseScans(invocation_.files, invocation_.poses, notes));
      PrintNotes(notes);
      for (const PosedScan& scan : posed) {
        HASHERY_RETURN_IF_ERROR(
            WithContext(ValidatePose(scan.pose), formats::DisplayName(invocation_.poses.path)));
        scans_.push_back({{scan.path}, sensor});
        scans_.back().sensor.pose = scan.pose;
      }
    }
    for (int64_t checked = 0; SensorScan & scan : scans_) {
      HASHERY_RETURN_IF_ERROR(progress_.Show("checking", checked++, std::ssize(scans_), "files"));
      HASHERY_ASSIGN_OR_RETURN(Tensor points, Read(scan.file));
      const std::string& path = scan.file.path;
      HASHERY_RETURN_IF_ERROR(
          WithContext(CheckRayLengths(points.view(), scan.sensor, map_.spec().voxel_size),
                      formats::DisplayName(path)));
      std::error_code ignored;
      if (path == "-" || !std::filesystem::is_regular_file(path, ignored)) {
        scan.points = std::move(points);
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Tensor> Read(PointFile& file) {
    HASHERY_ASSIGN_OR_RETURN(auto reader,
                             formats::PointReader::Open(file.path, invocation_.points));
    file.fields = std::ssize(reader.columns());
    HASHERY_RETURN_IF_ERROR(reader.SelectFeatures({}));
    HASHERY_ASSIGN_OR_RETURN(Tensor points, reader.ReadAll(most_bytes_ - kRequestFramingBytes));
    file.points = points.length();
    file.withheld = reader.withheld();
    // The scans of one drive would all repeat the first one's notes.
    for (const std::string& note : reader.notes()) {
      if (!noted_.emplace(absl::StripPrefix(note, formats::DisplayName(file.path))).second)
        continue;
      progress_.Erase();
      PrintNotes({note});
    }
    return points;
  }

  absl::Status Send(SensorScan& scan, int64_t sent) {
    HASHERY_RETURN_IF_ERROR(progress_.Show("inserting", sent, std::ssize(scans_), "files"));
    std::optional<Tensor> kept = std::exchange(scan.points, std::nullopt);
    HASHERY_ASSIGN_OR_RETURN(const Tensor points,
                             kept ? absl::StatusOr<Tensor>(*std::move(kept)) : Read(scan.file));
    HASHERY_ASSIGN_OR_RETURN(
        const InsertedScan added,
        WithContext(map_.Insert(points.view(), scan.sensor), formats::DisplayName(scan.file.path)));
    sum_.rays += added.rays;
    sum_.cut_rays += added.cut_rays;
    sum_.non_finite_points += added.non_finite_points;
    sum_.near_points += added.near_points;
    sum_.hit_cells += added.hit_cells;
    sum_.missed_cells += added.missed_cells;
    return absl::OkStatus();
  }

  absl::Status PrintResult(const std::vector<PointFile>& files, int64_t size) const {
    const Json dropped = {{"non_finite_points", sum_.non_finite_points},
                          {"near_points", sum_.near_points}};
    const Json json = {{"name", map_.name()},
                       {"rays", sum_.rays},
                       {"cut_rays", sum_.cut_rays},
                       {"hit_cells", sum_.hit_cells},
                       {"missed_cells", sum_.missed_cells},
                       {"size", size},
                       {"dropped", WithWithheld(dropped, files)},
                       {"files", FilesJson(files)}};
    std::vector<Cells> lines = FileLines(files);
    lines.push_back({"rays", absl::StrCat(Grouped(sum_.rays), ", of which ", Grouped(sum_.cut_rays),
                                          " were cut at --max-range")});
    AddDroppedLines({sum_.non_finite_points, sum_.near_points}, files, lines);
    lines.push_back({"updates", absl::StrCat(Counted(sum_.hit_cells, "hit"), " and ",
                                             Counted(sum_.missed_cells, "miss", "es"))});
    lines.push_back({"size", absl::StrCat(Counted(size, "block"), " in ", map_.name())});
    return Print(invocation_, json, Aligned(lines));
  }

  // More than a request takes beside its points.
  static constexpr int64_t kRequestFramingBytes = 512;

  const Invocation& invocation_;
  const OccupancyHandle map_;
  const int64_t most_bytes_;
  Progress progress_;
  std::vector<SensorScan> scans_;
  std::set<std::string> noted_;
  InsertedScan sum_;
};

absl::Status CheckOccupancyInsert(const Invocation& invocation) {
  HASHERY_RETURN_IF_ERROR(CheckPoseFlags(invocation.poses));
  return invocation.insert_scan.Validate();
}

absl::Status RunOccupancyInsert(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo server, client.Info());
  HASHERY_ASSIGN_OR_RETURN(OccupancyHandle map,
                           client.OpenOccupancy(invocation.name, {.pin = true}));
  return OccupancyInsert(invocation, std::move(map), server).Run();
}

}  // namespace

CommandSpec OccupancyInsertCommand(Invocation& target) {
  InsertScanOptions& sensor = target.insert_scan;
  return {"insert",
          RunOccupancyInsert,
          "Cast the rays of scans, one in each file; a bad file adds nothing",
          "hashery occupancy insert space scans/*.bin --poses poses.txt --max-range 50\n"
          "  hashery occupancy insert space station.ply --origin 12.5,-3,1.6",
          WithPointLayout(
              target,
              WithPoseFlags(
                  target, {NameFlag(target), FileFlag(target, kPointFiles, Occurs::kOneOrMore)},
                  {{"--origin", "X,Y,Z", "Where the sensor is in a file's frame (default: 0,0,0)",
                    Parsed(sensor.origin, ParsePosition)},
                   {"--min-range", "R", "Leave out points nearer than this to the sensor",
                    Parsed(sensor.min_range, ParseNumber)},
                   {"--max-range", "R", "Cut a longer ray at this length, where it hits nothing",
                    Parsed(sensor.max_range, ParseNumber)}})),
          CheckOccupancyInsert};
}

}  // namespace hashery::cli

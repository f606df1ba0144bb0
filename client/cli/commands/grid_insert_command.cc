// An insert reads its files twice: once to check all of them, and once to send them.

#include <cmath>
#include <filesystem>
#include <set>

#include "absl/strings/strip.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/registering.h"
#include "client/cli/flags/file_flags.h"
#include "client/cli/printing/point_reports.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/arrays/values.h"
#include "client/formats/clouds/bounds.h"
#include "client/formats/text/spec_text.h"
#include "engine/core/internal/point_checks.h"
#include "engine/core/internal/wall_clock.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

using formats::PointReader;

constexpr int64_t kFramingBytes = 512;  // More than a request takes beside its points.

struct Scan {
  PointFile file;
  InsertPointsOptions options;
  // Stays open only for a pipe. Thousands of files would run out of descriptors.
  std::optional<PointReader> reader;
};

bool IsKept(const Position& point, const InsertPointsOptions& options) {
  const double range = std::hypot(point[0], point[1], point[2]);
  return std::ranges::all_of(point, [](double x) { return std::isfinite(x); }) &&
         range >= options.min_range && range <= options.max_range.value_or(range);
}

// The first vote for which a point has a value that is none of its classes, or null.
const FeatureSpec* VoteWithoutClass(const TensorView& points, int64_t point, const GridSpec& grid) {
  int64_t at = point * points.type.shape[1] + 3;
  for (const FeatureSpec& feature : grid.features) {
    const std::byte* bytes = &points.data[at++ * ByteWidth(points.type.dtype)];
    if (feature.classes == 0) continue;
    const double value =
        formats::LoadNumber(points.type.dtype, reinterpret_cast<const char*>(bytes));
    if (std::isfinite(value) && !IsClass(value, feature.classes)) return &feature;
  }
  return nullptr;
}

// The server refuses such a point too, but only once the files before it have gone in.
absl::Status CheckPoint(const Position& point, const InsertPointsOptions& options,
                        const GridSpec& grid, const std::optional<Position>& float32_limits) {
  for (int axis = 0; axis < 3; ++axis) {
    double placed = point[axis];
    if (options.pose) {
      const double* row = &(*options.pose)[4 * static_cast<size_t>(axis)];
      placed = row[0] * point[0] + row[1] * point[1] + row[2] * point[2] + row[3];
    }
    const double cell = std::floor((placed - grid.origin[axis]) / grid.voxel_size[axis]);
    const bool has_cell = cell >= INT32_MIN && cell <= INT32_MAX;
    if (has_cell && (!float32_limits || std::abs(point[axis]) < (*float32_limits)[axis])) continue;

    if (!IsKept(point, options)) break;
    if (has_cell && float32_limits) {
      return Float32IsTooCoarse(axis, (*float32_limits)[axis], "leave strays out with --max-range");
    }
    return InvalidArgument(
        std::string(1, "xyz"[axis]), " = ", formats::FormatNumber(placed), " is past the limit of ",
        Grouped(INT32_MAX),
        " cells from the grid's origin; create the grid with an --origin near the points, or leave "
        "strays out with --max-range");
  }
  return absl::OkStatus();
}

class GridInsert {
 public:
  GridInsert(const Invocation& invocation, GridHandle grid, const ServerInfo& server)
      : invocation_(invocation),
        grid_(std::move(grid)),
        chunk_bytes_(server.max_message_bytes - kFramingBytes) {}

  absl::Status Run() {
    HASHERY_RETURN_IF_ERROR(WithOutcome(CheckAll(), "nothing was inserted"));
    progress_.Erase();
    absl::Status sent = SendAll();
    // After a failure too, the poses tell where the scans that went in are.
    if (tracker_) sent.Update(tracker_->WritePoses(files_.size()));
    HASHERY_RETURN_IF_ERROR(sent);
    HASHERY_ASSIGN_OR_RETURN(const int64_t size, grid_.Size());
    progress_.Erase();
    return PrintResult(size);
  }

 private:
  absl::Status SendAll() {
    for (Scan& scan : scans_) {
      const int64_t sent_before = sent_;
      if (const absl::Status status = Send(scan); !status.ok()) {
        return WithLoadSoFar(
            status, absl::StrCat(files_.size(), " of ", Counted(std::ssize(scans_), "file"),
                                 " went in whole, and the insert stopped at point ",
                                 Grouped(sent_ - sent_before + 1), " of ",
                                 formats::DisplayName(scan.file.path)));
      }
      files_.push_back(scan.file);
    }
    return absl::OkStatus();
  }

  absl::Status PrintResult(int64_t size) const {
    const Json dropped = {{"non_finite_points", sum_.non_finite_points},
                          {"out_of_range_points", sum_.out_of_range_points}};
    const Json json = {{"name", grid_.name()},
                       {"points", total_},
                       {"points_kept", sum_.points_kept},
                       {"new_voxels", sum_.new_voxels},
                       {"size", size},
                       {"dropped", WithWithheld(dropped, files_)},
                       {"non_finite_values", sum_.non_finite_values},
                       {"files", FilesJson(files_)}};
    std::vector<Cells> lines = FileLines(files_);
    lines.push_back({"points kept", Grouped(sum_.points_kept)});
    AddDroppedLines({sum_.non_finite_points, sum_.out_of_range_points}, files_, lines);
    if (sum_.non_finite_values > 0) {
      lines.push_back(
          {"left out", Counted(sum_.non_finite_values, "feature value") + " not finite"});
    }
    lines.push_back({"new voxels", Grouped(sum_.new_voxels)});
    lines.push_back({"size", absl::StrCat(Counted(size, "voxel"), " in ", grid_.name())});
    return Print(invocation_, json, Aligned(lines));
  }

  absl::Status CheckAll() {
    if (invocation_.register_scans) {
      HASHERY_ASSIGN_OR_RETURN(tracker_, ScanTracker::Create(invocation_, grid_));
    }
    if (invocation_.poses.path.empty()) {
      std::vector<std::string> paths = invocation_.files;
      if (tracker_) HASHERY_RETURN_IF_ERROR(SettleOrder(invocation_.poses.order, paths));
      for (const std::string& path : paths) scans_.push_back({{path}, invocation_.insert_points});
    } else {
      HASHERY_RETURN_IF_ERROR(AddPosedScans());
    }
    for (Scan& scan : scans_) HASHERY_RETURN_IF_ERROR(Check(scan));
    return absl::OkStatus();
  }

  absl::Status AddPosedScans() {
    std::vector<std::string> notes;
    HASHERY_ASSIGN_OR_RETURN(const std::vector<PosedScan> posed,
                             PoseScans(invocation_.files, invocation_.poses, notes));
    PrintNotes(notes);
    for (const auto& [path, pose, time] : posed) {
      InsertPointsOptions options = invocation_.insert_points;
      options.pose = pose;
      if (!options.time) options.time = time;
      HASHERY_RETURN_IF_ERROR(
          WithContext(options.Validate(), formats::DisplayName(invocation_.poses.path)));
      scans_.push_back({{path}, options});
    }
    return absl::OkStatus();
  }

  absl::Status Open(Scan& scan) const {
    HASHERY_ASSIGN_OR_RETURN(scan.reader, PointReader::Open(scan.file.path, invocation_.points));
    scan.file.fields = std::ssize(scan.reader->columns());
    std::vector<std::string> features;
    for (const FeatureSpec& feature : grid_.spec().features) features.push_back(feature.name);
    return scan.reader->SelectFeatures(features);
  }

  absl::Status Check(Scan& scan) {
    HASHERY_RETURN_IF_ERROR(Open(scan));
    PointFile& file = scan.file;
    std::optional<Position> float32_limits;
    if (scan.reader->dtype() == DType::kFloat32) {
      float32_limits = Float32Limits(grid_.spec().voxel_size, scan.options.pose);
    }
    for (;;) {
      HASHERY_RETURN_IF_ERROR(progress_.Show("checking", total_, 0, "points"));
      HASHERY_ASSIGN_OR_RETURN(const Tensor chunk, scan.reader->Next());
      if (chunk.length() == 0) break;
      const TensorView points = chunk.view();
      for (int64_t i = 0; i < chunk.length(); ++i) {
        const Position position = formats::PositionAt(points, i);
        absl::Status status = CheckPoint(position, scan.options, grid_.spec(), float32_limits);
        if (const FeatureSpec* vote = VoteWithoutClass(points, i, grid_.spec());
            vote != nullptr && IsKept(position, scan.options)) {
          status = NotAClass(*vote);
        }
        if (status.ok()) continue;
        return WithContext(
            status, absl::StrCat(formats::DisplayName(file.path), ": point ", file.points + i + 1));
      }
      file.points += chunk.length();
      total_ += chunk.length();
    }
    file.withheld = scan.reader->withheld();
    PrintNewNotes(scan);
    std::error_code ignored;
    if (file.path == "-" || !std::filesystem::is_regular_file(file.path, ignored)) {
      return scan.reader->Rewind();
    }
    scan.reader.reset();
    return absl::OkStatus();
  }

  // The scans of one drive would all repeat the first one's notes.
  void PrintNewNotes(const Scan& scan) {
    const std::string file_name = formats::DisplayName(scan.file.path);
    for (const std::string& note : scan.reader->notes()) {
      if (!noted_.emplace(absl::StripPrefix(note, file_name)).second) continue;
      progress_.Erase();
      PrintNotes({note});
    }
  }

  absl::Status Send(Scan& scan) {
    if (!scan.reader) HASHERY_RETURN_IF_ERROR(Open(scan));
    PointReader reader = *std::exchange(scan.reader, std::nullopt);
    // The server's clock would give each chunk a time of its own.
    if (!scan.options.time) scan.options.time = SecondsSince1970();
    if (tracker_) {
      HASHERY_ASSIGN_OR_RETURN(const Tensor whole, reader.ReadAll(chunk_bytes_));
      HASHERY_ASSIGN_OR_RETURN(scan.options.pose,
                               tracker_->Place(scan.file.path, whole.view(), scan.options.pose));
      return SendChunk(whole, scan.options);
    }
    const int64_t point_bytes = ByteWidth(reader.dtype()) * (3 + std::ssize(grid_.spec().features));
    for (int64_t left = scan.file.points;;) {
      HASHERY_ASSIGN_OR_RETURN(const Tensor chunk,
                               reader.Next(std::max<int64_t>(chunk_bytes_ / point_bytes, 1)));
      if (chunk.length() == 0 && left == 0) return absl::OkStatus();
      if (chunk.length() == 0 || chunk.length() > left) {
        return InvalidArgument(formats::DisplayName(scan.file.path),
                               ": the file changed while it was being read");
      }
      HASHERY_RETURN_IF_ERROR(SendChunk(chunk, scan.options));
      left -= chunk.length();
    }
  }

  absl::Status SendChunk(const Tensor& chunk, const InsertPointsOptions& options) {
    HASHERY_RETURN_IF_ERROR(progress_.Show("inserting", sent_, total_, "points"));
    HASHERY_ASSIGN_OR_RETURN(const InsertedPoints added, grid_.Insert(chunk.view(), options));
    sent_ += chunk.length();
    sum_.points_kept += added.points_kept;
    sum_.new_voxels += added.new_voxels;
    sum_.non_finite_points += added.non_finite_points;
    sum_.out_of_range_points += added.out_of_range_points;
    sum_.non_finite_values += added.non_finite_values;
    return absl::OkStatus();
  }

  const Invocation& invocation_;
  const GridHandle grid_;
  const int64_t chunk_bytes_;
  Progress progress_;

  std::optional<ScanTracker> tracker_;
  std::vector<Scan> scans_;
  std::set<std::string> noted_;
  int64_t total_ = 0;  // Points in all the files.
  int64_t sent_ = 0;
  std::vector<PointFile> files_;  // Those that went in whole.
  InsertedPoints sum_;
};

absl::Status CheckGridInsert(const Invocation& invocation) {
  for (const char* flag : {"--poses-out", "--method", "--max-distance", "--min-overlap"}) {
    if (invocation.has_flag(flag) && !invocation.register_scans) {
      return InvalidArgument(flag, " needs --register");
    }
  }
  if (invocation.poses_out == "-") return InvalidArgument("--poses-out: got -, expected a file");
  PoseFlags poses = invocation.poses;
  if (invocation.register_scans) poses.order.reset();
  HASHERY_RETURN_IF_ERROR(CheckPoseFlags(poses));
  return invocation.insert_points.Validate();
}

absl::Status RunGridInsert(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo server, client.Info());
  HASHERY_ASSIGN_OR_RETURN(GridHandle grid, client.OpenGrid(invocation.name, {.pin = true}));
  return GridInsert(invocation, std::move(grid), server).Run();
}

}  // namespace

CommandSpec GridInsertCommand(Invocation& target) {
  InsertPointsOptions& options = target.insert_points;
  return {
      "insert",
      RunGridInsert,
      "Add point clouds of any size; a bad file adds nothing",
      "hashery grid insert map scan1.pcd scan2.pcd --poses poses.txt\n"
      "  hashery grid insert map velodyne/*.bin --poses poses.txt --calib calib.txt --max-range "
      "80\n"
      "  hashery grid insert map scans/*.bin --register --poses-out poses.txt\n"
      "  hashery grid insert map survey.csv --xyz Easting,Northing,Elevation",
      WithPointLayout(
          target,
          WithRegisterFlags(
              target,
              WithPoseFlags(
                  target, {NameFlag(target), FileFlag(target, kPointFiles, Occurs::kOneOrMore)},
                  {{"--time", "T",
                    "When the points were seen (default: TUM's times, or seconds since 1970)",
                    Parsed(options.time, ParseNumber)},
                   {"--min-range", "R", "Leave out points nearer than this to the sensor",
                    Parsed(options.min_range, ParseNumber)},
                   {"--max-range", "R", "Leave out points farther than this from the sensor",
                    Parsed(options.max_range, ParseNumber)},
                   Switch("--register",
                          "Find each scan's pose in the grid first; --poses are then guesses",
                          target.register_scans),
                   {"--poses-out", "FILE", "Write the poses found, in KITTI's form",
                    Path(target.poses_out)}}))),
      CheckGridInsert};
}

}  // namespace hashery::cli

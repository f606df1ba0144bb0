// The commands that take point clouds: grid and voxelize.

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands/labels.h"
#include "client/cli/flags/command_spec.h"
#include "client/formats/text/spec_text.h"
#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"

namespace hashery::cli {
namespace {

constexpr const char* kPointFiles =
    ".bin, .npy, .npz, PLY, PCD, LAS, LAZ, .pts or text; - is stdin";

absl::StatusOr<DType> ParseRawDType(absl::string_view text) {
  if (text == "float32" || text == "float64") return ParseDType(text);
  return InvalidArgument("got ", Quoted(text), ", expected float32 or float64");
}

absl::StatusOr<std::vector<std::string>> ParseThreeNames(absl::string_view text) {
  std::vector<std::string> names = absl::StrSplit(text, ',', absl::SkipWhitespace());
  for (std::string& name : names) absl::StripAsciiWhitespace(&name);
  if (names.size() == 3) return names;
  return InvalidArgument("got ", Quoted(text), ", expected three names with commas between them");
}

// `flags`, and then those that say how to read a file of points.
std::vector<Flag> WithPointLayout(Invocation& target, std::vector<Flag> flags) {
  formats::PointOptions& points = target.points;
  flags.insert(flags.end(),
               {{"--xyz", "X,Y,Z", "The position's columns, by name or as field2,field3,field4",
                 Parsed(points.xyz, ParseThreeNames)},
                {"--fields", "N", "Floats to a point in a raw file (default: 4; .pcd.bin, 5)",
                 Count(points.fields, 1, formats::kMaxPointFields)},
                {"--dtype", "TYPE", "The floats of a raw file: float32 (default) or float64",
                 Word(points.dtype, ParseRawDType, DType::kFloat64, DType::kFloat32)}});
  return flags;
}

Flag ColorMaxFlag(Invocation& target) {
  return {"--color-max", "N",
          "The value of a full red, green or blue (default: 1, 255 or 65535, by the brightest)",
          Count(target.color_max, 1)};
}

Flag PngFlag(Invocation& target) {
  return {"--png", "FILE", "Draw the voxels from above, coloured by height", Path(target.png)};
}

CommandSpec GridCreate(Invocation& target) {
  GridSpec& spec = target.grid;
  return {
      Command::kGridCreate,
      "create",
      "Create a grid",
      "hashery grid create map --voxel-size 0.1\n"
      "  hashery grid create survey --voxel-size 0.5 --origin 636000,849000,0 \\\n"
      "      --feature intensity:max --feature red --feature green --feature blue",
      {NewNameFlag(target),
       {"--voxel-size", "X,Y,Z", "A voxel's edges; one number stands for three",
        Parsed(spec.voxel_size, ParseEdges), Occurs::kRequired},
       {"--origin", "X,Y,Z", "The lower corner of cell 0,0,0 (default: 0,0,0)",
        Parsed(spec.origin, ParsePosition)},
       {"--feature", "NAME[:RULE]",
        "A value of the points that each voxel keeps, as their mean (default), min, max\n"
        "or latest (default for a class, a label, a ring or an id); may be repeated",
        Appended(spec.features, ParseFeatureFlag), Occurs::kRepeated},
       IndexFlag(spec.index),
       {"--capacity", "N", "Voxels to make room for now; the grid grows by itself",
        Count(spec.capacity, 0, kMaxRows)},
       {"--max-voxels", "N", "The most voxels that the grid may hold",
        Count(spec.max_voxels, 1, kMaxRows)},
       MemoryLimitFlag(spec.memory_limit_bytes),
       DurabilityFlag(target),
       Switch("--exist-ok", "Succeed if the grid exists with these voxels, features and options",
              target.create.exist_ok)}};
}

CommandSpec GridInsert(Invocation& target) {
  InsertPointsOptions& options = target.insert_points;
  PoseFlags& poses = target.poses;
  return {
      Command::kGridInsert, "insert", "Add point clouds of any size; a bad file adds nothing",
      "hashery grid insert map scan1.pcd scan2.pcd --poses poses.txt\n"
      "  hashery grid insert map velodyne/*.bin --poses poses.txt --calib calib.txt --max-range "
      "80\n"
      "  hashery grid insert map survey.csv --xyz Easting,Northing,Elevation",
      WithPointLayout(
          target,
          {NameFlag(target),
           FileFlag(target, kPointFiles, Occurs::kOneOrMore),
           {"--poses", "FILE",
            "A pose for each file, in order: KITTI's or TUM's form, or 4x4 matrices",
            Path(poses.path)},
           {"--calib", "FILE", "KITTI's calib.txt, to make its camera's poses the lidar's; or none",
            Path(poses.calibration)},
           {"--use-poses",
            "WHICH",
            "Some of the poses: START:STOP[:STEP] from 0, or names for the number in each\n"
            "file's name",
            {Parsed(poses.selection, ParsePoseSelection).store, Offer::kWords, {"names"}}},
           {"--order", "ORDER", "Pair the files with the poses as given, or in numeric order",
            Word(poses.order, ParseFileOrder, FileOrder::kNumeric)},
           {"--time-unit",
            "UNIT",
            "The unit of the poses' times: s, ms, us or ns",
            {Parsed(poses.reading.ticks_a_second, ParseTimeUnit).store,
             Offer::kWords,
             {"s", "ms", "us", "ns"}}},
           {"--time", "T",
            "When the points were seen (default: TUM's times, or seconds since 1970)",
            Parsed(options.time, ParseNumber)},
           {"--min-range", "R", "Leave out points nearer than this to the sensor",
            Parsed(options.min_range, ParseNumber)},
           {"--max-range", "R", "Leave out points farther than this from the sensor",
            Parsed(options.max_range, ParseNumber)}})};
}

}  // namespace

CommandSpec GridCommands(Invocation& target) {
  const Flag name = NameFlag(target);
  const Flag cells = {"--cells", "FILE", "Three integers a voxel, in CSV, .npy or .npz; - is stdin",
                      Path(target.cells)};
  const Flag found = OutputFlag(target, "Write to a .csv or .npz file; - is CSV on stdout");
  const Flag inside = {"--inside", "REGION",
                       "Only voxels in box:X0,Y0,Z0,X1,Y1,Z1 or sphere:X,Y,Z,RADIUS",
                       Parsed(target.filter.inside, ParseRegion)};
  const Flag outside = {"--outside", "REGION", "Only voxels that are not in such a region",
                        Parsed(target.filter.outside, ParseRegion)};
  const Flag older_than = {
      "--older-than",
      "T",
      "Only voxels last seen before this time, or with a unit this long ago: 90s, 7d",
      {[&target](const auto& text) { return ParseOlderThan(text, target.filter); }}};

  std::vector<CommandSpec> verbs = {
      GridCreate(target),
      GridInsert(target),
      {Command::kGridFind, "find", "Look up the voxel at each point or cell",
       "echo 1.5 -2 0.3 | hashery grid find map -\n"
       "  hashery grid find map --cells cells.npy -o found.npz",
       WithPointLayout(target,
                       {name, FileFlag(target, kPointFiles, Occurs::kOptional), cells, found})},
      {Command::kGridNearest, "nearest", "Find the voxel whose centroid is nearest to each point",
       "hashery grid nearest map scan.pcd --radius 0.5 -o matches.npz",
       WithPointLayout(target, {name,
                                FileFlag(target, kPointFiles),
                                {"--radius", "R", "The farthest that a centroid may be",
                                 Parsed(target.radius, ParseNumber), Occurs::kRequired},
                                found})},
      {Command::kGridErase,
       "erase",
       "Erase cells, or the voxels that meet every condition",
       "hashery grid erase map --outside sphere:12,-3,0,100\n"
       "  hashery grid erase map --inside box:0,0,-inf,10,10,inf --older-than 15m\n"
       "  echo 15,-20,3 | hashery grid erase map --cells -",
       {name, cells, inside, outside, older_than}},
      {Command::kGridExport,
       "export",
       "Write a grid's voxels as a point cloud or a picture",
       "hashery grid export map -o map.ply --png top.png\n"
       "  hashery grid export map -o near.npz --inside sphere:0,0,0,30 --min-count 3",
       {name,
        OutputFlag(target, "A .ply, .pcd or .npz file"),
        PngFlag(target),
        ColorMaxFlag(target),
        inside,
        outside,
        older_than,
        {"--min-count", "N", "Only voxels with at least N points",
         Count(target.filter.min_count, 0)}}},
  };
  return {.word = "grid",
          .help = "Build, query and export voxel maps",
          .examples =
              "hashery grid create map --voxel-size 0.1\n"
              "  hashery grid insert map scan1.pcd scan2.pcd --poses poses.txt\n"
              "  hashery grid export map -o map.ply --png top.png",
          .subcommands = std::move(verbs)};
}

CommandSpec VoxelizeCommand(Invocation& target) {
  VoxelizeSettings& settings = target.voxelize;
  return {
      Command::kVoxelize, "voxelize", "Group a point cloud's points by voxel",
      "hashery voxelize scan.las --voxel-size 0.1 --means -o thinned.ply --png top.png\n"
      "  hashery voxelize a.bin b.bin --voxel-size 0.05,0.05,0.1 --range=0,-40,-3,70.4,40,1 \\\n"
      "      --max-points 5 --max-voxels 40000 --convention mmcv --dense -o voxels.npz",
      WithPointLayout(
          target,
          {FileFlag(target, absl::StrCat(kPointFiles, ". Several make a batch"),
                    Occurs::kOneOrMore),
           {"--voxel-size", "X,Y,Z", "A voxel's edges; one number stands for three",
            Parsed(settings.voxel_size, ParseVoxelSize), Occurs::kRequired},
           {"--range",
            "MIN,MAX",
            "The lower corner, then the upper (default: every point)",
            {[&settings](const auto& text) { return ParseRange(text, settings); }}},
           {"--max-points", "N", "Keep the first N points of each voxel (default: all)",
            Count(settings.max_points_per_voxel, 1)},
           {"--max-voxels", "N", "Keep the first N voxels of each file (default: all)",
            Count(settings.max_voxels, 1)},
           {"--convention", "NAME", "Whose rule puts a point in a cell: open3d (default) or mmcv",
            Word(settings.convention, ParseConvention, Convention::kMmcv)},
           Switch("--dense", "Add each voxel's points, padded with zeros to --max-points",
                  settings.dense),
           Switch("--means",
                  "Add each voxel's mean, which then stands for it in place of its centre",
                  settings.means),
           Switch("--point-voxels", "Add each point's voxel", settings.point_voxels),
           Switch("--batch-index", "Put the file's number in front of each voxel's cell",
                  settings.batch_index),
           OutputFlag(target,
                      "Write the arrays to .npz, or a point for each voxel to .ply or .pcd"),
           PngFlag(target),
           ColorMaxFlag(target)})};
}

}  // namespace hashery::cli

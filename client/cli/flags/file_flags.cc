#include "client/cli/flags/file_flags.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/formats/bytes/file_format.h"

namespace hashery::cli {
namespace {

absl::StatusOr<DType> ParseRawDType(absl::string_view text) {
  if (text == "float16" || text == "float32" || text == "float64") return ParseDType(text);
  return InvalidArgument("got ", Quoted(text), ", expected float16, float32 or float64");
}

absl::StatusOr<std::vector<std::string>> ParseThreeNames(absl::string_view text) {
  std::vector<std::string> names = absl::StrSplit(text, ',', absl::SkipWhitespace());
  for (std::string& name : names) absl::StripAsciiWhitespace(&name);
  if (names.size() == 3) return names;
  return InvalidArgument("got ", Quoted(text), ", expected three names with commas between them");
}

}  // namespace

std::vector<Flag> WithRecords(Invocation& target, const std::vector<Flag>& others, Occurs file) {
  formats::RecordOptions& records = target.records;
  std::vector<Flag> flags = {
      NameFlag(target),
      FileFlag(target, "CSV, .npy, .npz, .safetensors, or raw keys (.bin, .u64, ...); - is stdin",
               file),
      {"--key-column", "NAME",
       "The column or array with the keys; x,y,z for a vector (default: key or id)",
       Text(records.key_column)},
      Switch("--no-header", "The first line of text is a record", records.no_header),
      Switch("--hex", "Keys in text are hex, such as 68fd1e64", records.hex),
      Switch("--skip-blank-keys", "Pass over lines of text whose key is empty",
             records.skip_blank_keys)};
  flags.insert(flags.end(), others.begin(), others.end());
  return flags;
}

Flag OnConflictFlag(Invocation& target) {
  return {"--on-conflict", "RULE",
          "For a key that is present: keep, replace, add, min or max. Left out, other\n"
          "values for such a key are refused",
          Word(target.insert.on_conflict, ParseOnConflict, OnConflict::kMax)};
}

Flag IgnoreExtraFieldsFlag(Invocation& target) {
  return Switch("--ignore-extra-fields",
                "Pass over fields that match no column, even if a column gets no values",
                target.records.ignore_extra_fields);
}

std::vector<Flag> WithPointLayout(Invocation& target, std::vector<Flag> flags) {
  formats::PointOptions& points = target.points;
  flags.insert(
      flags.end(),
      {{"--xyz", "X,Y,Z", "The position's columns, by name or as field2,field3,field4",
        Parsed(points.xyz, ParseThreeNames)},
       {"--fields", "N", "Floats to a point in a raw file (default: 4; .pcd.bin, 5)",
        Count(points.fields, 1, formats::kMaxPointFields)},
       {"--dtype", "TYPE", "The floats of a raw file: float32 (default), float16 or float64",
        Parsed(points.dtype, ParseRawDType, {"float16", "float32", "float64"})}});
  return flags;
}

Flag ColorMaxFlag(Invocation& target) {
  return {"--color-max", "N",
          "The value of a full red, green or blue (default: 1, 255 or 65535, by the brightest)",
          Count(target.color_max, 1)};
}

std::vector<Flag> WithPoseFlags(Invocation& target, std::vector<Flag> before,
                                const std::vector<Flag>& after) {
  PoseFlags& poses = target.poses;
  before.insert(
      before.end(),
      {{"--poses", "FILE", "A pose for each file, in order: KITTI's or TUM's form, or 4x4 matrices",
        Path(poses.path)},
       {"--calib", "FILE", "KITTI's calib.txt, to make its camera's poses the lidar's; or none",
        Path(poses.calibration)},
       {"--use-poses", "WHICH",
        "Some of the poses: START:STOP[:STEP] from 0, or names for the number in each\n"
        "file's name",
        Parsed(poses.selection, ParsePoseSelection, {"names"})},
       {"--order", "ORDER", "Pair the files with the poses as given, or in numeric order",
        Word(poses.order, ParseFileOrder, FileOrder::kNumeric)},
       {"--time-unit", "UNIT", "The unit of the poses' times: s, ms, us or ns",
        Parsed(poses.reading.ticks_a_second, ParseTimeUnit, {"s", "ms", "us", "ns"})}});
  before.insert(before.end(), after.begin(), after.end());
  return before;
}

absl::Status CheckPoseFlags(const PoseFlags& poses) {
  if (poses.path.empty() && (!poses.calibration.empty() || poses.selection || poses.order ||
                             poses.reading.ticks_a_second)) {
    return InvalidArgument("--calib, --use-poses, --order and --time-unit need --poses");
  }
  return absl::OkStatus();
}

Flag PngFlag(Invocation& target) {
  return {"--png", "FILE", "Draw the voxels from above, coloured by height", Path(target.png)};
}

absl::Status CheckExtension(absl::string_view flag, const std::string& path, Extensions allowed,
                            absl::string_view alternative) {
  if (path.empty() || std::ranges::count(allowed, formats::Extension(path)) > 0) {
    return absl::OkStatus();
  }
  const std::string last = allowed.back();
  allowed.pop_back();
  const bool is_columnar = formats::ColumnarFormat(formats::Extension(path)).has_value();
  return InvalidArgument(
      flag, ": got ", Quoted(path), ", expected a ", absl::StrJoin(allowed, ", "),
      allowed.empty() ? "" : " or ", last, " file", alternative,
      is_columnar ? "; Python writes Parquet and Arrow from a table or a grid: "
                    "pyarrow.parquet.write_table(table.to_arrow().read_all(), path)"
                  : "");
}

absl::Status CheckRecordOutput(const Invocation& invocation, Extensions allowed) {
  if (invocation.output == "-") return absl::OkStatus();
  return CheckExtension("--output", invocation.output, std::move(allowed), ", or -");
}

absl::Status CheckCloudOutputs(const Invocation& invocation) {
  HASHERY_RETURN_IF_ERROR(CheckExtension("--output", invocation.output, {".ply", ".pcd", ".npz"}));
  return CheckExtension("--png", invocation.png, {".png"});
}

}  // namespace hashery::cli

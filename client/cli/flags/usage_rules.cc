#include "client/cli/flags/usage_rules.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/tables/shard_shares.h"
#include "engine/core/internal/names.h"

namespace hashery::cli {
namespace {

using Extensions = std::vector<std::string>;

// Connecting refuses a list that is too long.
int ServersIn(const std::string& list) {
  return static_cast<int>(std::min<int64_t>(std::ranges::count(list, ',') + 1, kMaxShards));
}

// A file that was not asked for passes.
absl::Status CheckExtension(absl::string_view flag, const std::string& path, Extensions allowed,
                            absl::string_view alternative = "") {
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

absl::Status CheckRecordOutput(const Invocation& invocation,
                               Extensions allowed = {".csv", ".npz"}) {
  if (invocation.output == "-") return absl::OkStatus();
  return CheckExtension("--output", invocation.output, std::move(allowed), ", or -");
}

absl::Status CheckCloudOutputs(const Invocation& invocation) {
  HASHERY_RETURN_IF_ERROR(CheckExtension("--output", invocation.output, {".ply", ".pcd", ".npz"}));
  return CheckExtension("--png", invocation.png, {".png"});
}

absl::Status CheckVoxelize(const Invocation& invocation) {
  const VoxelizeSettings& settings = invocation.voxelize;
  if (!settings.range_min.empty() && settings.range_min.size() != settings.voxel_size.size()) {
    return InvalidArgument("--range: got ", 2 * settings.range_min.size(), " numbers, expected ",
                           2 * settings.dims(), " for the ", settings.dims(),
                           " axes of --voxel-size");
  }
  HASHERY_RETURN_IF_ERROR(CheckCloudOutputs(invocation));
  if (settings.dense && !settings.max_points_per_voxel) {
    return InvalidArgument("--dense needs --max-points, the length of each voxel");
  }
  if (settings.dense || settings.point_voxels) {
    HASHERY_RETURN_IF_ERROR(
        CheckExtension("--output", invocation.output, {".npz"},
                       settings.dense ? " for --dense" : " for --point-voxels"));
  }
  return settings.Validate();
}

absl::Status CheckTableCreate(const Invocation& invocation) {
  if (invocation.like.empty()) {
    return ValidateForShards(invocation.table, ServersIn(invocation.server));
  }
  if (!invocation.has_flag("--key") && !invocation.has_flag("--column")) return absl::OkStatus();
  return InvalidArgument("--like gives the key and the columns; leave out --key and --column");
}

absl::Status CheckGridInsert(const Invocation& invocation) {
  const PoseFlags& poses = invocation.poses;
  if (poses.path.empty() && (!poses.calibration.empty() || poses.selection || poses.order ||
                             poses.reading.ticks_a_second)) {
    return InvalidArgument("--calib, --use-poses, --order and --time-unit need --poses");
  }
  return invocation.insert_points.Validate();
}

absl::Status CheckGridErase(const Invocation& invocation) {
  if (invocation.cells.empty() != invocation.filter.has_condition()) {
    return InvalidArgument("give either --cells, or any of --inside, --outside and --older-than; ",
                           "`hashery clear` erases every voxel");
  }
  return invocation.filter.Validate();
}

absl::Status CheckStandardStreams(const Invocation& invocation) {
  if (invocation.output == "-" && invocation.json) {
    return InvalidArgument("--json and --output - both want standard output; leave one out");
  }
  const std::array others = {invocation.poses.path, invocation.poses.calibration};
  if (std::ranges::count(invocation.files, "-") + std::ranges::count(others, "-") > 1) {
    return InvalidArgument("standard input, \"-\", can be given only once");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckTogether(const Invocation& invocation) {
  HASHERY_RETURN_IF_ERROR(CheckStandardStreams(invocation));
  switch (invocation.command) {
    case Command::kBackup:
      if (invocation.output != "-" || isatty(STDOUT_FILENO) == 0) return absl::OkStatus();
      return InvalidArgument("--output: a backup is not text; redirect it, or name a file");
    case Command::kTableCreate:
      return CheckTableCreate(invocation);
    case Command::kTableInsert:
    case Command::kTableErase:
    case Command::kTableFind:
      if (invocation.files.empty() == invocation.keys.empty()) {
        return InvalidArgument("give either a FILE of keys or --key");
      }
      return CheckRecordOutput(invocation);
    case Command::kTableExport:
      return CheckRecordOutput(invocation, {".safetensors", ".csv", ".npz"});
    case Command::kGridCreate:
      return invocation.grid.Validate();
    case Command::kGridInsert:
      return CheckGridInsert(invocation);
    case Command::kGridFind:
      if (invocation.files.empty() != invocation.cells.empty())
        return CheckRecordOutput(invocation);
      return InvalidArgument("give either a FILE of points or --cells");
    case Command::kGridNearest:
      if (invocation.radius >= 0) return CheckRecordOutput(invocation);
      return InvalidArgument("--radius: got ", invocation.radius, ", expected at least 0");
    case Command::kGridErase:
      return CheckGridErase(invocation);
    case Command::kGridExport:
      if (invocation.output.empty() && invocation.png.empty()) {
        return InvalidArgument("give --output, --png or both");
      }
      HASHERY_RETURN_IF_ERROR(CheckCloudOutputs(invocation));
      return invocation.filter.Validate();
    case Command::kVoxelize:
      return CheckVoxelize(invocation);
    default:
      return absl::OkStatus();
  }
}

}  // namespace hashery::cli

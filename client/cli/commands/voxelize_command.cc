#include <algorithm>

#include "absl/strings/str_join.h"
#include "client/cli/commands/cloud_outputs.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/labels.h"
#include "client/cli/flags/file_flags.h"
#include "client/cli/printing/point_reports.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/arrays/values.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/clouds/bounds.h"
#include "client/formats/output.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

// Several files' points. Their features are sent only for an output that has them.
struct Clouds {
  Tensor points;
  std::vector<std::string> columns;
  std::vector<int64_t> row_splits = {0};
  std::vector<PointFile> files;
};

// In a file that names only x and y, the next column may be anything, such as an id.
bool IsThirdAxis(absl::string_view column) {
  return column == "z" || column == "height" || column == "h" || column == "depth";
}

// The first file settles the batch's dtype and columns.
absl::Status Admit(const formats::PointReader& reader, const VoxelizeSettings& settings,
                   Clouds& clouds) {
  std::vector<std::string> columns = reader.columns();
  if (std::ssize(columns) < settings.dims()) {
    return InvalidArgument("got ", columns.size(), " values a point, expected at least ",
                           settings.dims(), ", one for each axis of --voxel-size");
  }
  if (settings.dims() >= 3 && !IsThirdAxis(columns[2])) {
    return InvalidArgument("got the columns ", absl::StrJoin(columns, ", "),
                           ", expected x, y and z; --xyz ",
                           "names the three to use, or give --voxel-size two edges");
  }
  if (!settings.dense && !settings.means) columns.resize(settings.dims());
  TensorType& type = clouds.points.type;
  if (clouds.files.empty()) {
    type = {reader.dtype(), {0, std::ssize(columns)}};
    clouds.columns = columns;
  }
  // A point's cell depends on its precision, so widening a file would change its voxels.
  if (reader.dtype() != type.dtype) {
    return InvalidArgument("got ", Name(reader.dtype()), " points, expected ", Name(type.dtype),
                           " like the first file of the batch");
  }
  const auto agree = [](const std::string& a, const std::string& b) {
    return a == b || a.starts_with("field") || b.starts_with("field");
  };
  if (std::ranges::equal(columns, clouds.columns, agree)) return absl::OkStatus();
  return InvalidArgument("got the columns ", absl::StrJoin(columns, ", "), ", expected ",
                         absl::StrJoin(clouds.columns, ", "), " like the first file of the batch");
}

// Appends `count` of each point's values, from the `first`.
void AppendValues(const TensorView& points, int64_t first, int64_t count, std::string& bytes) {
  const int64_t width = ByteWidth(points.type.dtype);
  for (int64_t i = 0; i < points.length(); ++i) {
    const std::byte* values = &points.data[(i * points.type.shape.back() + first) * width];
    bytes.append(reinterpret_cast<const char*>(values), count * width);
  }
}

absl::StatusOr<Clouds> ReadClouds(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo server, client.Info());
  Clouds clouds;
  int64_t total = 0;
  for (const std::string& path : invocation.files) {
    HASHERY_ASSIGN_OR_RETURN(auto reader, formats::PointReader::Open(path, invocation.points));
    HASHERY_RETURN_IF_ERROR(
        WithContext(Admit(reader, invocation.voxelize, clouds), formats::DisplayName(path)));
    Progress progress;
    for (;;) {
      HASHERY_RETURN_IF_ERROR(
          progress.OfBytes("reading")(reader.bytes_read(), reader.bytes_total()));
      HASHERY_ASSIGN_OR_RETURN(const Tensor chunk, reader.Next());
      if (chunk.length() == 0) break;
      AppendValues(chunk.view(), 0, std::ssize(clouds.columns), clouds.points.data);
      total += chunk.length();
      if (std::ssize(clouds.points.data) > server.max_message_bytes) {
        return ResourceExhausted(formats::DisplayName(path),
                                 ": the points pass the server's --max-message-size of ",
                                 FormatByteSize(server.max_message_bytes),
                                 "; `hashery grid insert` takes files of any size");
      }
    }
    progress.Erase();
    PrintNotes(reader.notes());
    clouds.files.push_back(
        {path, total - clouds.row_splits.back(), std::ssize(reader.columns()), reader.withheld()});
    clouds.row_splits.push_back(total);
  }
  clouds.points.type.shape.front() = total;
  return clouds;
}

absl::Status WriteArrays(const std::string& path, const VoxelizeSettings& settings,
                         const VoxelizeReply& reply) {
  std::vector<ColumnView> arrays = {{"voxel_coords", reply.voxel_coords.view()},
                                    {"point_indices", reply.point_indices.view()},
                                    {"point_row_splits", reply.point_row_splits.view()},
                                    {"batch_splits", reply.batch_splits.view()},
                                    {"grid_shape", TensorView::Of(reply.grid_shape)},
                                    {"range_min", TensorView::Of(reply.range_min)}};
  if (settings.dense) arrays.push_back({"voxels", reply.voxels.view()});
  if (settings.dense || settings.means) arrays.push_back({"counts", reply.counts.view()});
  if (settings.means) arrays.push_back({"means", reply.means.view()});
  if (settings.point_voxels) arrays.push_back({"point_voxels", reply.point_voxels.view()});
  return formats::WriteArrays(path, arrays);
}

// Each voxel's mean if there is one, or else its centre, as x, y and z. A missing axis is zero.
std::vector<double> Positions(const VoxelizeSettings& settings, const VoxelizeReply& reply) {
  const int dims = settings.dims();
  const int64_t width = reply.voxel_coords.type.shape.back();
  const TensorView means = reply.means.view();
  std::vector<double> positions(3 * reply.voxel_coords.length());
  for (int64_t voxel = 0; voxel < reply.voxel_coords.length(); ++voxel) {
    const auto cell = reply.voxel_coords.values<int32_t>().subspan(voxel * width, width).last(dims);
    for (int axis = 0; axis < std::min(dims, 3); ++axis) {
      const int32_t index = cell[settings.convention == Convention::kMmcv ? dims - 1 - axis : axis];
      positions[3 * voxel + axis] =
          settings.means ? formats::PositionAt(means, voxel)[axis]
                         : reply.range_min[axis] + (index + 0.5) * settings.voxel_size[axis];
    }
  }
  return positions;
}

absl::Status WriteCloud(const std::string& path, const Invocation& invocation, const Clouds& clouds,
                        const VoxelizeReply& reply) {
  const VoxelizeSettings& settings = invocation.voxelize;
  const int64_t voxels = reply.voxel_coords.length();
  const DType dtype = clouds.points.type.dtype;
  CloudOutputs::Layout layout{
      .position_dtype = dtype,
      .voxel_size =
          std::max(settings.voxel_size[0], settings.voxel_size[settings.dims() > 1 ? 1 : 0])};
  formats::BrightestColor brightest;
  for (int64_t i = 0; i < std::ssize(clouds.columns); ++i) {
    brightest.Add(clouds.columns[i], clouds.points.view(), i);
  }
  layout.color_max = invocation.color_max.value_or(brightest.color_max());
  std::vector<Tensor> columns;
  const auto add = [&](const std::string& name, Tensor values) {
    layout.columns.push_back({name, {values.type.dtype}});
    columns.push_back(std::move(values));
  };

  const std::span<const int64_t> starts = reply.point_row_splits.values<int64_t>();
  std::vector<int32_t> numbers(voxels);
  for (int64_t i = 0; i < voxels; ++i) numbers[i] = static_cast<int32_t>(starts[i + 1] - starts[i]);
  add("count", Tensor::CopyOf(TensorView::Of(numbers)));
  if (settings.batch_index) {
    Tensor items{{DType::kInt32, {voxels}}};
    AppendValues(reply.voxel_coords.view(), 0, 1, items.data);
    add("batch_index", std::move(items));
  }
  for (int i = std::min(settings.dims(), 3); settings.means && i < std::ssize(clouds.columns);
       ++i) {
    Tensor feature{{dtype, {voxels}}};
    AppendValues(reply.means.view(), i, 1, feature.data);
    add(clouds.columns[i], std::move(feature));
  }

  HASHERY_ASSIGN_OR_RETURN(
      const Tensor positions,
      formats::Convert(Tensor::CopyOf(TensorView::Of(Positions(settings, reply), {voxels, 3})),
                       dtype));
  std::vector<TensorView> views(columns.size());
  std::ranges::transform(columns, views.begin(), &Tensor::view);
  HASHERY_ASSIGN_OR_RETURN(auto outputs,
                           CloudOutputs::Create(path, invocation.png, std::move(layout)));
  HASHERY_RETURN_IF_ERROR(outputs.Append(positions.view(), views));
  return outputs.Finish();
}

absl::Status PrintVoxelized(const Invocation& invocation, const Clouds& clouds,
                            const VoxelizeReply& reply) {
  const Json dropped = {{"non_finite_points", reply.dropped.non_finite_points},
                        {"out_of_range_points", reply.dropped.out_of_range_points},
                        {"max_voxels_points", reply.dropped.max_voxels_points},
                        {"max_points_per_voxel_points", reply.dropped.max_points_per_voxel_points},
                        {"voxels", reply.dropped.voxels}};
  const Json json = {{"points", clouds.points.length()},
                     {"voxels", reply.voxel_coords.length()},
                     {"points_kept", reply.point_indices.length()},
                     {"device", reply.device},
                     {"grid_shape", reply.grid_shape},
                     {"range_min", reply.range_min},
                     {"dropped", WithWithheld(dropped, clouds.files)},
                     {"files", FilesJson(clouds.files)},
                     {"output", OrNull(invocation.output)},
                     {"png", OrNull(invocation.png)}};
  std::vector<Cells> lines = FileLines(clouds.files);
  lines.push_back({"voxels", Grouped(reply.voxel_coords.length())});
  lines.push_back({"points kept", Grouped(reply.point_indices.length())});
  AddDroppedLines(reply.dropped, clouds.files, lines);
  lines.push_back({"grid shape", absl::StrJoin(reply.grid_shape, " x ")});
  lines.push_back({"device", reply.device});
  const std::string written = WrittenFilesText(invocation);
  if (!written.empty()) lines.push_back({"wrote", written});
  return Print(invocation, json, Aligned(lines));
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

absl::Status RunVoxelize(const Invocation& invocation, const Client& client) {
  const VoxelizeSettings& settings = invocation.voxelize;
  HASHERY_ASSIGN_OR_RETURN(const Clouds clouds, ReadClouds(invocation, client));
  HASHERY_ASSIGN_OR_RETURN(VoxelizeReply reply,
                           client.Voxelize(clouds.points.view(), settings, clouds.row_splits));
  Tensor means;
  if (settings.means) {
    means = MeansWithLabels(reply, clouds.points, clouds.columns, settings.dims());
    reply.means = {means.type, means.view().data};
  }

  const bool as_arrays = formats::Extension(invocation.output) == ".npz";
  if (as_arrays) HASHERY_RETURN_IF_ERROR(WriteArrays(invocation.output, settings, reply));
  const std::string cloud_path = as_arrays ? "" : invocation.output;
  if (!cloud_path.empty() || !invocation.png.empty()) {
    HASHERY_RETURN_IF_ERROR(WriteCloud(cloud_path, invocation, clouds, reply));
  }
  if (reply.dropped.voxels > 0) {
    std::cerr << "warning: --max-voxels cut off " << reply.dropped.voxels << " of "
              << reply.dropped.voxels + reply.voxel_coords.length() << " voxels; "
              << (settings.convention == Convention::kMmcv
                      ? "under mmcv it is those that the file reaches last that go\n"
                      : "under open3d it is the top of the scene that goes\n");
  }
  return PrintVoxelized(invocation, clouds, reply);
}

}  // namespace

CommandSpec VoxelizeCommand(Invocation& target) {
  VoxelizeSettings& settings = target.voxelize;
  return {
      "voxelize",
      RunVoxelize,
      "Group a point cloud's points by voxel",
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
           ColorMaxFlag(target)}),
      CheckVoxelize};
}

}  // namespace hashery::cli

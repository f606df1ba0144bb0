// The table of `hashery grid`, and its commands find, nearest, erase and export.

#include <algorithm>

#include "client/cli/commands/cloud_outputs.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/labels.h"
#include "client/cli/commands/queries.h"
#include "client/cli/flags/file_flags.h"
#include "client/cli/printing/point_reports.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/clouds/grid_export.h"
#include "client/formats/output.h"
#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

constexpr int64_t kVoxelPageBytes = int64_t{2} << 20;

// The fields that are printed or written for each voxel. As arrays, they have plural names, as in
// the clients. The result borrows `found`.
ReplyColumns Fields(VoxelsReply reply, const Tensor& found, bool as_arrays, bool with_distances) {
  ReplyColumns fields;
  const auto add = [&](std::string name, SharedTensor values) {
    while (fields.column(name) != nullptr) name.insert(0, 1, '_');
    fields.columns.push_back({std::move(name), std::move(values)});
  };
  const std::string plural = as_arrays ? "s" : "";
  add("row" + plural, reply.rows);
  add("found", {found.type, found.view().data});
  add("coords", reply.coords);
  add("count" + plural, reply.counts);
  add("centroid" + plural, reply.centroids);
  if (with_distances) add("distance" + plural, reply.distances);
  add("time" + plural, reply.times);
  for (auto& [name, values] : reply.features) add(name, values);
  if (reply.normals.type.shape.empty()) return fields;
  add("normal" + plural, reply.normals);
  if (as_arrays) add("covariances", reply.covariances);
  return fields;
}

// Prints the reply of a find or a nearest, or writes it to --output.
absl::Status ReportVoxels(const Invocation& invocation, VoxelsReply reply, bool with_distances) {
  const Tensor found = FoundFlags(reply.rows);
  const ReplyColumns fields = Fields(
      std::move(reply), found, formats::Extension(invocation.output) == ".npz", with_distances);
  std::vector<ColumnView> arrays;
  arrays.reserve(fields.columns.size());
  for (const auto& [name, values] : fields.columns) arrays.push_back({name, values.view()});
  return ReportQueries(invocation, arrays, std::ranges::count(found.data, '\1'), "a voxel");
}

absl::Status RunGridFind(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const GridHandle grid, client.OpenGrid(invocation.name));
  const bool by_cell = !invocation.cells.empty();
  HASHERY_ASSIGN_OR_RETURN(const Tensor asked,
                           by_cell ? ReadCells(invocation) : ReadPositions(invocation));
  HASHERY_ASSIGN_OR_RETURN(VoxelsReply reply,
                           by_cell ? grid.FindCells(asked.view()) : grid.Find(asked.view()));
  return ReportVoxels(invocation, std::move(reply), /*with_distances=*/false);
}

absl::Status CheckGridNearest(const Invocation& invocation) {
  if (invocation.radius >= 0) return CheckRecordOutput(invocation);
  return InvalidArgument("--radius: got ", invocation.radius, ", expected at least 0");
}

void JoinFirstAxes(VoxelsReply& reply) {
  std::vector<SharedTensor*> tensors = {&reply.rows,      &reply.coords, &reply.counts,
                                        &reply.centroids, &reply.times,  &reply.distances,
                                        &reply.normals};
  for (auto& [name, values] : reply.features) tensors.push_back(&values);
  for (SharedTensor* tensor : tensors) {
    Shape& shape = tensor->type.shape;
    if (shape.empty()) continue;
    shape[1] *= shape[0];
    shape.erase(shape.begin());
  }
}

absl::Status RunGridNearest(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const GridHandle grid, client.OpenGrid(invocation.name));
  HASHERY_ASSIGN_OR_RETURN(const Tensor points, ReadPositions(invocation));
  const std::optional<int64_t> k = invocation.nearest_count;
  HASHERY_ASSIGN_OR_RETURN(VoxelsReply reply, k ? grid.NearestK(points.view(), invocation.radius,
                                                                static_cast<int32_t>(*k))
                                                : grid.Nearest(points.view(), invocation.radius));
  // Only a .npz has an axis for them. Elsewhere a point's voxels are lines one after another.
  if (k && formats::Extension(invocation.output) != ".npz") JoinFirstAxes(reply);
  return ReportVoxels(invocation, std::move(reply), /*with_distances=*/true);
}

absl::Status CheckGridErase(const Invocation& invocation) {
  if (invocation.cells.empty() != invocation.filter.has_condition()) {
    return InvalidArgument("give either --cells, or any of --inside, --outside and --older-than; ",
                           "`hashery clear` erases every voxel");
  }
  return invocation.filter.Validate();
}

absl::Status RunGridErase(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const GridHandle grid, client.OpenGrid(invocation.name, {.pin = true}));
  EraseVoxelsReply reply;
  if (invocation.cells.empty()) {
    HASHERY_ASSIGN_OR_RETURN(reply, grid.Erase(invocation.filter));
  } else {
    HASHERY_ASSIGN_OR_RETURN(const Tensor cells, ReadCells(invocation));
    HASHERY_ASSIGN_OR_RETURN(reply, grid.EraseCells(cells.view()));
  }
  HASHERY_ASSIGN_OR_RETURN(const int64_t size, grid.Size());
  return Print(invocation, {{"name", grid.name()}, {"erased", reply.count}, {"size", size}},
               absl::StrCat("erased ", Counted(reply.count, "voxel"), "; ", grid.name(), " holds ",
                            Grouped(size)));
}

// The colours of a part of a grid get the scale that they would in an export of the whole.
absl::StatusOr<double> ColorMaxOf(const GridHandle& grid, int64_t page_voxels) {
  HASHERY_ASSIGN_OR_RETURN(VoxelScanReader scan, grid.Scan({{}, page_voxels}));
  formats::BrightestColor brightest;
  while (brightest.color_max() <= 255) {
    HASHERY_ASSIGN_OR_RETURN(const std::optional<VoxelsReply> page, scan.Next());
    if (!page) break;
    for (const auto& [name, values] : page->features) brightest.Add(name, values.view());
  }
  return brightest.color_max();
}

// The layout's columns start with the cell, the count, the time and the features.
absl::Status ChooseColors(const std::string& field, const GridSpec& spec,
                          CloudOutputs::Layout& layout) {
  if (field.empty()) return absl::OkStatus();
  const auto feature = std::ranges::find(spec.features, field, &FeatureSpec::name);
  if (feature != spec.features.end()) {
    layout.color_column = 3 + (feature - spec.features.begin());
    layout.colors_are_labels = feature->rule == FeatureRule::kVote || IsLabel(field);
  } else if (field == "count" || field == "time") {
    layout.color_column = field == "count" ? 1 : 2;
  } else {
    std::string names = "count, time";
    for (const FeatureSpec& each : spec.features) absl::StrAppend(&names, ", ", each.name);
    return InvalidArgument("--color-by: got ", Quoted(field), ", expected one of ", names);
  }
  return absl::OkStatus();
}

absl::Status CheckGridExport(const Invocation& invocation) {
  if (invocation.output.empty() && invocation.png.empty()) {
    return InvalidArgument("give --output, --png or both");
  }
  if (!invocation.color_by.empty() && invocation.png.empty()) {
    return InvalidArgument("--color-by needs --png");
  }
  HASHERY_RETURN_IF_ERROR(CheckCloudOutputs(invocation));
  return invocation.filter.Validate();
}

absl::Status RunGridExport(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo server, client.Info());
  HASHERY_ASSIGN_OR_RETURN(const GridHandle grid, client.OpenGrid(invocation.name, {.pin = true}));
  HASHERY_ASSIGN_OR_RETURN(const int64_t size, grid.Size());
  const GridSpec& spec = grid.spec();

  const std::string plural = formats::Extension(invocation.output) == ".npz" ? "s" : "";
  CloudOutputs::Layout layout{.columns = {{"coords", {DType::kInt32, {3}}},
                                          {"count" + plural, {DType::kInt64}},
                                          {"time" + plural, {DType::kFloat64}}},
                              .voxel_size = std::max(spec.voxel_size[0], spec.voxel_size[1])};
  for (const FeatureSpec& feature : spec.features) {
    layout.columns.push_back({feature.name, {DType::kFloat64}});
  }
  if (spec.covariance) layout.columns.push_back({"normal" + plural, {DType::kFloat64, {3}}});
  const bool is_importable = !plural.empty();
  if (is_importable) {
    if (spec.covariance) layout.columns.push_back({"covariances", {DType::kFloat64, {3, 3}}});
    layout.columns.push_back({"states", {DType::kUint64, {spec.state_words()}}});
    layout.metadata = formats::ToMetadata(spec);
  }
  HASHERY_RETURN_IF_ERROR(ChooseColors(invocation.color_by, spec, layout));
  // A page is as large as that of a table with these columns and the centroid for a key.
  TableSpec page_like{.key = {DType::kFloat64, {3}}};
  for (const auto& [name, type] : layout.columns) page_like.columns.push_back({name, type});
  if (spec.covariance && !is_importable) page_like.columns.push_back({"", {DType::kFloat64, {9}}});
  const int64_t page_voxels = RowsInBatch(page_like, server, kVoxelPageBytes);

  layout.color_max = invocation.color_max;
  const bool writes_colors = !invocation.output.empty() && plural.empty() &&
                             std::ranges::count(spec.features, "red", &FeatureSpec::name) > 0;
  if (!layout.color_max && writes_colors && invocation.filter.has_condition()) {
    HASHERY_ASSIGN_OR_RETURN(layout.color_max, ColorMaxOf(grid, page_voxels));
  }

  Progress progress;
  HASHERY_ASSIGN_OR_RETURN(
      auto outputs, CloudOutputs::Create(invocation.output, invocation.png, std::move(layout)));
  HASHERY_ASSIGN_OR_RETURN(VoxelScanReader scan,
                           grid.Scan({invocation.filter, page_voxels, is_importable}));
  int64_t voxels = 0;
  for (;;) {
    HASHERY_RETURN_IF_ERROR(
        progress.Show("exporting", voxels, invocation.filter.has_condition() ? 0 : size, "voxels"));
    HASHERY_ASSIGN_OR_RETURN(const std::optional<VoxelsReply> page, scan.Next());
    if (!page) break;
    std::vector<TensorView> columns = {page->coords.view(), page->counts.view(),
                                       page->times.view()};
    for (const auto& [name, values] : page->features) columns.push_back(values.view());
    if (spec.covariance) columns.push_back(page->normals.view());
    if (spec.covariance && is_importable) columns.push_back(page->covariances.view());
    if (is_importable) columns.push_back(page->states.view());
    HASHERY_RETURN_IF_ERROR(outputs.Append(page->centroids.view(), columns));
    voxels += page->rows.length();
  }
  HASHERY_RETURN_IF_ERROR(outputs.Finish());
  progress.Erase();
  return Print(invocation,
               {{"name", grid.name()},
                {"voxels", voxels},
                {"output", OrNull(invocation.output)},
                {"png", OrNull(invocation.png)}},
               absl::StrCat("exported ", Counted(voxels, "voxel"), " of ", grid.name(), " to ",
                            WrittenFilesText(invocation)));
}

}  // namespace

CommandSpec GridCommands(Invocation& target) {
  const Flag name = NameFlag(target);
  const Flag cells = CellsFlag(target);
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

  std::vector<CommandSpec> commands = {
      GridCreateCommand(target),
      GridInsertCommand(target),
      GridRegisterCommand(target),
      GridMergeCommand(target),
      GridImportCommand(target),
      {"find", RunGridFind, "Look up the voxel at each point or cell",
       "echo 1.5 -2 0.3 | hashery grid find map -\n"
       "  hashery grid find map --cells cells.npy -o found.npz",
       WithPointLayout(target,
                       {name, FileFlag(target, kPointFiles, Occurs::kOptional), cells, found}),
       CheckPointsOrCells},
      {"nearest", RunGridNearest, "Find the voxel whose centroid is nearest to each point",
       "hashery grid nearest map scan.pcd --radius 0.5 -o matches.npz",
       WithPointLayout(target,
                       {name,
                        FileFlag(target, kPointFiles),
                        {"--radius", "R", "The farthest that a centroid may be",
                         Parsed(target.radius, ParseNumber), Occurs::kRequired},
                        {"--count", "K", "The K nearest voxels of each point, nearest first",
                         Count(target.nearest_count, 1, kMaxNearestVoxels)},
                        found}),
       CheckGridNearest},
      {"erase",
       RunGridErase,
       "Erase cells, or the voxels that meet every condition",
       "hashery grid erase map --outside sphere:12,-3,0,100\n"
       "  hashery grid erase map --inside box:0,0,-inf,10,10,inf --older-than 15m\n"
       "  echo 15,-20,3 | hashery grid erase map --cells -",
       {name, cells, inside, outside, older_than},
       CheckGridErase},
      {"export",
       RunGridExport,
       "Write a grid's voxels as a point cloud or a picture",
       "hashery grid export map -o map.ply --png top.png\n"
       "  hashery grid export map -o near.npz --inside sphere:0,0,0,30 --min-count 3",
       {name,
        OutputFlag(target, "A .ply or .pcd file, or a .npz, which `grid import` reads"),
        PngFlag(target),
        {"--color-by", "FIELD", "Colour the picture by a feature, by count or by time",
         Text(target.color_by)},
        ColorMaxFlag(target),
        inside,
        outside,
        older_than,
        {"--min-count", "N", "Only voxels with at least N points",
         Count(target.filter.min_count, 0)}},
       CheckGridExport},
  };
  return Group("grid", SessionKind::kGrid, "Build, query and export voxel maps",
               "hashery grid create map --voxel-size 0.1\n"
               "  hashery grid insert map scan1.pcd scan2.pcd --poses poses.txt\n"
               "  hashery grid export map -o map.ply --png top.png",
               std::move(commands));
}

}  // namespace hashery::cli

// grid find, nearest, erase and export.

#include <algorithm>

#include "client/cli/commands/cloud_outputs.h"
#include "client/cli/commands/commands.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/output.h"
#include "engine/core/internal/limits.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

using formats::RecordReader;

constexpr int64_t kVoxelPageBytes = int64_t{2} << 20;

absl::StatusOr<Tensor> ReadCells(const Context& context) {
  HASHERY_ASSIGN_OR_RETURN(const auto file, formats::RecordFile::Open(context.invocation.cells));
  const TableSpec cells{.key = {DType::kInt32, {3}}};
  // First by the name that find and export write them under.
  auto reader = RecordReader::Open(file, cells, {.key_column = "coords", .keys_only = true});
  if (!reader.ok()) reader = RecordReader::Open(file, cells, {.keys_only = true});
  HASHERY_RETURN_IF_ERROR(reader.status());
  PrintNotes(context, reader->notes());
  HASHERY_ASSIGN_OR_RETURN(formats::Records records, reader->ReadAll(kLargestMessageBytes));
  return std::move(records.keys);
}

absl::StatusOr<Tensor> ReadPositions(const Context& context) {
  const Invocation& invocation = context.invocation;
  HASHERY_ASSIGN_OR_RETURN(auto reader,
                           formats::PointReader::Open(invocation.files.front(), invocation.points));
  HASHERY_RETURN_IF_ERROR(reader.SelectFeatures({}));
  PrintNotes(context, reader.notes());
  Progress progress(context.remarks);
  auto points = reader.ReadAll(kLargestMessageBytes, progress.OfBytes("reading"));
  progress.Erase();
  if (points.ok() && reader.withheld() > 0) {
    PrintNotes(context,
               {absl::StrCat("no voxel is looked up for ", Counted(reader.withheld(), "point"),
                             " flagged as withheld")});
  }
  return points;
}

absl::StatusOr<VoxelsReply> LookUp(const Context& context) {
  const Invocation& invocation = context.invocation;
  HASHERY_ASSIGN_OR_RETURN(const GridHandle grid, context.client.OpenGrid(invocation.name));
  if (!invocation.cells.empty()) {
    HASHERY_ASSIGN_OR_RETURN(const Tensor cells, ReadCells(context));
    return grid.FindCells(cells.view());
  }
  HASHERY_ASSIGN_OR_RETURN(const Tensor points, ReadPositions(context));
  if (invocation.command == Command::kGridFind) return grid.Find(points.view());
  return grid.Nearest(points.view(), invocation.radius);
}

// What is printed or written of each voxel. An array holds them all, and is named as in the
// clients. It borrows `found`.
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
  return fields;
}

// The colours of a part of a grid get the scale that they would in an export of the whole.
absl::StatusOr<double> ColorMaxOf(const GridHandle& grid, int64_t page_voxels) {
  HASHERY_ASSIGN_OR_RETURN(VoxelScanReader scan, grid.Scan({{}, page_voxels}));
  BrightestColor brightest;
  while (brightest.color_max() <= 255) {
    HASHERY_ASSIGN_OR_RETURN(const std::optional<VoxelsReply> page, scan.Next());
    if (!page) break;
    for (const auto& [name, values] : page->features) brightest.Add(name, values.view());
  }
  return brightest.color_max();
}

// Returns the number of voxels written.
absl::StatusOr<int64_t> ExportVoxels(const Context& context) {
  const Invocation& invocation = context.invocation;
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo server, context.client.Info());
  HASHERY_ASSIGN_OR_RETURN(const GridHandle grid,
                           context.client.OpenGrid(invocation.name, {.pin = true}));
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
  // A page is as large as that of a table with these columns and the centroid for a key.
  TableSpec page_like{.key = {DType::kFloat64, {3}}};
  for (const auto& [name, type] : layout.columns) page_like.columns.push_back({name, type});
  const int64_t page_voxels = RowsInBatch(page_like, server, kVoxelPageBytes);

  layout.color_max = invocation.color_max;
  const bool writes_colors = !invocation.output.empty() && plural.empty() &&
                             std::ranges::count(spec.features, "red", &FeatureSpec::name) > 0;
  if (!layout.color_max && writes_colors && invocation.filter.has_condition()) {
    HASHERY_ASSIGN_OR_RETURN(layout.color_max, ColorMaxOf(grid, page_voxels));
  }

  Progress progress(context.remarks);
  HASHERY_ASSIGN_OR_RETURN(
      auto outputs, CloudOutputs::Create(invocation.output, invocation.png, std::move(layout)));
  HASHERY_ASSIGN_OR_RETURN(VoxelScanReader scan, grid.Scan({invocation.filter, page_voxels}));
  int64_t voxels = 0;
  for (;;) {
    HASHERY_RETURN_IF_ERROR(
        progress.Show("exporting", voxels, invocation.filter.has_condition() ? 0 : size, "voxels"));
    HASHERY_ASSIGN_OR_RETURN(const std::optional<VoxelsReply> page, scan.Next());
    if (!page) break;
    std::vector<TensorView> columns = {page->coords.view(), page->counts.view(),
                                       page->times.view()};
    for (const auto& [name, values] : page->features) columns.push_back(values.view());
    HASHERY_RETURN_IF_ERROR(outputs.Append(page->centroids.view(), columns));
    voxels += page->rows.length();
  }
  HASHERY_RETURN_IF_ERROR(outputs.Finish());
  return voxels;
}

}  // namespace

absl::Status RunGridFind(const Context& context) {
  const Invocation& invocation = context.invocation;
  HASHERY_ASSIGN_OR_RETURN(VoxelsReply reply, LookUp(context));
  Tensor found{{DType::kBool, {reply.rows.length()}}};
  for (int64_t i = 0; i < found.length(); ++i) found.data += reply.found(i) ? '\1' : '\0';
  const VoxelCounts counts{.name = invocation.name,
                           .queries = found.length(),
                           .voxels = std::ranges::count(found.data, '\1')};

  const std::string& output = invocation.output;
  const ReplyColumns fields = Fields(std::move(reply), found, formats::Extension(output) == ".npz",
                                     invocation.command == Command::kGridNearest);
  if (output.empty()) {
    context.printer.FoundVoxels(counts, fields);
    return absl::OkStatus();
  }
  std::vector<ColumnView> arrays;
  arrays.reserve(fields.columns.size());
  for (const auto& [name, values] : fields.columns) arrays.push_back({name, values.view()});
  HASHERY_RETURN_IF_ERROR(formats::WriteArrays(output, arrays));
  if (output != "-") context.printer.FoundVoxelsAndWrote(counts, output);
  return absl::OkStatus();
}

absl::Status RunGridErase(const Context& context) {
  const Invocation& invocation = context.invocation;
  HASHERY_ASSIGN_OR_RETURN(const GridHandle grid,
                           context.client.OpenGrid(invocation.name, {.pin = true}));
  EraseVoxelsReply reply;
  if (invocation.cells.empty()) {
    HASHERY_ASSIGN_OR_RETURN(reply, grid.Erase(invocation.filter));
  } else {
    HASHERY_ASSIGN_OR_RETURN(const Tensor cells, ReadCells(context));
    HASHERY_ASSIGN_OR_RETURN(reply, grid.EraseCells(cells.view()));
  }
  HASHERY_ASSIGN_OR_RETURN(const int64_t size, grid.Size());
  context.printer.ErasedVoxels({.name = grid.name(), .voxels = reply.count, .size = size});
  return absl::OkStatus();
}

absl::Status RunGridExport(const Context& context) {
  const Invocation& invocation = context.invocation;
  HASHERY_ASSIGN_OR_RETURN(const int64_t voxels, ExportVoxels(context));
  context.printer.ExportedVoxels({.name = invocation.name, .voxels = voxels},
                                 {invocation.output, invocation.png});
  return absl::OkStatus();
}

}  // namespace hashery::cli

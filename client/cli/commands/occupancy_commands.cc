// The table of `hashery occupancy`, and its commands find, raycast, erase and export.

#include <algorithm>
#include <array>

#include "client/cli/commands/cloud_outputs.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/queries.h"
#include "client/cli/flags/file_flags.h"
#include "client/cli/printing/point_reports.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/costmap_writer.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

Tensor FlagsOf(const SharedTensor& log_odds, bool (*holds)(float)) {
  Tensor flags{{DType::kBool, {log_odds.length()}}};
  for (const float each : log_odds.values<float>()) flags.data += holds(each) ? '\1' : '\0';
  return flags;
}

absl::Status RunOccupancyFind(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const OccupancyHandle map, client.OpenOccupancy(invocation.name));
  const bool by_cell = !invocation.cells.empty();
  HASHERY_ASSIGN_OR_RETURN(const Tensor asked,
                           by_cell ? ReadCells(invocation) : ReadPositions(invocation));
  HASHERY_ASSIGN_OR_RETURN(const CellsReply cells,
                           by_cell ? map.FindCells(asked.view()) : map.Find(asked.view()));
  const Tensor occupied = FlagsOf(cells.log_odds, IsOccupied);
  const Tensor free = FlagsOf(cells.log_odds, IsFree);
  const int64_t known =
      std::ranges::count(occupied.data, '\1') + std::ranges::count(free.data, '\1');
  return ReportQueries(invocation,
                       {{"occupied", occupied.view()},
                        {"free", free.view()},
                        {"coords", cells.coords.view()},
                        {"log_odds", cells.log_odds.view()}},
                       known, "a known cell");
}

absl::Status RunRaycast(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const OccupancyHandle map, client.OpenOccupancy(invocation.name));
  HASHERY_ASSIGN_OR_RETURN(const Tensor directions, ReadPositions(invocation));
  HASHERY_ASSIGN_OR_RETURN(
      const RayHitsReply hits,
      map.RaycastFrom(invocation.insert_scan.origin, directions.view(), invocation.radius));
  const bool as_arrays = formats::Extension(invocation.output) == ".npz";
  return ReportQueries(invocation,
                       {{"found", hits.found.view()},
                        {"coords", hits.coords.view()},
                        {as_arrays ? "distances" : "distance", hits.distances.view()}},
                       std::ranges::count(hits.found.data, std::byte{1}), "an occupied cell");
}

absl::Status CheckOccupancyErase(const Invocation& invocation) {
  if (invocation.cell_filter.has_condition()) return invocation.cell_filter.Validate();
  return InvalidArgument("give any of --inside, --outside and --state; `hashery clear` erases ",
                         "every cell");
}

absl::Status RunOccupancyErase(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const OccupancyHandle map,
                           client.OpenOccupancy(invocation.name, {.pin = true}));
  HASHERY_ASSIGN_OR_RETURN(const int64_t count, map.Erase(invocation.cell_filter));
  HASHERY_ASSIGN_OR_RETURN(const int64_t size, map.Size());
  return Print(invocation, {{"name", map.name()}, {"erased", count}, {"size", size}},
               absl::StrCat("erased ", Counted(count, "cell"), "; ", map.name(), " holds ",
                            Counted(size, "block")));
}

absl::Status CheckOccupancyExport(const Invocation& invocation) {
  if (invocation.output.empty() && invocation.png.empty()) {
    return InvalidArgument("give --output, --png or both");
  }
  const Extensions of_costmaps = {".yaml", ".yml", ".pgm", ".png"};
  const bool is_costmap = invocation.has_flag("--z");
  if (!is_costmap) {
    if (invocation.costmap.x || invocation.costmap.y ||
        std::ranges::count(of_costmaps, formats::Extension(invocation.output)) > 0) {
      return InvalidArgument("a costmap needs --z, the heights at which an obstacle matters, ",
                             "such as --z 0.2,2");
    }
    HASHERY_RETURN_IF_ERROR(CheckCloudOutputs(invocation));
    return invocation.cell_filter.Validate();
  }
  if (invocation.has_flag("--inside") || invocation.has_flag("--outside") ||
      invocation.has_flag("--state")) {
    return InvalidArgument("--inside, --outside and --state are for points; bound a costmap with ",
                           "--x and --y");
  }
  HASHERY_RETURN_IF_ERROR(
      CheckExtension("--output", invocation.output, of_costmaps, "; leave out --z for points"));
  HASHERY_RETURN_IF_ERROR(CheckExtension("--png", invocation.png, {".png"}));
  return invocation.costmap.Validate();
}

absl::Status ExportCostmap(const Invocation& invocation, const OccupancyHandle& map) {
  HASHERY_ASSIGN_OR_RETURN(const CostmapReply costmap, map.Costmap(invocation.costmap));
  for (const std::string& path : {invocation.output, invocation.png}) {
    if (path.empty()) continue;
    HASHERY_RETURN_IF_ERROR(
        formats::WriteCostmap(path, costmap.cells.view(), costmap.origin, costmap.resolution));
  }
  const Shape& shape = costmap.cells.type.shape;
  const int64_t occupied = std::ranges::count(costmap.cells.values<int8_t>(), kOccupiedCost);
  const int64_t free = std::ranges::count(costmap.cells.values<int8_t>(), kFreeCost);
  return Print(invocation,
               {{"name", map.name()},
                {"width", shape[1]},
                {"height", shape[0]},
                {"origin", costmap.origin},
                {"resolution", costmap.resolution},
                {"occupied", occupied},
                {"free", free},
                {"output", OrNull(invocation.output)},
                {"png", OrNull(invocation.png)}},
               absl::StrCat("exported a costmap of ", Grouped(shape[1]), " by ", Grouped(shape[0]),
                            " cells, ", Grouped(occupied), " occupied and ", Grouped(free),
                            " free, to ", WrittenFilesText(invocation)));
}

absl::Status ExportCells(const Invocation& invocation, const OccupancyHandle& map) {
  CellFilter filter = invocation.cell_filter;
  if (!invocation.has_flag("--state")) filter.state = CellState::kOccupied;
  const double size = map.spec().voxel_size;
  Progress progress;
  HASHERY_ASSIGN_OR_RETURN(auto outputs,
                           CloudOutputs::Create(invocation.output, invocation.png,
                                                {.columns = {{"coords", {DType::kInt32, {3}}},
                                                             {"log_odds", {DType::kFloat32}}},
                                                 .voxel_size = size}));
  HASHERY_ASSIGN_OR_RETURN(CellScanReader scan, map.Scan({filter}));
  int64_t cells = 0;
  for (std::vector<double> centers;; centers.clear()) {
    HASHERY_RETURN_IF_ERROR(progress.Show("exporting", cells, 0, "cells"));
    HASHERY_ASSIGN_OR_RETURN(const std::optional<CellsReply> page, scan.Next());
    if (!page) break;
    for (const int32_t each : page->coords.values<int32_t>())
      centers.push_back((each + 0.5) * size);
    const int64_t count = page->coords.length();
    HASHERY_RETURN_IF_ERROR(
        outputs.Append({{DType::kFloat64, {count, 3}}, std::as_bytes(std::span(centers))},
                       {page->coords.view(), page->log_odds.view()}));
    cells += count;
  }
  HASHERY_RETURN_IF_ERROR(outputs.Finish());
  progress.Erase();
  return Print(invocation,
               {{"name", map.name()},
                {"cells", cells},
                {"output", OrNull(invocation.output)},
                {"png", OrNull(invocation.png)}},
               absl::StrCat("exported ", Counted(cells, absl::StrCat(Name(filter.state), " cell")),
                            " of ", map.name(), " to ", WrittenFilesText(invocation)));
}

absl::Status RunOccupancyExport(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const OccupancyHandle map,
                           client.OpenOccupancy(invocation.name, {.pin = true}));
  return invocation.has_flag("--z") ? ExportCostmap(invocation, map) : ExportCells(invocation, map);
}

}  // namespace

CommandSpec OccupancyCommands(Invocation& target) {
  const Flag name = NameFlag(target);
  const Flag found = OutputFlag(target, "Write to a .csv or .npz file; - is CSV on stdout");
  CellFilter& filter = target.cell_filter;
  const Flag inside = {"--inside", "REGION",
                       "Only cells in box:X0,Y0,Z0,X1,Y1,Z1 or sphere:X,Y,Z,RADIUS",
                       Parsed(filter.inside, ParseRegion)};
  const Flag outside = {"--outside", "REGION", "Only cells that are not in such a region",
                        Parsed(filter.outside, ParseRegion)};
  const auto state = [&filter](const char* help) {
    return Flag{"--state", "STATE", help, Word(filter.state, ParseCellState, CellState::kFree)};
  };

  std::vector<CommandSpec> commands = {
      OccupancyCreateCommand(target),
      OccupancyInsertCommand(target),
      {"find", RunOccupancyFind, "Tell whether each point or cell is occupied, free or unknown",
       "echo 1.5 -2 0.3 | hashery occupancy find space -",
       WithPointLayout(target, {name, FileFlag(target, kPointFiles, Occurs::kOptional),
                                CellsFlag(target), found}),
       CheckPointsOrCells},
      {"raycast", RunRaycast, "Follow a ray in each direction to the first occupied cell",
       "echo 1 0 0 | hashery occupancy raycast space - --origin 0,0,1 --max-range 50",
       WithPointLayout(target,
                       {name,
                        FileFlag(target, "Directions, in any form that points may have"),
                        {"--origin", "X,Y,Z", "Where the rays start",
                         Parsed(target.insert_scan.origin, ParsePosition), Occurs::kRequired},
                        {"--max-range", "R", "How far they go", Parsed(target.radius, ParseNumber),
                         Occurs::kRequired},
                        found}),
       [](const Invocation& invocation) { return CheckRecordOutput(invocation); }},
      {"erase",
       RunOccupancyErase,
       "Make the cells that meet every condition unknown",
       "hashery occupancy erase space --outside sphere:12,-3,0,100",
       {name, inside, outside, state("Only cells that are occupied, or free")},
       CheckOccupancyErase},
      {"export",
       RunOccupancyExport,
       "Write a costmap for ROS, or the cells as a point cloud",
       "hashery occupancy export space -o floor.yaml --png floor.png --z 0.2,2\n"
       "  hashery occupancy export space -o walls.ply",
       {name,
        OutputFlag(target,
                   "With --z, map_server's .yaml and its .pgm; otherwise .ply, .pcd or .npz"),
        PngFlag(target),
        {"--z", "LOW,HIGH", "Write a costmap of the obstacles at these heights",
         Parsed(target.costmap.z, ParseInterval)},
        {"--x", "LOW,HIGH", "The costmap's bounds on x (default: those of the known cells)",
         Parsed(target.costmap.x, ParseInterval)},
        {"--y", "LOW,HIGH", "The same on y", Parsed(target.costmap.y, ParseInterval)},
        inside,
        outside,
        state("The cells that become points: occupied (default), free or known")},
       CheckOccupancyExport},
  };
  return Group("occupancy", SessionKind::kOccupancy, "Build, query and export maps of free space",
               "hashery occupancy create space --voxel-size 0.2\n"
               "  hashery occupancy insert space scans/*.bin --poses poses.txt --max-range 50\n"
               "  hashery occupancy export space -o floor.yaml --z 0.2,2",
               std::move(commands));
}

}  // namespace hashery::cli

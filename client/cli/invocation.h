#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/cli/commands/scan_poses.h"
#include "client/cpp/client.h"
#include "client/formats/point_reader.h"
#include "client/formats/records.h"

namespace hashery::cli {

struct ChangeFlags {
  std::string since;
  std::string erased;
  std::vector<std::string> targets;
  std::optional<std::string> token;  // For the targets.
  std::vector<std::string> columns;
  double every_seconds = 0;
};

// What the command line asks for. A command uses only the fields that it has flags for.
struct Invocation {
  // Whether the user typed this flag, even with its default value.
  bool has_flag(const std::string& names) const { return flags_given.contains(names); }

  std::set<std::string> flags_given;  // As in Flag::names.
  std::string server = DefaultServerAddress();
  ConnectOptions connect;
  bool json = false;

  std::string name;
  std::string new_name;
  bool replace = false;
  bool force = false;
  std::string follower;
  std::vector<std::string> files;
  std::string output;
  CreateOptions create;
  std::optional<Durability> durability;

  TableSpec table;
  ColumnSpec column;
  std::vector<std::string> host_columns;
  bool on_host = false;
  bool leave_state = false;
  std::string like;
  InsertOptions insert;
  formats::RecordOptions records;
  std::vector<std::string> keys;
  bool renumber = false;
  bool no_state = false;
  ChangeFlags changes;

  GridSpec grid;
  InsertPointsOptions insert_points;
  PoseFlags poses;
  std::string cells;
  double radius = 0;
  std::optional<int64_t> nearest_count;
  bool register_scans = false;
  RegisterOptions registering;
  std::string poses_out;
  std::string pose_file;
  std::string other_grid;
  bool merge = false;
  VoxelFilter filter;

  OccupancySpec occupancy;
  InsertScanOptions insert_scan;
  CellFilter cell_filter;
  CostmapBounds costmap;

  VoxelizeSettings voxelize;
  formats::PointOptions points;
  std::string png;
  std::string color_by;
  std::optional<double> color_max;

  std::string rights;
  std::string pattern;
  std::optional<int64_t> quota_bytes;

  std::string shell;
};

}  // namespace hashery::cli

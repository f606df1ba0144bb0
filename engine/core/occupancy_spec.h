#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "engine/core/grid_spec.h"

namespace hashery {

// What occupancy maps take and give. proto/hashery/v1/occupancy.proto describes each field.

// A map keeps its cells in cubes of this many a side.
inline constexpr int kBlockEdge = 8;
inline constexpr int kBlockCells = kBlockEdge * kBlockEdge * kBlockEdge;

// The lowest and the highest of some values.
using Interval = std::array<double, 2>;

struct OccupancySpec {
  double voxel_size = 0;
  double hit = 0.7;
  double miss = 0.4;
  Interval clamp = {0.1192, 0.971};
  IndexKind index = IndexKind::kLinear;
  Durability durability = Durability::kSync;
  int64_t memory_limit_bytes = 0;
  bool track_changes = false;

  absl::Status Validate() const;
  // Whether the voxel size and the probabilities are the same.
  bool HasSchemaOf(const OccupancySpec& other) const;
  // Such as "voxel_size 0.2, hit 0.7, miss 0.4, clamp 0.1192, 0.971".
  std::string SchemaToString() const;
  // The table that holds the blocks. docs/storage-format.md describes its column.
  TableSpec ToTable() const;
};

// A cell's log-odds are NaN while it is unknown, which makes both of these false.
constexpr bool IsOccupied(float log_odds) { return log_odds >= 0; }
constexpr bool IsFree(float log_odds) { return log_odds < 0; }

// Where the sensor was for one scan, and how far to trust it.
struct InsertScanOptions {
  std::optional<Pose> pose;
  Position origin{};
  double min_range = 0;
  std::optional<double> max_range;

  absl::Status Validate() const;
};

struct InsertedScan {
  int64_t rays = 0;
  int64_t cut_rays = 0;
  int64_t non_finite_points = 0;
  int64_t near_points = 0;
  int64_t hit_cells = 0;
  int64_t missed_cells = 0;

  bool operator==(const InsertedScan&) const = default;
};

// The numbers are those of hashery.v1.CellState.
enum class CellState : uint8_t { kKnown = 1, kOccupied, kFree };

// The words that users type, such as "occupied".
absl::string_view Name(CellState state);
absl::StatusOr<CellState> ParseCellState(absl::string_view name);

struct CellFilter {
  std::optional<Region> inside;
  std::optional<Region> outside;
  CellState state = CellState::kKnown;

  bool has_condition() const { return inside || outside || state != CellState::kKnown; }
  absl::Status Validate() const;
};

struct CostmapBounds {
  Interval z{};
  std::optional<Interval> x;
  std::optional<Interval> y;

  absl::Status Validate() const;
};

// The values of a costmap, which are those of ROS's OccupancyGrid.
inline constexpr int8_t kUnknownCost = -1;
inline constexpr int8_t kFreeCost = 0;
inline constexpr int8_t kOccupiedCost = 100;

}  // namespace hashery

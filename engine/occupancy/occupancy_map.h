#pragma once

#include <array>
#include <cstdint>

#include "engine/device/readback.h"
#include "engine/occupancy/insert_steps.h"
#include "engine/occupancy/query_steps.h"
#include "engine/occupancy/region_steps.h"
#include "engine/table/table.h"
#include "engine/voxel/grid.h"

namespace hashery {

using occupancy_steps::RayHitsOutput;
using occupancy_steps::RaysToCast;

// The cells that one scan reaches. The device must be waited for before this is dropped.
struct MarkedScan {
  // Complete once OccupancyMap::Update has been waited for.
  InsertedScan counts() const;

  InsertedScan ray_counts;
  int64_t block_count = 0;
  Buffer<std::byte> memory;
  occupancy_steps::MarkTable table{};
  // From OccupancyMap::Update, for each block. A block that stayed as it was has kNoRow.
  Buffer<int64_t> changed_rows;
  Buffer<bool> inserted;
  Buffer<uint64_t> cell_counts;  // On the host.
};

// What erasing the cells that pass a filter would do.
struct CellLosses {
  CellFilter filter;
  int64_t cells = 0;
  int64_t emptied_blocks = 0;
  Buffer<occupancy_steps::Loss> of_each_row;
  // The rows of the blocks that keep some of their cells, from OccupancyMap::Erase.
  Buffer<int64_t> thinned_rows;
};

// The columns of cells that a costmap covers.
struct CostmapFrame {
  Box box;  // It holds the cells that count.
  std::array<int64_t, 2> corner{};
  int64_t width = 0;
  int64_t height = 0;
};

// Treats the rows of a table made from OccupancySpec::ToTable as blocks of cells (map_views.h). It
// has no state of its own. Its operations are as a table's are: deterministic, whole or not at all,
// and ready after the device's next Wait. Pointers are to device memory.
class OccupancyMap {
 public:
  using Cell = occupancy_steps::Cell;

  OccupancyMap(Device& device, const OccupancySpec& spec, Table& table)
      : device_(device), spec_(spec), table_(table), lattice_(spec.voxel_size) {}

  // insert.cc. An insert is Mark, which changes nothing, and then Update.
  absl::StatusOr<MarkedScan> Mark(const AnyPoints& points, const InsertScanOptions& options) const;
  absl::Status Update(MarkedScan& scan);

  // occupancy_map.cc. Whether a query's positions are precise enough is found out beside the query:
  // pass what it returns to CheckCoarseQueries once the device has been waited for.
  using CoarseFlags = Readback<CoarseAxes>;
  // Looks up `points.count` cells, or if `cells` is null, the points.
  absl::StatusOr<CoarseFlags> Find(const Cell* cells, const AnyPoints& points, Cell* coords,
                                   float* log_odds) const;
  absl::StatusOr<CoarseFlags> Cast(const RaysToCast& rays, const RayHitsOutput& output) const;
  absl::Status CheckCoarseQueries(const CoarseFlags& flags) const;

  // A cell's position is 512 times its block's row, and its place in the block. This lists the
  // first `most` positions from `first` up to `end`, and returns how many it listed.
  absl::StatusOr<int64_t> List(const CellFilter& filter, int64_t first, int64_t end, int64_t most,
                               int64_t* positions) const;
  void Read(const int64_t* positions, int64_t count, Cell* coords, float* log_odds) const;

  // An erase is FindLosses, which changes nothing, and then Erase. Emptied blocks leave the table.
  absl::StatusOr<CellLosses> FindLosses(const CellFilter& filter) const;
  absl::Status Erase(const CellLosses& losses);

  // costmap.cc. `costs` has a byte for each of the frame's columns, with x varying fastest.
  absl::StatusOr<CostmapFrame> FrameCostmap(const CostmapBounds& bounds) const;
  void PaintCostmap(const CostmapFrame& frame, int8_t* costs) const;

 private:
  // These two are valid until the table grows.
  occupancy_steps::MapView View() const;
  occupancy_steps::Selection Select(const CellFilter& filter) const;

  absl::StatusOr<CoarseFlags> NewCoarseFlags() const;
  occupancy_steps::CoarseCheck CheckFor(const AnyPoints& points, const CoarseFlags& flags) const;

  Device& device_;
  const OccupancySpec& spec_;
  Table& table_;
  const occupancy_steps::Lattice lattice_;
};

}  // namespace hashery

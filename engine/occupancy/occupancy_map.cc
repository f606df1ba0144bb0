#include "engine/occupancy/occupancy_map.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/core/internal/point_checks.h"
#include "engine/device/executor.h"

namespace hashery {

using grid_steps::RegionTest;
using occupancy_steps::kPlaneCells;

occupancy_steps::MapView OccupancyMap::View() const {
  const RowStore& rows = table_.rows();
  return {lattice_, rows.stored_keys(), reinterpret_cast<float*>(rows.column(0))};
}

occupancy_steps::Selection OccupancyMap::Select(const CellFilter& filter) const {
  return {View(), RegionTest::Of(filter.inside), RegionTest::Of(filter.outside), filter.state};
}

absl::StatusOr<OccupancyMap::CoarseFlags> OccupancyMap::NewCoarseFlags() const {
  HASHERY_ASSIGN_OR_RETURN(CoarseFlags flags, CoarseFlags::Create(device_, 1));
  // A Readback this short is in host memory.
  *flags.for_steps() = {};
  return flags;
}

occupancy_steps::CoarseCheck OccupancyMap::CheckFor(const AnyPoints& points,
                                                    const CoarseFlags& flags) const {
  const double limit = points.data == nullptr || points.is_float64
                           ? std::numeric_limits<double>::infinity()
                           : Float32Limit(spec_.voxel_size);
  return {{limit, limit, limit}, flags.for_steps()};
}

absl::Status OccupancyMap::CheckCoarseQueries(const CoarseFlags& flags) const {
  for (int axis = 0; axis < 3; ++axis) {
    if ((*flags.for_steps())[axis] == 0) continue;
    return Float32IsTooCoarse(axis, Float32Limit(spec_.voxel_size), "leave strays out");
  }
  return absl::OkStatus();
}

absl::StatusOr<OccupancyMap::CoarseFlags> OccupancyMap::Find(const Cell* cells,
                                                             const AnyPoints& points, Cell* coords,
                                                             float* log_odds) const {
  HASHERY_ASSIGN_OR_RETURN(CoarseFlags flags, NewCoarseFlags());
  ForEach(device_, points.count,
          occupancy_steps::FindCells{View(), table_.index().probe(), cells, points,
                                     CheckFor(points, flags), coords, log_odds});
  return flags;
}

absl::StatusOr<OccupancyMap::CoarseFlags> OccupancyMap::Cast(const RaysToCast& rays,
                                                             const RayHitsOutput& output) const {
  const double longest = kMaxCastCells * spec_.voxel_size;
  if (!(rays.max_range > 0 && rays.max_range <= longest)) {
    return InvalidArgument("max_range: got ", rays.max_range, ", expected above 0 and at most ",
                           longest, ", which is ", kMaxCastCells, " cells");
  }
  const auto cells = static_cast<int64_t>(std::ceil(rays.max_range / spec_.voxel_size));
  const int64_t count = rays.directions.count;
  if (count * cells > kMaxScanCells) {
    return InvalidArgument("directions: ", count, " rays of ", cells, " cells are past the limit ",
                           "of ", kMaxScanCells, " cells for one request; cast fewer at a time, ",
                           "or set a shorter max_range");
  }
  HASHERY_ASSIGN_OR_RETURN(CoarseFlags flags, NewCoarseFlags());
  ForEach(device_, count,
          occupancy_steps::CastRays{View(), table_.index().probe(), rays,
                                    CheckFor(rays.origins, flags), output},
          cells + 1);
  return flags;
}

absl::StatusOr<int64_t> OccupancyMap::List(const CellFilter& filter, int64_t first, int64_t end,
                                           int64_t most, int64_t* positions) const {
  end = std::min(end, table_.rows().end() * kBlockCells);
  if (end <= first) return 0;
  HASHERY_ASSIGN_OR_RETURN(
      const int64_t count,
      ScanAndCount(device_, CeilDiv(end, kPlaneCells) - first / kPlaneCells,
                   occupancy_steps::ListCells{Select(filter), first, end,
                                              static_cast<uint64_t>(most), positions}));
  return std::min(count, most);
}

void OccupancyMap::Read(const int64_t* positions, int64_t count, Cell* coords,
                        float* log_odds) const {
  ForEach(device_, count, occupancy_steps::ReadCells{View(), positions, coords, log_odds});
}

absl::StatusOr<CellLosses> OccupancyMap::FindLosses(const CellFilter& filter) const {
  const int64_t rows = table_.rows().end();
  CellLosses losses{filter};
  HASHERY_ASSIGN_OR_RETURN(losses.of_each_row, device_.Allocate<occupancy_steps::Loss>(rows));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint64_t> cells, device_.Allocate<uint64_t>(1));
  device_.Fill(cells.data(), 0, cells.bytes());
  ForEach(device_, rows,
          occupancy_steps::FindLosses{Select(filter), losses.of_each_row.data(), cells.data()},
          kBlockCells);
  HASHERY_ASSIGN_OR_RETURN(
      const int64_t blocks,
      ScanAndCount(device_, rows, occupancy_steps::ListLosses{losses.of_each_row.data()}));
  HASHERY_ASSIGN_OR_RETURN(const uint64_t cell_count, device_.Read(cells.data()));
  losses.cells = static_cast<int64_t>(cell_count);
  losses.emptied_blocks = blocks >> 32;
  HASHERY_ASSIGN_OR_RETURN(losses.thinned_rows, device_.Allocate<int64_t>(blocks & 0xffffffff));
  return losses;
}

absl::Status OccupancyMap::Erase(const CellLosses& losses) {
  const int64_t rows = losses.of_each_row.size();
  const occupancy_steps::Loss* const of_each_row = losses.of_each_row.data();
  // First, since only this can fail.
  HASHERY_RETURN_IF_ERROR(table_.EraseRows(losses.emptied_blocks, [&](uint32_t* list) {
    Scan(device_, rows, occupancy_steps::ListLosses{.losses = of_each_row, .emptied = list});
  }));
  int64_t* const thinned = losses.thinned_rows.data();
  Scan(device_, rows, occupancy_steps::ListLosses{.losses = of_each_row, .thinned = thinned});
  ForEach(device_, losses.thinned_rows.size() * kBlockEdge,
          occupancy_steps::ForgetCells{Select(losses.filter), thinned}, kPlaneCells);
  return absl::OkStatus();
}

}  // namespace hashery

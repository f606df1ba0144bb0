#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_replace.h"
#include "engine/core/internal/point_checks.h"
#include "engine/device/executor.h"
#include "engine/device/sorter.h"
#include "engine/occupancy/occupancy_map.h"

namespace hashery {
namespace {

using occupancy_steps::BlockMarks;
using occupancy_steps::Lattice;
using occupancy_steps::MarkTable;
using occupancy_steps::Rays;
using occupancy_steps::RayTally;

absl::StatusOr<Rays> RaysOf(const AnyPoints& points, const Lattice& lattice,
                            const InsertScanOptions& options) {
  Rays rays{.points = points,
            .lattice = lattice,
            .pose = options.pose.value_or(kIdentityPose),
            .min_range = options.min_range,
            .max_range = options.max_range.value_or(std::numeric_limits<double>::infinity())};
  rays.origin = rays.Place(options.origin);
  const double size = lattice.size();
  const Position coarse = Float32Limits({size, size, size}, options.pose);
  const bool has_cell = lattice.Locate(rays.origin, rays.start);
  for (int axis = 0; axis < 3; ++axis) {
    if (!has_cell || std::abs(rays.start[axis]) > kFarthestSensorCells) {
      return InvalidArgument("pose: the sensor is past the limit of 2^30 cells from the map's ",
                             "origin, which is ", kFarthestSensorCells * size,
                             " at this voxel size; give poses in a nearer frame");
    }
    if (!points.is_float64 && std::abs(options.origin[axis]) >= coarse[axis]) {
      return Float32IsTooCoarse(axis, coarse[axis], "give them in the sensor's frame, with a pose");
    }
  }
  return rays;
}

absl::StatusOr<RayTally> MeasureWithinLimits(Device& device, const Rays& rays) {
  HASHERY_ASSIGN_OR_RETURN(const Buffer<RayTally> on_device, device.Allocate<RayTally>(1));
  device.Fill(on_device.data(), 0, on_device.bytes());
  Scan(device, rays.points.count, occupancy_steps::MeasureRays{rays, on_device.data()});
  HASHERY_ASSIGN_OR_RETURN(const RayTally tally, device.Read(on_device.data()));
  if (tally.longest >> 32 > kMaxRayCells) {
    return InvalidArgument("points: the ray to point ", tally.longest & 0xffffffff,
                           " would cross more than ", kMaxRayCells, " cells, the limit for one; ",
                           "set max_range to the sensor's range, and at most ",
                           kMaxCastCells * rays.lattice.size());
  }
  if (tally.cells > kMaxScanCells) {
    return InvalidArgument("points: the rays would cross ", tally.cells, " cells, past the limit ",
                           "of ", kMaxScanCells, " for one scan; set a shorter max_range, thin ",
                           "the scan, or use larger voxels");
  }
  return tally;
}

// Enough for a lidar's scan, whose rays share most of their blocks, or for a few rays apart.
int64_t LikelyBlocks(const RayTally& tally, int64_t rays) {
  const auto cells = static_cast<int64_t>(tally.cells);
  return std::min({cells / 4 + 2 * rays, std::max<int64_t>(cells / 2048, 8192), kMaxScanBlocks});
}

// Gives `table` memory for so many blocks.
absl::StatusOr<Buffer<std::byte>> AllocateMarks(Device& device, int64_t blocks, MarkTable& table) {
  const int64_t slots = 2 * blocks;
  constexpr int64_t kSlotBytes = sizeof(BlockMarks) + sizeof(uint64_t) + sizeof(uint32_t);
  HASHERY_ASSIGN_OR_RETURN(Buffer<std::byte> memory,
                           device.Allocate(slots * kSlotBytes + int64_t{sizeof(uint32_t)}));
  device.Fill(memory.data(), 0, memory.bytes());
  table.slots = static_cast<uint32_t>(slots);
  table.marks = reinterpret_cast<BlockMarks*>(memory.data());
  table.labels = reinterpret_cast<uint64_t*>(table.marks + slots);
  table.used = reinterpret_cast<uint32_t*>(table.labels + slots);
  table.used_count = table.used + slots;
  return memory;
}

float LogOdds(double probability) {
  return static_cast<float>(std::log(probability / (1 - probability)));
}

}  // namespace

InsertedScan MarkedScan::counts() const {
  InsertedScan all = ray_counts;
  all.hit_cells = static_cast<int64_t>(*cell_counts.data() >> 32);
  all.missed_cells = static_cast<int64_t>(*cell_counts.data() & 0xffffffff);
  return all;
}

absl::StatusOr<MarkedScan> OccupancyMap::Mark(const AnyPoints& points,
                                              const InsertScanOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(const Rays rays, RaysOf(points, lattice_, options));
  HASHERY_ASSIGN_OR_RETURN(const RayTally tally, MeasureWithinLimits(device_, rays));
  MarkedScan scan{{.rays = points.count - tally.not_finite - tally.near,
                   .cut_rays = tally.cut,
                   .non_finite_points = tally.not_finite,
                   .near_points = tally.near}};

  // In blocks, with a margin for a walk that rounding leads past its last cell.
  const auto reach = static_cast<int32_t>(tally.longest >> 32) / kBlockEdge + 3;
  const Cell center = occupancy_steps::BlockOf(rays.start);
  MarkTable& table = scan.table;
  table = {.corner = {center[0] - reach, center[1] - reach, center[2] - reach},
           .bits = BitWidth(uint64_t{2} * reach),
           .seed = ProcessSeed()};
  // Only walking the rays tells how many blocks they reach.
  for (int64_t most = NextPowerOfTwo(LikelyBlocks(tally, scan.ray_counts.rays));;
       most = std::min(4 * most, kMaxScanBlocks)) {
    scan.memory = {};
    HASHERY_ASSIGN_OR_RETURN(scan.memory, AllocateMarks(device_, most, table));
    ForEach(device_, points.count, occupancy_steps::MarkRays{rays, table},
            1 + static_cast<int64_t>(tally.cells) / (points.count + 1));
    HASHERY_ASSIGN_OR_RETURN(scan.block_count, device_.Read(table.used_count));
    if (scan.block_count <= most) return scan;
    if (most == kMaxScanBlocks) {
      return InvalidArgument("points: the rays would reach more than ", kMaxScanBlocks, " blocks ",
                             "of cells, the limit for one scan; set a shorter max_range, or use ",
                             "larger voxels");
    }
  }
}

absl::Status OccupancyMap::Update(MarkedScan& scan) {
  const int64_t count = scan.block_count;
  const MarkTable& marks = scan.table;
  HASHERY_ASSIGN_OR_RETURN(auto order, Sorter<uint64_t>::Create(device_, count));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<Cell> blocks, device_.Allocate<Cell>(count));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> rows, device_.Allocate<int64_t>(count));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint64_t> cell_counts, device_.Allocate<uint64_t>(1));
  HASHERY_ASSIGN_OR_RETURN(scan.changed_rows, device_.Allocate<int64_t>(count));
  HASHERY_ASSIGN_OR_RETURN(scan.inserted, device_.Allocate<bool>(count));
  HASHERY_ASSIGN_OR_RETURN(scan.cell_counts, device_.Allocate<uint64_t>(1, MemoryKind::kPinned));
  device_.Fill(cell_counts.data(), 0, cell_counts.bytes());
  device_.Fill(scan.changed_rows.data(), 0xff, scan.changed_rows.bytes());

  ForEach(device_, count, occupancy_steps::LabelUsedSlots{marks, order.keys(), order.values()});
  order.Sort(0, 3 * marks.bits);
  ForEach(
      device_, count,
      occupancy_steps::ListMarkedBlocks{marks, order.values(), blocks.data(), cell_counts.data()});
  const absl::Status added = table_
                                 .Insert({.keys = blocks.data(),
                                          .count = count,
                                          .rows = rows.data(),
                                          .inserted = scan.inserted.data()})
                                 .status();
  if (!added.ok()) {
    return {added.code(),
            absl::StrReplaceAll(added.message(), {{"the table", "the map"}, {" keys", " blocks"}})};
  }
  const occupancy_steps::SensorModel model{LogOdds(spec_.hit), LogOdds(spec_.miss),
                                           LogOdds(spec_.clamp[0]), LogOdds(spec_.clamp[1])};
  ForEachTile(device_, count, kBlockCells,
              occupancy_steps::UpdateMarkedCells{View(), model, marks.marks, order.values(),
                                                 rows.data(), scan.changed_rows.data()});
  device_.Copy(scan.cell_counts.data(), cell_counts.data(), cell_counts.bytes());
  return absl::OkStatus();
}

}  // namespace hashery

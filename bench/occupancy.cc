// Lidar scans into an occupancy map, and rays through it, beside OctoMap on the same scans.

#include <octomap/OcTree.h>

#include <cmath>
#include <numbers>

#include "bench/requests/daemon.h"
#include "bench/scans.h"
#include "engine/device/cpu/cpu_device.h"
#include "engine/occupancy/occupancy_map.h"

namespace hashery::bench {
namespace {

constexpr double kMapCell = 0.2;
constexpr double kSensorRange = 50;
constexpr int64_t kCastRays = 100'000;

// A car that takes a scan every 0.8 m.
InsertScanOptions SensorAt(size_t scan) {
  return {.pose = Pose{1, 0, 0, 0.8 * static_cast<double>(scan), 0, 1, 0, 0, 0, 0, 1, 0},
          .max_range = kSensorRange};
}

// All around, and just above level, so that many go the whole range.
std::vector<std::array<float, 3>> Fan() {
  std::vector<std::array<float, 3>> directions(kCastRays);
  for (int64_t i = 0; i < kCastRays; ++i) {
    const auto azimuth = static_cast<float>(i % 2000) * std::numbers::pi_v<float> / 1000;
    const int64_t beam = i / 2000;
    directions[i] = {std::cos(azimuth), std::sin(azimuth), 0.002F * static_cast<float>(beam)};
  }
  return directions;
}

absl::Status MeasureMapQueries(Run& run, Device& device, const std::string& name,
                               const OccupancyMap& map) {
  const std::vector<std::array<float, 3>> fan = Fan();
  HASHERY_ASSIGN_OR_RETURN(const auto directions, device.Allocate<float>(3 * kCastRays));
  device.Copy(directions.data(), fan.data(), directions.bytes());
  HASHERY_ASSIGN_OR_RETURN(const auto found, device.Allocate<bool>(kCastRays));
  HASHERY_ASSIGN_OR_RETURN(const auto cells, device.Allocate<OccupancyMap::Cell>(kCastRays));
  HASHERY_ASSIGN_OR_RETURN(const auto distances, device.Allocate<double>(kCastRays));
  const auto cast = [&]() -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(const auto flags,
                             map.Cast({.directions = {directions.data(), false, kCastRays, 3},
                                       .max_range = kSensorRange},
                                      {found.data(), cells.data(), distances.data()}));
    return device.Wait();
  };
  HASHERY_ASSIGN_OR_RETURN(const double casting, MedianSeconds(device, run.repeats, cast));
  run.Report(name + "cast_rays", casting * 1e3, "ms");

  const auto flatten = [&]() -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(const CostmapFrame frame, map.FrameCostmap({{-1.5, 0.3}}));
    HASHERY_ASSIGN_OR_RETURN(const auto costs, device.Allocate<int8_t>(frame.width * frame.height));
    map.PaintCostmap(frame, costs.data());
    return absl::OkStatus();
  };
  HASHERY_ASSIGN_OR_RETURN(const double flattening, MedianSeconds(device, run.repeats, flatten));
  run.Report(name + "costmap", flattening * 1e3, "ms");
  return absl::OkStatus();
}

absl::Status MeasureMap(Run& run, Device& device, const std::string& name,
                        const std::vector<Tensor>& scans) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Cloud> clouds, UploadInRotation(device, scans, 1));
  const OccupancySpec spec{kMapCell};
  HASHERY_ASSIGN_OR_RETURN(const auto table, Table::Create(device, spec.ToTable()));
  OccupancyMap map(device, spec, *table);
  size_t inserts = 0;
  const auto insert = [&]() -> absl::Status {
    const Cloud& cloud = clouds[inserts % clouds.size()];
    HASHERY_ASSIGN_OR_RETURN(
        MarkedScan scan, map.Mark(PointsAt(cloud.type, cloud.points.data()), SensorAt(inserts++)));
    HASHERY_RETURN_IF_ERROR(map.Update(scan));
    return device.Wait();
  };
  HASHERY_ASSIGN_OR_RETURN(const double seconds, MedianSeconds(device, run.repeats, insert));
  run.Report(name + "insert_scan", seconds * 1e3, "ms");
  const TableStats stats = table->stats();
  run.Report(name + "bytes_a_cell",
             static_cast<double>(stats.index_bytes + stats.row_bytes) /
                 static_cast<double>(stats.size * kBlockCells),
             "bytes");
  return MeasureMapQueries(run, device, name, map);
}

absl::Status MeasureOctomap(Run& run, Device& host, const std::vector<Tensor>& scans) {
  octomap::OcTree tree(kMapCell);
  octomap::Pointcloud cloud;
  octomap::point3d sensor;
  size_t inserts = 0;
  const auto place = [&] {
    const Tensor& scan = scans[inserts % scans.size()];
    const AnyPoints points = PointsAt(scan.type, scan.data.data());
    sensor.x() = static_cast<float>(SensorAt(inserts++).pose.value_or(Pose())[3]);
    cloud.clear();
    for (int64_t i = 0; i < points.count; ++i) {
      const auto [x, y, z] = points.PositionOf(i);
      cloud.push_back(static_cast<float>(x + sensor.x()), static_cast<float>(y),
                      static_cast<float>(z));
    }
    return absl::OkStatus();
  };
  const auto insert = [&] {
    tree.insertPointCloud(cloud, sensor, kSensorRange);
    return absl::OkStatus();
  };
  HASHERY_ASSIGN_OR_RETURN(const double seconds, MedianSeconds(host, run.repeats, insert, place));
  run.Report("occupancy.octomap.insert_scan", seconds * 1e3, "ms");

  const std::vector<std::array<float, 3>> fan = Fan();
  const double start = Now();
  for (octomap::point3d end; const auto& [x, y, z] : fan) {
    tree.castRay({}, {x, y, z}, end, /*ignoreUnknownCells=*/true, kSensorRange);
  }
  run.Report("occupancy.octomap.cast_rays", (Now() - start) * 1e3, "ms");
  return absl::OkStatus();
}

// One client, whose points are in the host's memory, waits for each scan to be on the disk.
absl::Status MeasureServedMap(Run& run, const std::vector<Tensor>& scans) {
  HASHERY_ASSIGN_OR_RETURN(const Daemon daemon, Daemon::StartHashery(run, run.device.name()));
  HASHERY_ASSIGN_OR_RETURN(const Client client, daemon.Connect(Route::kSameHost));
  HASHERY_ASSIGN_OR_RETURN(const OccupancyHandle map, client.CreateOccupancy("space", {kMapCell}));
  // Few enough that no snapshot has cut the log yet.
  constexpr size_t kLoggedScans = 6;
  size_t inserts = 0;
  const auto insert = [&] {
    const Tensor& scan = scans[inserts % scans.size()];
    return map.Insert(scan, SensorAt(inserts++)).status();
  };
  int64_t most_logged = 0;
  for (int64_t before = 0; inserts < kLoggedScans;) {
    HASHERY_RETURN_IF_ERROR(insert());
    HASHERY_ASSIGN_OR_RETURN(const SessionInfo info, client.Describe("space"));
    most_logged = std::max(most_logged, info.disk_bytes - std::exchange(before, info.disk_bytes));
  }
  run.Report("occupancy.served.log_a_scan", static_cast<double>(most_logged) / 1e6, "MB");
  const double start = Now();
  while (inserts == kLoggedScans || Now() < start + 2 * run.seconds) {
    HASHERY_RETURN_IF_ERROR(insert());
  }
  run.Report("occupancy.served.scans",
             static_cast<double>(inserts - kLoggedScans) / (Now() - start), "scans/s");
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureOccupancy(Run& run) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Tensor> scans, LoadScans(run));
  HASHERY_RETURN_IF_ERROR(MeasureMap(run, run.device, "occupancy.device.", scans));
  HASHERY_RETURN_IF_ERROR(MeasureServedMap(run, scans));
  if (run.alone) return absl::OkStatus();
  CpuDevice one_core({.threads = 1});
  HASHERY_RETURN_IF_ERROR(MeasureMap(run, one_core, "occupancy.one_core.", scans));
  return MeasureOctomap(run, one_core, scans);
}

}  // namespace hashery::bench

#include "bench/scans.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "client/formats/points.h"
#include "engine/core/internal/names.h"

namespace hashery::bench {
namespace {

// A 64-beam lidar over flat ground, among obstacles at random distances.
Tensor MadeUpScan(uint32_t seed) {
  constexpr int kBeams = 64;
  constexpr int kDirections = 1950;
  constexpr int kDirectionsPerObstacle = 30;
  constexpr float kHeight = 1.7F;
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> distance(5, 60);
  std::vector<float> points;
  float obstacle = 0;
  for (int direction = 0; direction < kDirections; ++direction) {
    if (direction % kDirectionsPerObstacle == 0) obstacle = distance(random);
    const float azimuth =
        2 * std::numbers::pi_v<float> * static_cast<float>(direction) / kDirections;
    for (int beam = 0; beam < kBeams; ++beam) {
      const float slope = 0.035F - 0.0075F * static_cast<float>(beam);
      const float range = slope < 0 ? std::min(obstacle, -kHeight / slope) : obstacle;
      points.insert(points.end(),
                    {range * std::cos(azimuth), range * std::sin(azimuth), range * slope, 0});
    }
  }
  return Tensor::CopyOf(TensorView::Of(points, {int64_t{kBeams} * kDirections, 4}));
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> LoadScans(const Run& run) {
  constexpr uint32_t kMadeUpScans = 6;
  std::vector<Tensor> scans;
  for (uint32_t seed = 0; run.scan_files.empty() && seed < kMadeUpScans; ++seed) {
    scans.push_back(MadeUpScan(seed));
  }
  for (const std::string& path : run.scan_files) {
    HASHERY_ASSIGN_OR_RETURN(formats::PointCloud cloud, formats::ReadPoints(path));
    scans.push_back(std::move(cloud.points));
    const TensorType like_first{DType::kFloat32,
                                {scans.back().length(), scans.front().type.shape[1]}};
    if (scans.back().type != like_first) {
      return InvalidArgument(Quoted(path), ": got ", scans.back().type.ToString(), ", expected ",
                             like_first.ToString());
    }
  }
  return scans;
}

std::vector<Tensor> InOneVoxel(std::vector<Tensor> scans) {
  for (Tensor& scan : scans) {
    auto* numbers = reinterpret_cast<float*>(scan.data.data());
    for (int64_t point = 0; point < scan.length(); ++point) {
      for (float& x : std::span(numbers + point * scan.type.shape[1], 3)) x = 0.025F + x * 1e-5F;
    }
  }
  return scans;
}

absl::StatusOr<std::vector<Cloud>> UploadInRotation(Device& device,
                                                    const std::vector<Tensor>& scans,
                                                    size_t batch) {
  std::vector<Cloud> clouds;
  for (size_t first = 0; first < scans.size(); ++first) {
    Cloud& cloud = clouds.emplace_back(Cloud{scans[first].type});
    std::string bytes;
    for (size_t item = 0; item < batch; ++item) {
      const Tensor& scan = scans[(first + item) % scans.size()];
      bytes += scan.data;
      cloud.row_splits.push_back(cloud.row_splits.back() + scan.length());
    }
    cloud.type.shape[0] = cloud.row_splits.back();
    HASHERY_ASSIGN_OR_RETURN(cloud.points, device.Allocate(std::ssize(bytes)));
    device.Copy(cloud.points.data(), bytes.data(), std::ssize(bytes));
    HASHERY_RETURN_IF_ERROR(device.Wait());
  }
  return clouds;
}

VoxelizeSettings SecondSettings() {
  return {.voxel_size = {0.05, 0.05, 0.1},
          .range_min = {0, -40, -3},
          .range_max = {70.4, 40, 1},
          .max_points_per_voxel = 5,
          .max_voxels = 40000};
}

absl::StatusOr<Cloud> UploadMap(Device& device, const std::vector<Tensor>& scans, int64_t points) {
  constexpr size_t kScansInARow = 9;
  constexpr float kSpacing = 200;
  const int64_t columns = scans.front().type.shape[1];
  const int64_t point_bytes = columns * int64_t{sizeof(float)};
  Cloud map{.type = {DType::kFloat32, {points, columns}}, .row_splits = {0, points}};
  HASHERY_ASSIGN_OR_RETURN(map.points, device.Allocate(points * point_bytes));
  size_t copy = 0;
  for (int64_t at = 0; at < points; ++copy) {
    const std::span<const float> scan = scans[copy % scans.size()].values<float>();
    if (scan.empty()) return InvalidArgument("a scan has no points");
    std::vector<float> moved(scan.begin(), scan.end());
    const size_t row = copy / kScansInARow;
    for (size_t i = 0; i < moved.size(); i += columns) {
      moved[i] += kSpacing * static_cast<float>(copy % kScansInARow);
      moved[i + 1] += kSpacing * static_cast<float>(row);
    }
    const int64_t count = std::min(std::ssize(moved) / columns, points - at);
    device.Copy(map.points.data() + at * point_bytes, moved.data(), count * point_bytes);
    HASHERY_RETURN_IF_ERROR(device.Wait());
    at += count;
  }
  return map;
}

VoxelizeSettings MapSettings(int64_t points) {
  // Ten million points cover 2 km.
  const double length = std::max(2000.0, static_cast<double>(points) / 5000);
  return {{0.1, 0.1, 0.1}, {-100, -100, -30}, {1700, length - 100, 30}};
}

}  // namespace hashery::bench

#include "engine/voxel/voxelize.h"

#include <algorithm>

#include "bench/scans.h"

namespace hashery::bench {
namespace {

constexpr int kCallsPerRepeat = 24;

// The clouds come in rotation, so that no call finds its own input in the cache.
absl::Status MeasureClouds(Run& run, const std::string& name, const std::vector<Cloud>& clouds,
                           const VoxelizeSettings& settings) {
  size_t calls = 0;
  int64_t kept_of_first = 0;
  const Action voxelize = [&]() -> absl::Status {
    const Cloud& cloud = clouds[calls % clouds.size()];
    HASHERY_ASSIGN_OR_RETURN(
        const Voxels voxels,
        Voxelize(run.device, cloud.type, cloud.points.data(), cloud.row_splits, settings));
    if (calls++ == 0) kept_of_first = voxels.total.kept_points;
    return absl::OkStatus();
  };
  const int calls_per_repeat = clouds.size() > 1 ? kCallsPerRepeat : 1;
  HASHERY_ASSIGN_OR_RETURN(const double seconds,
                           MedianSeconds(run.device, run.repeats * calls_per_repeat, voxelize));
  run.Report("voxelize." + name, seconds * 1e3, "ms");
  run.Report("voxelize." + name + "_points_kept", static_cast<double>(kept_of_first), "points");
  return absl::OkStatus();
}

// The scans repeated side by side, 200 m apart in rows of nine, as one cloud.
absl::Status MeasureMap(Run& run, const std::vector<Tensor>& scans) {
  const int64_t wanted = run.device.is_cpu() ? 1'000'000 : 10'000'000;
  const int64_t columns = scans.front().type.shape[1];
  std::vector<float> points;
  for (size_t copy = 0; std::ssize(points) < wanted * columns; ++copy) {
    const std::span<const float> scan = scans[copy % scans.size()].values<float>();
    const size_t row = copy / 9;
    const std::array shift = {200 * static_cast<float>(copy % 9), 200 * static_cast<float>(row)};
    for (size_t i = 0; i < scan.size(); ++i) {
      points.push_back(scan[i] + (i % columns < 2 ? shift.at(i % columns) : 0));
    }
  }
  points.resize(wanted * columns);
  HASHERY_ASSIGN_OR_RETURN(
      const std::vector<Cloud> map,
      UploadInRotation(run.device, {Tensor::CopyOf(TensorView::Of(points, {wanted, columns}))}, 1));
  return MeasureClouds(run, absl::StrCat("map_of_", wanted / 1'000'000, "m"), map,
                       {{0.1, 0.1, 0.1}, {-100, -100, -30}, {1700, 1900, 30}});
}

}  // namespace

absl::Status MeasureVoxelize(Run& run) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Tensor> scans, LoadScans(run));
  HASHERY_ASSIGN_OR_RETURN(const auto single, UploadInRotation(run.device, scans, 1));
  HASHERY_ASSIGN_OR_RETURN(const auto batches, UploadInRotation(run.device, scans, 16));
  HASHERY_ASSIGN_OR_RETURN(const auto hot, UploadInRotation(run.device, InOneVoxel(scans), 1));
  const VoxelizeSettings open3d = SecondSettings();
  VoxelizeSettings mmcv = open3d;
  mmcv.convention = Convention::kMmcv;
  mmcv.dense = true;
  HASHERY_RETURN_IF_ERROR(MeasureClouds(run, "one_scan", single, open3d));
  HASHERY_RETURN_IF_ERROR(MeasureClouds(run, "sixteen_scans", batches, open3d));
  HASHERY_RETURN_IF_ERROR(MeasureClouds(run, "one_voxel", hot, open3d));
  HASHERY_RETURN_IF_ERROR(MeasureClouds(run, "mmcv_dense.one_scan", single, mmcv));
  HASHERY_RETURN_IF_ERROR(MeasureClouds(run, "mmcv_dense.sixteen_scans", batches, mmcv));
  HASHERY_RETURN_IF_ERROR(MeasureClouds(run, "mmcv_dense.one_voxel", hot, mmcv));
  return MeasureMap(run, scans);
}

}  // namespace hashery::bench

#include <unistd.h>

#include <algorithm>

#include "bench/scans.h"
#include "engine/voxel/grid.h"
#include "engine/voxel/voxelize.h"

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

absl::Status MeasureMap(Run& run, const std::vector<Tensor>& scans) {
  const int64_t count = UsualMapPoints(run.device);
  std::vector<Cloud> map;
  HASHERY_ASSIGN_OR_RETURN(map.emplace_back(), UploadMap(run.device, scans, count));
  return MeasureClouds(run, "map", map, MapSettings(count));
}

// The memory is what the work adds to its input.
absl::Status MeasureTimeAndPeak(Run& run, const std::string& name, const Action& work) {
  constexpr int kMostRepeats = 3;
  MemoryBudget& budget = run.device.budget();
  const int64_t before = budget.used();
  budget.TakePeak();
  HASHERY_ASSIGN_OR_RETURN(const double seconds,
                           MedianSeconds(run.device, std::min(run.repeats, kMostRepeats), work));
  run.Report(name, seconds * 1e3, "ms");
  run.Report(name + ".on_device", static_cast<double>(budget.TakePeak() - before) / kMebibyte,
             "MiB");
  return absl::OkStatus();
}

absl::Status FillNewGrid(Device& device, const Cloud& map) {
  const GridSpec spec{{0.1, 0.1, 0.1}};
  HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<Table> table,
                           Table::Create(device, spec.ToTable()));
  Grid grid(device, spec, *table);
  HASHERY_ASSIGN_OR_RETURN(LocatedPoints located,
                           grid.Locate(PointsAt(map.type, map.points.data()), {}));
  HASHERY_RETURN_IF_ERROR(grid.Add(located));
  return device.Wait();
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

// Time and memory for a map of the usual number of points, and of ten times that.
absl::Status MeasurePoints(Run& run) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Tensor> scans, LoadScans(run));
  for (const auto& [size, factor] : kScalingSizes) {
    const std::string prefix = absl::StrCat("scaling.points.", size, ".");
    const int64_t count = factor * UsualMapPoints(run.device);
    HASHERY_ASSIGN_OR_RETURN(const Cloud map, UploadMap(run.device, scans, count));
    run.Report(prefix + "size", static_cast<double>(count), "points");
    HASHERY_RETURN_IF_ERROR(MeasureTimeAndPeak(run, prefix + "voxelize", [&] {
      return Voxelize(run.device, map.type, map.points.data(), map.row_splits, MapSettings(count))
          .status();
    }));
    HASHERY_RETURN_IF_ERROR(
        MeasureTimeAndPeak(run, prefix + "grid", [&] { return FillNewGrid(run.device, map); }));
    run.Report(prefix + "resident", static_cast<double>(ResidentBytes(getpid())) / kMebibyte,
               "MiB");
  }
  return absl::OkStatus();
}

}  // namespace hashery::bench

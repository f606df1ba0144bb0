#include "engine/voxel/voxelize.h"

#include "bench/measure.h"
#include "bench/scans.h"

namespace hashery::bench {
namespace {

// One call's input, on the device.
struct Cloud {
  TensorType type;
  Buffer<std::byte> points;
  std::vector<int64_t> row_splits = {0};
};

absl::StatusOr<Cloud> Upload(Device& device, const std::vector<Tensor>& scans, size_t first,
                             size_t batch) {
  Cloud cloud{scans[first].type};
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
  return cloud;
}

// The scans come in rotation, so that no call finds its own input in the cache.
absl::Status MeasureBatch(Run& run, const std::vector<Tensor>& scans, const std::string& name,
                          size_t batch) {
  std::vector<Cloud> clouds;
  for (size_t first = 0; first < scans.size(); ++first) {
    HASHERY_ASSIGN_OR_RETURN(clouds.emplace_back(), Upload(run.device, scans, first, batch));
  }
  const VoxelizeSettings settings = SecondSettings();
  size_t calls = 0;
  int64_t kept_of_first = 0;
  const Action voxelize = [&]() -> absl::Status {
    const Cloud& cloud = clouds[calls % clouds.size()];
    HASHERY_ASSIGN_OR_RETURN(
        const Voxels voxels,
        Voxelize(run.device, cloud.type, cloud.points.data(), cloud.row_splits, settings));
    if (calls++ == 0) kept_of_first = voxels.kept_points;
    return absl::OkStatus();
  };
  constexpr int kCallsPerRepeat = 24;
  HASHERY_ASSIGN_OR_RETURN(const double seconds,
                           MedianSeconds(run.device, run.repeats * kCallsPerRepeat, voxelize));
  run.Report(name, seconds * 1e3, "ms");
  run.Report(name + "_points_kept", static_cast<double>(kept_of_first), "points");
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureVoxelize(Run& run) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Tensor> scans, LoadScans(run));
  HASHERY_RETURN_IF_ERROR(MeasureBatch(run, scans, "voxelize.one_scan", 1));
  return MeasureBatch(run, scans, "voxelize.sixteen_scans", 16);
}

}  // namespace hashery::bench

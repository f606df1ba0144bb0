#include "bench/scans.h"
#include "engine/voxel/grid.h"

namespace hashery::bench {
namespace {

// One grid, which a drive along x fills.
class GridBench {
 public:
  GridBench(Run& run, std::string name, const std::vector<FeatureSpec>& features)
      : run_(run), name_("grid." + std::move(name) + "."), spec_{{0.1, 0.1, 0.1}, {}, features} {}

  absl::Status Measure(const std::vector<Cloud>& scans, const std::vector<Cloud>& hot) {
    HASHERY_ASSIGN_OR_RETURN(table_, Table::Create(run_.device, spec_.ToTable()));
    const int64_t voxels = run_.device.is_cpu() ? 1'000'000 : 10'000'000;
    // Farther than a scan reaches, so that each brings new voxels only.
    constexpr double kLongStep = 200;
    while (table_->size() < voxels) HASHERY_RETURN_IF_ERROR(InsertNext(scans, kLongStep));
    run_.Report(name_ + "voxels", static_cast<double>(table_->size()), "voxels");
    HASHERY_RETURN_IF_ERROR(Time("insert_scan", [&] { return InsertNext(scans, 1); }));
    HASHERY_RETURN_IF_ERROR(
        Time("insert_scan_of_new_voxels", [&] { return InsertNext(scans, kLongStep); }));
    HASHERY_RETURN_IF_ERROR(Time("insert_one_voxel", [&] { return InsertNext(hot, 1); }));
    return spec_.features.empty() ? MeasureQueries(scans.back()) : absl::OkStatus();
  }

 private:
  Grid grid() { return {run_.device, spec_, *table_}; }

  absl::Status Time(const std::string& name, const Action& work) {
    constexpr int kCallsPerRepeat = 6;
    HASHERY_ASSIGN_OR_RETURN(const double seconds,
                             MedianSeconds(run_.device, run_.repeats * kCallsPerRepeat, work));
    run_.Report(name_ + name, seconds * 1e3, "ms");
    return absl::OkStatus();
  }

  absl::Status InsertNext(const std::vector<Cloud>& clouds, double step) {
    const Cloud& cloud = clouds[inserts_++ % clouds.size()];
    const Pose pose = {1, 0, 0, x_, 0, 1, 0, 0, 0, 0, 1, 0};
    x_ += step;
    HASHERY_ASSIGN_OR_RETURN(LocatedPoints located,
                             grid().Locate(PointsAt(cloud.type, cloud.points.data()), {pose, x_}));
    return grid().Add(located);
  }

  // The first scan is at the origin, and this one was taken a little further on.
  absl::Status MeasureQueries(const Cloud& scan) {
    const AnyPoints points = PointsAt(scan.type, scan.points.data());
    HASHERY_ASSIGN_OR_RETURN(const auto rows, run_.device.Allocate<int64_t>(points.count));
    HASHERY_ASSIGN_OR_RETURN(const auto cells,
                             run_.device.Allocate<grid_steps::Cell>(points.count));
    HASHERY_ASSIGN_OR_RETURN(const auto distances, run_.device.Allocate<double>(points.count));
    const VoxelOutput output{
        .rows = rows.data(), .coords = cells.data(), .distances = distances.data()};
    HASHERY_RETURN_IF_ERROR(Time("find_scan", [&] { return grid().FindPoints(points, output); }));
    return Time("nearest_scan", [&] { return grid().FindNearest(points, 0.3, output); });
  }

  Run& run_;
  const std::string name_;
  const GridSpec spec_;
  std::unique_ptr<Table> table_;
  size_t inserts_ = 0;
  double x_ = 0;
};

}  // namespace

absl::Status MeasureGrids(Run& run) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Tensor> scans, LoadScans(run));
  HASHERY_ASSIGN_OR_RETURN(const auto clouds, UploadInRotation(run.device, scans, 1));
  HASHERY_ASSIGN_OR_RETURN(const auto hot, UploadInRotation(run.device, InOneVoxel(scans), 1));
  HASHERY_RETURN_IF_ERROR(GridBench(run, "plain", {}).Measure(clouds, hot));
  if (scans.front().type.shape[1] < 4) return absl::OkStatus();
  for (const FeatureRule rule : {FeatureRule::kMax, FeatureRule::kLatest, FeatureRule::kMean}) {
    HASHERY_RETURN_IF_ERROR(
        GridBench(run, std::string(Name(rule)), {{"intensity", rule}}).Measure(clouds, hot));
  }
  return absl::OkStatus();
}

}  // namespace hashery::bench

#include <cmath>

#include "bench/scans.h"
#include "engine/voxel/grid.h"

namespace hashery::bench {
namespace {

// As a robot that has lost its way would place it.
Tensor FarToTheSide(Tensor scan) {
  auto* numbers = reinterpret_cast<float*>(scan.data.data());
  for (int64_t point = 0; point < scan.length(); ++point)
    numbers[point * scan.type.shape[1] + 1] += 500;
  return scan;
}

// One grid, which a drive along x fills.
class GridBench {
 public:
  GridBench(Run& run, std::string name, GridSpec spec)
      : run_(run), name_("grid." + std::move(name) + "."), spec_(std::move(spec)) {}

  absl::Status Fill(const std::vector<Cloud>& scans) {
    HASHERY_ASSIGN_OR_RETURN(table_, Table::Create(run_.device, spec_.ToTable()));
    const int64_t voxels = run_.device.is_cpu() ? 1'000'000 : 10'000'000;
    while (table_->size() < voxels) HASHERY_RETURN_IF_ERROR(InsertNext(scans, kLongStep));
    run_.Report(name_ + "voxels", static_cast<double>(table_->size()), "voxels");
    return absl::OkStatus();
  }

  absl::Status MeasureInserts(const std::vector<Cloud>& scans, const std::vector<Cloud>& hot) {
    HASHERY_RETURN_IF_ERROR(Fill(scans));
    HASHERY_RETURN_IF_ERROR(Time("insert_scan", [&] { return InsertNext(scans, 1); }));
    HASHERY_RETURN_IF_ERROR(
        Time("insert_scan_of_new_voxels", [&] { return InsertNext(scans, kLongStep); }));
    return Time("insert_one_voxel", [&] { return InsertNext(hot, 1); });
  }

  // Each scan in turn, where Fill has put the one before it, which is also the guess.
  absl::Status MeasureRegistration(const std::vector<Cloud>& scans, RegisterMethod method) {
    const std::string name = absl::StrCat("register_", Name(method));
    const size_t pairs = std::max<size_t>(scans.size() - 1, 1);
    double calls = 0, iterations = 0, converged = 0;
    size_t next = 0;
    HASHERY_RETURN_IF_ERROR(Time(name, [&]() -> absl::Status {
      RegisterOptions options{.method = method};
      options.guess[3] = kLongStep * static_cast<double>(next);
      const Cloud& scan = scans[(next + 1) % scans.size()];
      next = (next + 1) % pairs;
      HASHERY_ASSIGN_OR_RETURN(const Registration found,
                               grid().Register(PointsAt(scan.type, scan.points.data()), options));
      ++calls;
      iterations += found.iterations;
      converged += found.converged ? 1 : 0;
      return absl::OkStatus();
    }));
    run_.Report(name_ + name + ".iterations", iterations / calls, "iterations");
    run_.Report(name_ + name + ".converged", converged / calls, "share");
    return absl::OkStatus();
  }

  // The first scan is at the origin, and this one was taken a little further on.
  absl::Status MeasureQueries(const Cloud& scan, const Cloud& lost) {
    constexpr int kMostNearest = 5;
    const AnyPoints points = PointsAt(scan.type, scan.points.data());
    HASHERY_ASSIGN_OR_RETURN(const auto rows,
                             run_.device.Allocate<int64_t>(kMostNearest * points.count));
    HASHERY_ASSIGN_OR_RETURN(const auto cells,
                             run_.device.Allocate<grid_steps::Cell>(points.count));
    HASHERY_ASSIGN_OR_RETURN(const auto distances,
                             run_.device.Allocate<double>(kMostNearest * points.count));
    const VoxelOutput output{
        .rows = rows.data(), .coords = cells.data(), .distances = distances.data()};
    HASHERY_RETURN_IF_ERROR(Time("find_scan", [&] { return grid().FindPoints(points, output); }));
    const auto nearest = [&](const char* name, const AnyPoints& from, double radius, int k) {
      return Time(name, [&] { return grid().FindNearest(from, radius, k, output); });
    };
    HASHERY_RETURN_IF_ERROR(nearest("nearest_scan", points, 0.3, 1));
    HASHERY_RETURN_IF_ERROR(nearest("nearest_five_scan", points, 0.3, kMostNearest));
    return nearest("nearest_lost_scan", PointsAt(lost.type, lost.points.data()), INFINITY, 1);
  }

 private:
  // Farther than a scan reaches, so that each brings new voxels only.
  static constexpr double kLongStep = 200;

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
  constexpr Position kFine = {0.1, 0.1, 0.1};
  {
    HASHERY_ASSIGN_OR_RETURN(const auto lost,
                             UploadInRotation(run.device, {FarToTheSide(scans.back())}, 1));
    GridBench plain(run, "plain", {kFine});
    HASHERY_RETURN_IF_ERROR(plain.MeasureInserts(clouds, hot));
    HASHERY_RETURN_IF_ERROR(plain.MeasureQueries(clouds.back(), lost.front()));
  }
  HASHERY_RETURN_IF_ERROR(GridBench(run, "covariance", {.voxel_size = kFine, .covariance = true})
                              .MeasureInserts(clouds, hot));
  for (const FeatureRule rule : {FeatureRule::kMax, FeatureRule::kLatest, FeatureRule::kMean}) {
    if (scans.front().type.shape[1] < 4) break;
    HASHERY_RETURN_IF_ERROR(
        GridBench(run, std::string(Name(rule)), {kFine, {}, {{"intensity", rule}}})
            .MeasureInserts(clouds, hot));
  }
  GridBench map(run, "map", {{0.25, 0.25, 0.25}});
  HASHERY_RETURN_IF_ERROR(map.Fill(clouds));
  HASHERY_RETURN_IF_ERROR(map.MeasureRegistration(clouds, RegisterMethod::kPlane));
  return map.MeasureRegistration(clouds, RegisterMethod::kGaussian);
}

}  // namespace hashery::bench

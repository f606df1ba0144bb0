// Time and memory for a map of the usual number of points, and of ten times that.
#include <unistd.h>

#include "bench/requests/child_process.h"
#include "bench/scans.h"
#include "engine/voxel/grid.h"
#include "engine/voxel/voxelize.h"

namespace hashery::bench {
namespace {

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

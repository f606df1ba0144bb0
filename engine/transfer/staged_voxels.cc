#include "engine/transfer/staged_voxels.h"

#include <numeric>

namespace hashery {
namespace {

enum Array : uint8_t { kVoxelRows, kCoords, kCounts, kCentroids, kTimes, kFeatures, kDistances };

std::vector<int64_t> VoxelArrayBytes(const GridSpec& spec, int64_t count, bool distances) {
  const int64_t numbers = count * int64_t{sizeof(double)};
  return {numbers,
          count * int64_t{sizeof(grid_steps::Cell)},
          numbers,
          3 * numbers,
          numbers,
          std::ssize(spec.features) * numbers,
          distances ? numbers : 0};
}

}  // namespace

int64_t StagedVoxels::VoxelBytes(const GridSpec& spec, bool distances) {
  const std::vector<int64_t> bytes = VoxelArrayBytes(spec, 1, distances);
  return std::accumulate(bytes.begin(), bytes.end(), int64_t{0});
}

int64_t StagedVoxels::Tensors(const GridSpec& spec) {
  return kDistances + std::ssize(spec.features);
}

absl::StatusOr<StagedVoxels> StagedVoxels::Create(JobContext& context, const GridSpec& spec,
                                                  int64_t capacity, bool distances,
                                                  Caller::Fetches fetches) {
  HASHERY_ASSIGN_OR_RETURN(
      Staging staging,
      Staging::Create(context, VoxelArrayBytes(spec, capacity, distances), fetches));
  return StagedVoxels(spec, std::move(staging), capacity, distances);
}

StagedVoxels::StagedVoxels(const GridSpec& spec, Staging staging, int64_t capacity, bool distances)
    : spec_(&spec),
      staging_(std::move(staging)),
      output_{.rows = staging_.on_device<int64_t>(kVoxelRows),
              .coords = staging_.on_device<grid_steps::Cell>(kCoords),
              .counts = staging_.on_device<int64_t>(kCounts),
              .centroids = staging_.on_device<Position>(kCentroids),
              .times = staging_.on_device<double>(kTimes),
              .features = staging_.on_device<double>(kFeatures),
              .capacity = capacity,
              .distances = staging_.on_device<double>(kDistances)},
      has_distances_(distances) {}

VoxelBatchView StagedVoxels::View(int64_t count) const {
  const TensorType real{DType::kFloat64};
  VoxelBatchView batch{.rows = staging_.View(kVoxelRows, {DType::kInt64}, 0, count),
                       .coords = staging_.View(kCoords, {DType::kInt32, {3}}, 0, count),
                       .counts = staging_.View(kCounts, {DType::kInt64}, 0, count),
                       .centroids = staging_.View(kCentroids, {DType::kFloat64, {3}}, 0, count),
                       .times = staging_.View(kTimes, real, 0, count)};
  for (const FeatureSpec& feature : spec_->features) {
    const int64_t first = std::ssize(batch.features) * output_.capacity;
    batch.features.push_back({feature.name, staging_.View(kFeatures, real, first, count)});
  }
  if (has_distances_) batch.distances = staging_.View(kDistances, real, 0, count);
  return batch;
}

}  // namespace hashery

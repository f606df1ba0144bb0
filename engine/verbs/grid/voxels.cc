#include "engine/verbs/grid/voxels.h"

namespace hashery::verbs {
namespace {

enum VoxelArray : uint8_t { kVoxelRows, kCoords, kCounts, kCentroids, kTimes, kFirstFeature };

const std::vector<FeatureSpec>& FeaturesOf(const Batch& batch) {
  return batch.session.live_definition()->grid->features;
}

}  // namespace

EntryTypes VoxelEntries(const GridSpec& spec, bool with_distances) {
  EntryTypes entries = {
      {DType::kInt64}, {DType::kInt32, {3}}, {DType::kInt64}, {DType::kFloat64, {3}}};
  entries.resize(kFirstFeature + spec.features.size() + (with_distances ? 1 : 0),
                 {DType::kFloat64});
  return entries;
}

VoxelOutput VoxelsOnDevice(const Batch& batch) {
  auto* const times = batch.output<double>(kTimes);
  auto* const features = batch.output<double>(kFirstFeature);
  return {.rows = batch.output<int64_t>(kVoxelRows),
          .coords = batch.output<grid_steps::Cell>(kCoords),
          .counts = batch.output<int64_t>(kCounts),
          .centroids = batch.output<Position>(kCentroids),
          .times = times,
          .features = features,
          // All the arrays of float64 are this far apart.
          .capacity = features - times,
          .distances = batch.output<double>(kFirstFeature + FeaturesOf(batch).size())};
}

VoxelBatchView VoxelsIn(const Batch& batch, size_t request) {
  const OutputSlice slice = batch.Slice(request);
  VoxelBatchView voxels{slice[kVoxelRows], slice[kCoords], slice[kCounts], slice[kCentroids],
                        slice[kTimes]};
  size_t next = kFirstFeature;
  for (const FeatureSpec& feature : FeaturesOf(batch)) {
    voxels.features.push_back({feature.name, slice[next++]});
  }
  if (next < slice.entries.size()) voxels.distances = slice[next];
  return voxels;
}

absl::Status ValidateQueryPoints(const TensorView& points, const GridSpec& spec) {
  HASHERY_RETURN_IF_ERROR(WithContext(points.Validate(), "points"));
  // Points that have exactly the grid's features are not taken for a transposed array.
  const Shape& shape = points.type.shape;
  const bool has_features = shape.size() == 2 && shape[1] == 3 + std::ssize(spec.features);
  return has_features ? ValidateGridPoints(points.type, spec.features)
                      : ValidateGridPoints(points.type, {});
}

}  // namespace hashery::verbs

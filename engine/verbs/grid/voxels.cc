#include "engine/verbs/grid/voxels.h"

namespace hashery::verbs {
namespace {

enum VoxelArray : uint8_t { kVoxelRows, kCoords, kCounts, kCentroids, kTimes, kFirstFeature };

const GridSpec& SpecOf(const Batch& batch) { return *batch.session.live_definition()->grid; }

}  // namespace

EntryTypes VoxelEntries(const GridSpec& spec, ExtraFields extra) {
  EntryTypes entries = {
      {DType::kInt64}, {DType::kInt32, {3}}, {DType::kInt64}, {DType::kFloat64, {3}}};
  entries.resize(kFirstFeature + spec.features.size() + (extra.distances ? 1 : 0),
                 {DType::kFloat64});
  if (spec.covariance) {
    entries.insert(entries.end(), {{DType::kFloat64, {3}}, {DType::kFloat64, {3, 3}}});
  }
  if (extra.states) entries.push_back({DType::kUint64, {spec.state_words()}});
  return entries;
}

VoxelOutput VoxelsOnDevice(const Batch& batch, ExtraFields extra) {
  auto* const times = batch.output<double>(kTimes);
  auto* const features = batch.output<double>(kFirstFeature);
  VoxelOutput output{.rows = batch.output<int64_t>(kVoxelRows),
                     .coords = batch.output<grid_steps::Cell>(kCoords),
                     .counts = batch.output<int64_t>(kCounts),
                     .centroids = batch.output<Position>(kCentroids),
                     .times = times,
                     .features = features,
                     // The times and each feature are this far apart.
                     .capacity = features - times};
  size_t next = kFirstFeature + SpecOf(batch).features.size();
  if (extra.distances) output.distances = batch.output<double>(next++);
  if (SpecOf(batch).covariance) {
    output.normals = batch.output<Position>(next++);
    output.covariances = batch.output<std::array<Position, 3>>(next++);
  }
  if (extra.states) output.states = batch.output<uint64_t>(next);
  return output;
}

VoxelBatchView VoxelsIn(const Batch& batch, size_t request, ExtraFields extra) {
  const OutputSlice slice = batch.Slice(request);
  VoxelBatchView voxels{slice[kVoxelRows], slice[kCoords], slice[kCounts], slice[kCentroids],
                        slice[kTimes]};
  size_t next = kFirstFeature;
  for (const FeatureSpec& feature : SpecOf(batch).features) {
    voxels.features.push_back({feature.name, slice[next++]});
  }
  if (extra.distances) voxels.distances = slice[next++];
  if (SpecOf(batch).covariance) {
    voxels.normals = slice[next++];
    voxels.covariances = slice[next++];
  }
  if (extra.states) voxels.states = slice[next];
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

#include <algorithm>

#include "engine/core/status.h"
#include "proto/convert.h"
#include "proto/enums.h"

namespace hashery {
namespace {

static_assert(v1::FeatureRule_MAX == static_cast<int>(FeatureRule::kLatest));

using Numbers = google::protobuf::RepeatedField<double>;

template <typename Array>
absl::StatusOr<Array> ArrayFromProto(absl::string_view field, const Numbers& numbers) {
  Array array{};
  if (numbers.size() != std::ssize(array)) {
    return InvalidArgument(field, ": got ", numbers.size(), " numbers, expected ", array.size());
  }
  std::copy(numbers.begin(), numbers.end(), array.begin());
  return array;
}

void ArrayToProto(std::span<const double> array, Numbers* numbers) {
  numbers->Assign(array.begin(), array.end());
}

absl::StatusOr<Region> RegionFromProto(const v1::Region& message) {
  if (message.has_box()) {
    Box box;
    HASHERY_ASSIGN_OR_RETURN(box.min, ArrayFromProto<Position>("min", message.box().min()));
    HASHERY_ASSIGN_OR_RETURN(box.max, ArrayFromProto<Position>("max", message.box().max()));
    return box;
  }
  if (!message.has_sphere()) return InvalidArgument("expected a box or a sphere");
  HASHERY_ASSIGN_OR_RETURN(const Position center,
                           ArrayFromProto<Position>("center", message.sphere().center()));
  return Sphere{center, message.sphere().radius()};
}

void RegionToProto(const Region& region, v1::Region* message) {
  if (const auto* box = std::get_if<Box>(&region)) {
    ArrayToProto(box->min, message->mutable_box()->mutable_min());
    ArrayToProto(box->max, message->mutable_box()->mutable_max());
  } else if (const auto* sphere = std::get_if<Sphere>(&region)) {
    ArrayToProto(sphere->center, message->mutable_sphere()->mutable_center());
    message->mutable_sphere()->set_radius(sphere->radius);
  }
}

}  // namespace

absl::StatusOr<GridSpec> FromProto(const v1::GridSpec& message) {
  GridSpec spec{.capacity = message.capacity(),
                .max_voxels = message.max_voxels(),
                .memory_limit_bytes = message.memory_limit_bytes()};
  HASHERY_ASSIGN_OR_RETURN(spec.voxel_size,
                           ArrayFromProto<Position>("voxel_size", message.voxel_size()));
  if (!message.origin().empty()) {
    HASHERY_ASSIGN_OR_RETURN(spec.origin, ArrayFromProto<Position>("origin", message.origin()));
  }
  for (const v1::FeatureSpec& feature : message.features()) {
    HASHERY_ASSIGN_OR_RETURN(
        const FeatureRule rule,
        EnumFromProto<FeatureRule>("feature rule", feature.rule(), v1::FeatureRule_MAX));
    spec.features.push_back({feature.name(), rule});
  }
  HASHERY_ASSIGN_OR_RETURN(spec.index, FromProto(message.index()));
  HASHERY_ASSIGN_OR_RETURN(spec.durability, FromProto(message.durability()));
  return spec;
}

void ToProto(const GridSpec& spec, v1::GridSpec* message) {
  ArrayToProto(spec.voxel_size, message->mutable_voxel_size());
  ArrayToProto(spec.origin, message->mutable_origin());
  for (const FeatureSpec& feature : spec.features) {
    v1::FeatureSpec* added = message->add_features();
    added->set_name(feature.name);
    added->set_rule(static_cast<v1::FeatureRule>(feature.rule));
  }
  message->set_index(ToProto(spec.index));
  message->set_capacity(spec.capacity);
  message->set_max_voxels(spec.max_voxels);
  message->set_memory_limit_bytes(spec.memory_limit_bytes);
  message->set_durability(ToProto(spec.durability));
}

absl::StatusOr<VoxelFilter> FromProto(const v1::VoxelFilter& message) {
  VoxelFilter filter{.min_count = message.min_count(), .uses_clock = message.uses_clock()};
  if (message.has_inside()) {
    HASHERY_ASSIGN_OR_RETURN(filter.inside,
                             WithContext(RegionFromProto(message.inside()), "inside"));
  }
  if (message.has_outside()) {
    HASHERY_ASSIGN_OR_RETURN(filter.outside,
                             WithContext(RegionFromProto(message.outside()), "outside"));
  }
  if (message.has_older_than()) filter.older_than = message.older_than();
  return filter;
}

void ToProto(const VoxelFilter& filter, v1::VoxelFilter* message) {
  if (filter.inside) RegionToProto(*filter.inside, message->mutable_inside());
  if (filter.outside) RegionToProto(*filter.outside, message->mutable_outside());
  if (filter.older_than) message->set_older_than(*filter.older_than);
  message->set_min_count(filter.min_count);
  message->set_uses_clock(filter.uses_clock);
}

absl::StatusOr<InsertPointsOptions> FromProto(const v1::InsertPointsRequest& message) {
  InsertPointsOptions options{.min_range = message.min_range(),
                              .features = {message.features().begin(), message.features().end()}};
  if (!message.pose().empty()) {
    HASHERY_ASSIGN_OR_RETURN(options.pose, ArrayFromProto<Pose>("pose", message.pose()));
  }
  if (message.has_time()) options.time = message.time();
  if (message.has_max_range()) options.max_range = message.max_range();
  return options;
}

void ToProto(const InsertPointsOptions& options, v1::InsertPointsRequest* message) {
  if (options.pose) ArrayToProto(*options.pose, message->mutable_pose());
  if (options.time) message->set_time(*options.time);
  message->set_min_range(options.min_range);
  if (options.max_range) message->set_max_range(*options.max_range);
  if (!options.features.empty()) {
    message->mutable_features()->Assign(options.features.begin(), options.features.end());
  }
}

InsertedPoints FromProto(const v1::InsertPointsResponse& message) {
  return {message.points_kept(), message.new_voxels(), message.non_finite_points(),
          message.out_of_range_points(), message.non_finite_values()};
}

void ToProto(const InsertedPoints& inserted, v1::InsertPointsResponse* message) {
  message->set_points_kept(inserted.points_kept);
  message->set_new_voxels(inserted.new_voxels);
  message->set_non_finite_points(inserted.non_finite_points);
  message->set_out_of_range_points(inserted.out_of_range_points);
  message->set_non_finite_values(inserted.non_finite_values);
}

}  // namespace hashery

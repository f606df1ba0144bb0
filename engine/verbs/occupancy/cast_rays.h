#pragma once

#include "engine/verbs/occupancy/cells.h"

namespace hashery::verbs {

// Follows each ray to the first occupied cell.
struct CastRays {
  static constexpr Traits kTraits{SessionKind::kOccupancy, Changes::kNothing};
  struct Result {
    TensorView found;
    TensorView coords;
    TensorView distances;
  };
  using Work = std::optional<OccupancyMap::CoarseFlags>;

  TensorView directions;
  std::optional<TensorView> origins;
  Position origin{};  // Of all the rays, if there are no `origins`.
  double max_range = 0;

  absl::Status Validate(const Target& /*target*/, Plan& plan) {
    HASHERY_RETURN_IF_ERROR(ValidatePositions("directions", directions));
    plan = {.elements = directions.length(),
            .inputs = {&directions},
            .outputs = {{DType::kBool}, {DType::kInt32, {3}}, {DType::kFloat64}},
            .merge_key = MergeKeyOf(directions),
            .is_open_ended = true};
    MergeKey& key = *plan.merge_key;
    key.push_back(BitCast<int64_t>(max_range));
    if (!origins) {
      for (const double each : origin) key.push_back(BitCast<int64_t>(each));
      return InsertScanOptions{.origin = origin}.Validate();
    }
    HASHERY_RETURN_IF_ERROR(ValidatePositions("origins", *origins));
    plan.inputs.push_back(&*origins);
    for (const int64_t each : MergeKeyOf(*origins)) key.push_back(each);
    if (origins->length() == directions.length()) return absl::OkStatus();
    return InvalidArgument("origins: got ", origins->length(), ", expected one for each of the ",
                           directions.length(), " directions, or one for all");
  }

  absl::Status Apply(BatchOf<CastRays>& batch) const {
    const OccupancyMap map = MapOf(batch);
    RaysToCast rays{PointsOf(batch, directions), {}, origin, max_range};
    if (origins) rays.origins = PointsAt(origins->type, batch.input(1));
    HASHERY_ASSIGN_OR_RETURN(
        OccupancyMap::CoarseFlags flags,
        map.Cast(rays, {batch.output<bool>(0), batch.output<OccupancyMap::Cell>(1),
                        batch.output<double>(2)}));
    const OccupancyMap::CoarseFlags& kept = batch.work.emplace(std::move(flags));
    HASHERY_RETURN_IF_ERROR(batch.Finish());
    return map.CheckCoarseQueries(kept);
  }

  static Result Answer(const Batch& batch, size_t request) {
    const OutputSlice slice = batch.Slice(request);
    return {slice[0], slice[1], slice[2]};
  }
};

}  // namespace hashery::verbs

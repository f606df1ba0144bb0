#pragma once

#include "engine/verbs/occupancy/cells.h"

namespace hashery::verbs {

// Looks cells up by their coordinates, or by points inside them.
struct FindCells {
  static constexpr Traits kTraits{SessionKind::kOccupancy, Changes::kNothing};
  using Result = CellBatchView;
  using Work = std::optional<OccupancyMap::CoarseFlags>;

  TensorView list;
  bool is_cells = false;

  absl::Status Validate(const Target& target, Plan& plan) {
    HASHERY_RETURN_IF_ERROR(is_cells ? ValidateList("cells", list, target.table.key)
                                     : ValidatePositions("points", list));
    plan = {.elements = list.length(),
            .inputs = {&list},
            .outputs = CellEntries(),
            .merge_key = MergeKeyOf(list)};
    return absl::OkStatus();
  }

  absl::Status Apply(BatchOf<FindCells>& batch) const {
    using Cell = OccupancyMap::Cell;
    const OccupancyMap map = MapOf(batch);
    const AnyPoints points = is_cells ? AnyPoints{.count = batch.count()} : PointsOf(batch, list);
    HASHERY_ASSIGN_OR_RETURN(OccupancyMap::CoarseFlags flags,
                             map.Find(is_cells ? batch.input<Cell>(0) : nullptr, points,
                                      batch.output<Cell>(0), batch.output<float>(1)));
    const OccupancyMap::CoarseFlags& kept = batch.work.emplace(std::move(flags));
    HASHERY_RETURN_IF_ERROR(batch.Finish());
    return map.CheckCoarseQueries(kept);
  }

  static Result Answer(const Batch& batch, size_t request) {
    const OutputSlice slice = batch.Slice(request);
    return {slice[0], slice[1]};
  }
};

}  // namespace hashery::verbs

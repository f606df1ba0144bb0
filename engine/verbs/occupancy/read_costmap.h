#pragma once

#include "engine/verbs/occupancy/cells.h"

namespace hashery::verbs {

// Flattens a band of heights into a picture of what blocks the way.
struct ReadCostmap {
  static constexpr Traits kTraits{SessionKind::kOccupancy, Changes::kNothing};
  struct Result {
    TensorView cells;
    std::array<double, 2> origin{};
    double resolution = 0;
  };
  struct Work {
    CostmapFrame frame;
    std::optional<Outputs> costs;
  };

  CostmapBounds bounds;

  absl::Status Validate(const Target& /*target*/, Plan& plan) const {
    plan.is_open_ended = true;
    return bounds.Validate();
  }

  absl::Status Apply(BatchOf<ReadCostmap>& batch) const {
    const OccupancyMap map = MapOf(batch);
    HASHERY_ASSIGN_OR_RETURN(batch.work.frame, map.FrameCostmap(bounds));
    const int64_t count = batch.work.frame.width * batch.work.frame.height;
    HASHERY_RETURN_IF_ERROR(WithContext(batch.context.CheckReplySize(count, 1),
                                        "ask for a part of the costmap with x and y"));
    HASHERY_ASSIGN_OR_RETURN(
        Outputs allocated, AllocateOutputs(batch.context, {{DType::kInt8}}, count, batch.fetches));
    const Outputs& costs = batch.work.costs.emplace(std::move(allocated));
    map.PaintCostmap(batch.work.frame, costs.on_device<int8_t>(0));
    costs.Download();
    return absl::OkStatus();
  }

  static Result Answer(const BatchOf<ReadCostmap>& batch, size_t /*request*/) {
    const auto& [frame, costs] = batch.work;
    const double size = MapSpecOf(batch).voxel_size;
    // NOLINTNEXTLINE(*-optional-access)
    return {
        costs->View(0, {DType::kInt8, {frame.width}}, 0, frame.height),
        {static_cast<double>(frame.corner[0]) * size, static_cast<double>(frame.corner[1]) * size},
        size};
  }
};

}  // namespace hashery::verbs

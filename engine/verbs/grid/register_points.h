#pragma once

#include <memory>

#include "engine/verbs/grid/voxels.h"
#include "engine/voxel/pose_search.h"

namespace hashery::verbs {

// Finds the pose at which a scan lies on the grid's surfaces. Like FindNearest, it may take turns.
struct RegisterPoints {
  static constexpr Traits kTraits{SessionKind::kGrid, Changes::kNothing};
  using Result = Registration;
  using Work = std::unique_ptr<PoseSearch>;

  TensorView points;
  RegisterOptions options;

  absl::Status Validate(const Target& target, Plan& plan) {
    HASHERY_RETURN_IF_ERROR(ValidateQueryPoints(points, *target.grid));
    plan = {.elements = points.length(), .inputs = {&points}, .is_open_ended = true};
    return options.Validate(*target.grid);
  }

  absl::Status Apply(BatchOf<RegisterPoints>& batch) const {
    Work& search = batch.work;
    if (!search) {
      search = std::make_unique<PoseSearch>(GridOf(batch), PointsOf(batch, points), options);
    }
    return ContinueForATurn(*search, batch);
  }

  static Result Answer(const BatchOf<RegisterPoints>& batch, size_t /*request*/) {
    return batch.work->result();
  }
};

}  // namespace hashery::verbs

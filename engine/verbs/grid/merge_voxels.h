#pragma once

#include "engine/verbs/grid/voxels.h"

namespace hashery::verbs {

// Adds the voxels of another grid, as a scan with states gave them.
struct MergeVoxels {
  static constexpr Traits kTraits{SessionKind::kGrid, Changes::kRows, WriteKind::kMergeVoxels};
  using Result = MergedVoxels;
  using Work = LocatedVoxels;

  TensorView cells;
  TensorView states;
  GridSpec source;
  std::optional<Pose> pose;

  absl::Status Validate(const Target& target, Plan& plan) {
    HASHERY_RETURN_IF_ERROR(WithContext(source.Validate(), "source"));
    HASHERY_RETURN_IF_ERROR(target.grid->ValidateMergeOf(source, pose.has_value()));
    HASHERY_RETURN_IF_ERROR(ValidateList("cells", cells, target.table.key));
    HASHERY_RETURN_IF_ERROR(
        ValidateList("states", states, {DType::kUint64, {source.state_words()}}));
    if (states.length() != cells.length()) {
      return InvalidArgument("states: got ", states.length(), ", expected one for each of the ",
                             cells.length(), " cells");
    }
    plan = {.elements = cells.length(), .inputs = {&cells, &states}};
    return pose ? ValidatePose(*pose) : absl::OkStatus();
  }

  absl::StatusOr<WriteBounds> Bounds(BatchOf<MergeVoxels>& batch) const {
    HASHERY_ASSIGN_OR_RETURN(
        batch.work, GridOf(batch).LocateVoxels(source, batch.input(0), batch.input<uint64_t>(1),
                                               batch.count(), pose));
    return WriteBounds{.elements = batch.count(), .updates = true};
  }

  static absl::Status Apply(BatchOf<MergeVoxels>& batch) {
    LocatedVoxels& located = batch.work;
    HASHERY_RETURN_IF_ERROR(GridOf(batch).Add(located));
    return batch.recorder.Inserted(located.rows.data(), located.inserted.data(),
                                   batch.table.rows().arrays().all() & ~ArrayBit(kKeyArray));
  }

  static Result Answer(const BatchOf<MergeVoxels>& batch, size_t /*request*/) {
    return batch.work.counts;
  }

  static void Keep(const Batch& /*batch*/, const Result& counts, std::string& kept) {
    AppendNumbers(kept, counts.new_voxels);
  }

  static absl::StatusOr<Result> Recall(const Batch& batch, Decoder& kept, const Owner& /*memory*/) {
    return Result{batch.count(), kept.Take<int64_t>()};
  }
};

}  // namespace hashery::verbs

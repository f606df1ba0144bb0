#pragma once

#include <algorithm>

#include "engine/verbs/grid/voxels.h"
#include "engine/verbs/table/erase.h"

namespace hashery::verbs {

// Erases voxels by their cells, as a table erases keys, or else all that pass a filter.
struct EraseVoxels {
  static constexpr Traits kTraits{SessionKind::kGrid, Changes::kRows, WriteKind::kEraseVoxels};
  struct Result {
    int64_t count = 0;
    std::optional<TensorView> erased;
  };
  using Work = int64_t;  // How many voxels pass the filter.

  std::optional<TensorView> cells;
  VoxelFilter filter;

  absl::Status Validate(const Target& target, Plan& plan) {
    if (cells) {
      plan = Erase::PlanFor(*cells);
      return ValidateList("cells", *cells, target.table.key);
    }
    plan.is_open_ended = true;
    HASHERY_RETURN_IF_ERROR(filter.Validate());
    if (filter.has_condition()) return absl::OkStatus();
    return InvalidArgument("expected cells, or a filter with a condition; to erase every voxel, ",
                           "clear the grid");
  }

  absl::StatusOr<WriteBounds> Bounds(BatchOf<EraseVoxels>& batch) const {
    if (cells) return Erase::Bounds(batch);
    const Grid grid = GridOf(batch);
    HASHERY_RETURN_IF_ERROR(grid.CheckTimeScale(filter));
    HASHERY_ASSIGN_OR_RETURN(batch.work, grid.Count(filter));
    return WriteBounds{.released = batch.work};
  }

  absl::Status Apply(BatchOf<EraseVoxels>& batch) const {
    if (cells) return Erase::Apply(batch);
    HASHERY_RETURN_IF_ERROR(GridOf(batch).Erase(filter, batch.work));
    batch.recorder.Erased();
    return absl::OkStatus();
  }

  Result Answer(const BatchOf<EraseVoxels>& batch, size_t request) const {
    if (!cells) return {batch.work};
    const TensorView erased = batch.Slice(request)[0];
    return {std::ranges::count(erased.data, std::byte{1}), erased};
  }

  static void Keep(const Batch& /*batch*/, const Result& result, std::string& kept) {
    AppendNumbers(kept, result.count);
    if (result.erased) AppendBytes(kept, result.erased->data);
  }

  absl::StatusOr<Result> Recall(const Batch& batch, Decoder& kept, const Owner& memory) const {
    Result result{kept.Take<int64_t>()};
    if (cells) result.erased = TakeTensor(kept, memory, {DType::kBool}, batch.count());
    return result;
  }
};

}  // namespace hashery::verbs

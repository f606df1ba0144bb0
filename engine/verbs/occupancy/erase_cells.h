#pragma once

#include "engine/verbs/occupancy/cells.h"

namespace hashery::verbs {

// Makes the cells that pass a filter unknown.
struct EraseCells {
  static constexpr Traits kTraits{SessionKind::kOccupancy, Changes::kRows, WriteKind::kEraseCells};
  struct Result {
    int64_t count = 0;
  };
  using Work = CellLosses;

  CellFilter filter;

  absl::Status Validate(const Target& /*target*/, Plan& plan) const {
    plan.is_open_ended = true;
    if (filter.has_condition()) return filter.Validate();
    return InvalidArgument(
        "expected a filter with a condition; to erase every cell, clear the map");
  }

  absl::StatusOr<WriteBounds> Bounds(BatchOf<EraseCells>& batch) const {
    HASHERY_ASSIGN_OR_RETURN(batch.work, MapOf(batch).FindLosses(filter));
    return WriteBounds{.elements = batch.work.thinned_rows.size(),
                       .updates = true,
                       .released = batch.work.emptied_blocks,
                       .has_runs = true};
  }

  static absl::Status Apply(BatchOf<EraseCells>& batch) {
    HASHERY_RETURN_IF_ERROR(MapOf(batch).Erase(batch.work));
    batch.recorder.Erased();
    return batch.recorder.Inserted(batch.work.thinned_rows.data(), nullptr,
                                   ArrayBit(kFirstColumnArray));
  }

  static Result Answer(const BatchOf<EraseCells>& batch, size_t /*request*/) {
    return {batch.work.cells};
  }

  static void Keep(const Batch& /*batch*/, const Result& result, std::string& kept) {
    AppendNumbers(kept, result.count);
  }

  static absl::StatusOr<Result> Recall(const Batch& /*batch*/, Decoder& kept,
                                       const Owner& /*memory*/) {
    return Result{kept.Take<int64_t>()};
  }
};

}  // namespace hashery::verbs

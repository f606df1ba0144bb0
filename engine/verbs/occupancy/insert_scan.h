#pragma once

#include "engine/verbs/occupancy/cells.h"

namespace hashery::verbs {

// Casts a scan's rays into a map. Scans never merge, since each updates a cell once.
struct InsertScan {
  static constexpr Traits kTraits{SessionKind::kOccupancy, Changes::kRows, WriteKind::kInsertScan};
  using Result = InsertedScan;
  using Work = MarkedScan;

  TensorView points;
  InsertScanOptions options;

  absl::Status Validate(const Target& /*target*/, Plan& plan) {
    HASHERY_RETURN_IF_ERROR(ValidatePositions("points", points));
    plan = {.elements = points.length(), .inputs = {&points}, .is_open_ended = true};
    return options.Validate();
  }

  absl::StatusOr<WriteBounds> Bounds(BatchOf<InsertScan>& batch) const {
    HASHERY_ASSIGN_OR_RETURN(batch.work, MapOf(batch).Mark(PointsOf(batch, points), options));
    return WriteBounds{.elements = batch.work.block_count,
                       .updates = true,
                       .result_bytes = sizeof(InsertedScan),
                       .has_runs = true};
  }

  static absl::Status Apply(BatchOf<InsertScan>& batch) {
    MarkedScan& scan = batch.work;
    HASHERY_RETURN_IF_ERROR(MapOf(batch).Update(scan));
    return batch.recorder.Inserted(scan.changed_rows.data(), scan.inserted.data(),
                                   ArrayBit(kFirstColumnArray));
  }

  static Result Answer(const BatchOf<InsertScan>& batch, size_t /*request*/) {
    return batch.work.counts();
  }

  static void Keep(const Batch& /*batch*/, const Result& counts, std::string& kept) {
    AppendNumbers(kept, counts.rays, counts.cut_rays, counts.non_finite_points, counts.near_points,
                  counts.hit_cells, counts.missed_cells);
  }

  static absl::StatusOr<Result> Recall(const Batch& /*batch*/, Decoder& kept,
                                       const Owner& /*memory*/) {
    return Result{kept.Take<int64_t>(), kept.Take<int64_t>(), kept.Take<int64_t>(),
                  kept.Take<int64_t>(), kept.Take<int64_t>(), kept.Take<int64_t>()};
  }
};

}  // namespace hashery::verbs

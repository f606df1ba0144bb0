#pragma once

#include <algorithm>

#include "absl/strings/str_join.h"
#include "engine/core/internal/names.h"
#include "engine/verbs/grid/voxels.h"

namespace hashery::verbs {

// Adds points to a grid. Merged requests each keep their own pose, range and time.
struct InsertPoints {
  static constexpr Traits kTraits{SessionKind::kGrid, Changes::kRows, WriteKind::kInsertPoints};
  using Result = InsertedPoints;
  using Work = LocatedPoints;

  TensorView points;
  InsertPointsOptions options;

  absl::Status Validate(const Target& target, Plan& plan) {
    HASHERY_RETURN_IF_ERROR(WithContext(points.Validate(), "points"));
    HASHERY_RETURN_IF_ERROR(CheckFeatureNames(target.grid->features));
    HASHERY_RETURN_IF_ERROR(ValidateGridPoints(points.type, target.grid->features));
    plan = {.elements = points.length(), .inputs = {&points}, .merge_key = MergeKeyOf(points)};
    return options.Validate();
  }

  // Only locating the points tells how many of them go in.
  absl::StatusOr<WriteBounds> Bounds(BatchOf<InsertPoints>& batch) const {
    const Grid grid = GridOf(batch);
    std::vector<grid_steps::Request> requests(batch.requests.size());
    for (size_t i = 0; i < requests.size(); ++i) {
      requests[i] = grid.RequestOf(batch.requests[i]->options, batch.ends[i]);
    }
    HASHERY_ASSIGN_OR_RETURN(batch.work,
                             grid.LocateMerged(PointsOf(batch, points), std::move(requests)));
    return WriteBounds{.elements = batch.work.counts.points_kept, .updates = true};
  }

  static absl::Status Apply(BatchOf<InsertPoints>& batch) {
    LocatedPoints& located = batch.work;
    HASHERY_RETURN_IF_ERROR(GridOf(batch).Add(located));
    return batch.recorder.Inserted(located.rows.data(), located.inserted.data(),
                                   batch.table.rows().arrays().all() & ~ArrayBit(kKeyArray));
  }

  static Result Answer(const BatchOf<InsertPoints>& batch, size_t request) {
    return batch.work.CountsOf(request);
  }

  static void Keep(const Batch& /*batch*/, const Result& counts, std::string& kept) {
    AppendNumbers(kept, counts.points_kept, counts.new_voxels, counts.non_finite_points,
                  counts.out_of_range_points, counts.non_finite_values);
  }

  static absl::StatusOr<Result> Recall(const Batch& /*batch*/, Decoder& kept,
                                       const Owner& /*memory*/) {
    // Storage format 1 has only the first four.
    return Result{kept.Take<int64_t>(), kept.Take<int64_t>(), kept.Take<int64_t>(),
                  kept.Take<int64_t>(), kept.at_end() ? 0 : kept.Take<int64_t>()};
  }

 private:
  absl::Status CheckFeatureNames(const std::vector<FeatureSpec>& own) const {
    const std::vector<std::string>& given = options.features;
    if (given.empty() || std::ranges::equal(given, own, {}, {}, &FeatureSpec::name)) {
      return absl::OkStatus();
    }
    const auto add_given = [](std::string* text, const std::string& name) {
      *text += Quoted(name);
    };
    const auto add_own = [](std::string* text, const FeatureSpec& each) {
      *text += Quoted(each.name);
    };
    const auto shown = std::span(given).first(std::min<size_t>(given.size(), kMaxFeatures + 1));
    return absl::FailedPreconditionError(absl::StrCat(
        "features: the points have ", absl::StrJoin(shown, ", ", add_given), ", but the grid has ",
        own.empty() ? "none" : absl::StrJoin(own, ", ", add_own),
        "; if it has been replaced, open it again, and give the columns in its order"));
  }
};

}  // namespace hashery::verbs

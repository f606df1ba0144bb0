#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/voxelize_reply.h"
#include "engine/core/grid_spec.h"

// A label is a number that names something, as a class, a ring or an id does. The mean of two is a
// third that neither point has.

namespace hashery::cli {

// Goes by the end of the name, so "semantic_label" is one and "label_score" is not.
bool IsLabel(absl::string_view name);

// NAME[:RULE]. Without a rule, a label keeps its latest value and any other feature its mean.
absl::StatusOr<FeatureSpec> ParseFeatureFlag(absl::string_view text);

// The reply's means, with each voxel's commonest value for the labels among the columns from
// `first` on. Of equally common values, the lowest wins.
Tensor MeansWithLabels(const VoxelizeReply& reply, const Tensor& points,
                       const std::vector<std::string>& columns, int64_t first);

}  // namespace hashery::cli

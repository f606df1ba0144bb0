#pragma once

#include "engine/occupancy/occupancy_map.h"
#include "engine/verbs/grid/voxels.h"

namespace hashery::verbs {

// proto/hashery/v1/occupancy.proto describes each field.
struct CellBatchView {
  TensorView coords;
  TensorView log_odds;
};

inline EntryTypes CellEntries() { return {{DType::kInt32, {3}}, {DType::kFloat32}}; }

inline const OccupancySpec& MapSpecOf(const Batch& batch) {
  return batch.session.live_definition()->occupancy.value();  // NOLINT(*-optional-access)
}

inline OccupancyMap MapOf(const Batch& batch) {
  return {batch.context.device, MapSpecOf(batch), batch.table};
}

// Checks a list of points, origins or directions, whose further columns are ignored.
inline absl::Status ValidatePositions(absl::string_view field, const TensorView& list) {
  HASHERY_RETURN_IF_ERROR(WithContext(list.Validate(), field));
  const absl::Status status = ValidateGridPoints(list.type, {});
  return field == "points" ? status : WithContext(status, field);
}

}  // namespace hashery::verbs

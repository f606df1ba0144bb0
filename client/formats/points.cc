#include "client/formats/points.h"

#include <utility>

#include "engine/core/limits.h"
#include "engine/core/status.h"

namespace hashery::formats {

absl::StatusOr<PointCloud> ReadPoints(const std::string& path, const PointOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(PointReader reader, PointReader::Open(path, options));
  HASHERY_ASSIGN_OR_RETURN(Tensor points, reader.ReadAll(kLargestMessageBytes));
  return PointCloud{std::move(points), reader.notes(), reader.columns()};
}

}  // namespace hashery::formats

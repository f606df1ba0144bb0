#include "client/formats/points.h"

#include <utility>

#include "client/formats/bytes/byte_source.h"
#include "engine/core/internal/limits.h"
#include "engine/core/status.h"

namespace hashery::formats {

absl::StatusOr<PointCloud> ReadPoints(const std::string& path, const PointOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(PointReader reader, PointReader::Open(path, options));
  HASHERY_ASSIGN_OR_RETURN(Tensor points, reader.ReadAll(kLargestMessageBytes));
  PointCloud cloud{std::move(points), reader.notes(), reader.columns()};
  if (reader.withheld() > 0) {
    cloud.notes.push_back(absl::StrCat(DisplayName(path), ": ", reader.withheld(),
                                       " of its points ",
                                       "are flagged as withheld, and have NaN for a position"));
  }
  return cloud;
}

}  // namespace hashery::formats

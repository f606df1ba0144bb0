#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/point_reader.h"
#include "engine/core/tensor.h"

namespace hashery::formats {

struct PointCloud {
  Tensor points;                     // float32 or float64 [n, k], the position first.
  std::vector<std::string> notes;    // What a user should know of how the file was understood.
  std::vector<std::string> columns;  // As PointReader names them.
};

// All that a PointReader gives, if it fits in one request.
absl::StatusOr<PointCloud> ReadPoints(const std::string& path, const PointOptions& options = {});

}  // namespace hashery::formats

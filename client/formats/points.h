#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/tensor.h"

namespace hashery::formats {

inline constexpr int kMaxPointFields = 4096;

struct PointOptions {
  // The float32 values to a point in a raw file. Left out, 5 for .pcd.bin and 4 for .bin.
  std::optional<int> fields;
};

struct PointCloud {
  Tensor points;                   // float32 or float64 [n, k], the position first.
  std::vector<std::string> notes;  // What a user should know of how the file was understood.
};

// Reads raw .bin, .npy, .npz or delimited text; "-" is standard input, and is raw if `fields` is
// given. Text and integers become float64. Every error starts with the file's name.
absl::StatusOr<PointCloud> ReadPoints(const std::string& path, const PointOptions& options = {});

}  // namespace hashery::formats

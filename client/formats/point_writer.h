#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/tensor.h"

namespace hashery::formats {

// A value that every point has beside its position: a scalar, or a vector such as int32[3].
struct PointColumn {
  std::string name;
  TensorType type;
};

// The value that stands for full brightness, if the brightest of a cloud's colours is this: 65535
// as in LAS, 1 as in Open3D, or 255.
double ColorMaxFor(double brightest);

// Writes points as they come, in memory that follows the chunk. The file appears at Finish, whole,
// or not at all. Every error starts with the file's name.
//
// A .npz has the array "points" and one for each column. In PLY and PCD a vector becomes name_0,
// name_1 and so on, columns named red, green and blue become the colour, and a normal gets the
// format's own names.
class PointWriter {
 public:
  // .ply, .pcd or .npz, by the extension. `position_dtype` is float32 or float64. Left out,
  // `color_max` follows from the points that are written, so give it for a part of a cloud.
  static absl::StatusOr<std::unique_ptr<PointWriter>> Create(
      const std::string& path, DType position_dtype, const std::vector<PointColumn>& columns = {},
      std::optional<double> color_max = std::nullopt);

  PointWriter(const PointWriter&) = delete;
  PointWriter& operator=(const PointWriter&) = delete;
  ~PointWriter();

  // `positions` is [n, 3]. `columns` has n values for each column, in the order given to Create.
  absl::Status Append(const TensorView& positions, const std::vector<TensorView>& columns = {});
  absl::Status Finish();

 private:
  struct State;

  explicit PointWriter(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace hashery::formats

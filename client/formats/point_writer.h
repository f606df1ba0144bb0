#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/arrays/array_archive.h"
#include "client/formats/bytes/spool.h"
#include "client/formats/clouds/point_encoding.h"
#include "engine/core/tensor.h"

namespace hashery::formats {

// A value that every point has beside its position: a scalar, or a vector such as int32[3].
struct PointColumn {
  std::string name;
  TensorType type;
};

// The highest finite colour of a cloud, which tells the value that stands for full brightness.
class BrightestColor {
 public:
  // Takes in one column of `values`, which is [n, k] or [n], if `name` is that of a colour.
  void Add(absl::string_view name, const TensorView& values, int64_t column = 0);
  // 65535 as in LAS, 255, or 1 as in Open3D.
  double color_max() const { return brightest_ > 255 ? 65535 : (brightest_ > 1 ? 255 : 1); }

 private:
  double brightest_ = 0;
};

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

  // Text about the points, which only a .npz keeps.
  void set_metadata(Metadata metadata) { metadata_ = std::move(metadata); }

  // `positions` is [n, 3]. `columns` has n values for each column, in the order given to Create.
  absl::Status Append(const TensorView& positions, const std::vector<TensorView>& columns = {});
  absl::Status Finish();

 private:
  PointWriter() = default;
  absl::Status Start(const std::string& path, DType dtype, const std::vector<PointColumn>& columns);
  absl::Status Write(const std::vector<TensorView>& given);
  absl::Status Assemble();

  std::string name_;
  std::string extension_;
  std::vector<PointColumn> arrays_;  // The positions, and then the columns.
  std::unique_ptr<OutputFile> file_;
  // Every format needs the count first, so each array waits in a file of its own until the end.
  std::vector<std::unique_ptr<Spool>> spools_;
  int64_t length_ = 0;
  CloudToWrite cloud_;
  Metadata metadata_;
  std::optional<double> color_max_;
  BrightestColor brightest_;
  absl::Status ended_;  // Why nothing more can be written.
};

}  // namespace hashery::formats

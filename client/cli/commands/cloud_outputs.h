#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/point_writer.h"
#include "client/formats/top_view.h"
#include "engine/core/tensor.h"

namespace hashery::cli {

// A point file and a picture of the same voxels, either of which may be left out.
class CloudOutputs {
 public:
  struct Layout {
    DType position_dtype = DType::kFloat64;
    // A name that the position or an earlier column has gains a leading "_".
    std::vector<formats::PointColumn> columns;
    double voxel_size = 0;
    std::optional<double> color_max;  // As PointWriter takes it.
    formats::Metadata metadata;       // Likewise.
    // The column whose values colour the picture. Left out, the heights do.
    std::optional<size_t> color_column;
    bool colors_are_labels = false;
  };

  // An empty path asks for no such file.
  static absl::StatusOr<CloudOutputs> Create(const std::string& cloud_path,
                                             const std::string& png_path, Layout layout);

  absl::Status Append(const TensorView& positions, const std::vector<TensorView>& columns);
  absl::Status Finish();

 private:
  CloudOutputs() = default;

  std::unique_ptr<formats::PointWriter> cloud_;
  std::unique_ptr<formats::TopViewWriter> picture_;
  std::optional<size_t> color_column_;
};

}  // namespace hashery::cli

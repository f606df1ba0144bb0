#include "client/cli/commands/cloud_outputs.h"

#include <set>

#include "absl/strings/ascii.h"
#include "engine/core/status.h"

namespace hashery::cli {

absl::StatusOr<CloudOutputs> CloudOutputs::Create(const std::string& cloud_path,
                                                  const std::string& png_path, Layout layout) {
  std::set<std::string> taken = {"x", "y", "z", "points"};
  for (auto& [name, type] : layout.columns) {
    while (!taken.insert(absl::AsciiStrToLower(name)).second) name.insert(0, 1, '_');
    for (int64_t i = 0; !type.shape.empty() && i < type.shape.front(); ++i) {
      taken.insert(absl::StrCat(name, "_", i));
    }
  }
  CloudOutputs outputs;
  if (!cloud_path.empty()) {
    HASHERY_ASSIGN_OR_RETURN(outputs.cloud_,
                             formats::PointWriter::Create(cloud_path, layout.position_dtype,
                                                          layout.columns, layout.color_max));
    outputs.cloud_->set_metadata(std::move(layout.metadata));
  }
  if (!png_path.empty()) {
    using formats::ColorBy;
    const ColorBy if_given = layout.colors_are_labels ? ColorBy::kLabel : ColorBy::kValue;
    HASHERY_ASSIGN_OR_RETURN(
        outputs.picture_,
        formats::TopViewWriter::Create(
            png_path, {layout.voxel_size, layout.color_column ? if_given : ColorBy::kHeight}));
    outputs.color_column_ = layout.color_column;
  }
  return outputs;
}

absl::Status CloudOutputs::Append(const TensorView& positions,
                                  const std::vector<TensorView>& columns) {
  if (cloud_) HASHERY_RETURN_IF_ERROR(cloud_->Append(positions, columns));
  if (!picture_) return absl::OkStatus();
  return picture_->Append(positions, color_column_ ? &columns[*color_column_] : nullptr);
}

absl::Status CloudOutputs::Finish() {
  if (cloud_) HASHERY_RETURN_IF_ERROR(cloud_->Finish());
  return picture_ ? picture_->Finish() : absl::OkStatus();
}

}  // namespace hashery::cli

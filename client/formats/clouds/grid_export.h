#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/formats/arrays/array_archive.h"
#include "engine/core/grid_spec.h"

// A grid's export as a .npz holds all that an import needs: the definition as metadata, the array
// "coords", and last of its arrays the voxels' states. See docs/files.md.

namespace hashery::formats {

Metadata ToMetadata(const GridSpec& grid);

struct GridExport {
  // Every error starts with the file's name.
  static absl::StatusOr<GridExport> Open(const std::string& path);

  GridSpec spec;
  // Equally long.
  ArrayReader cells;
  ArrayReader states;
};

}  // namespace hashery::formats

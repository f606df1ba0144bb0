#include "client/formats/clouds/grid_export.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/text/spec_text.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

constexpr const char* kGridVersion = "1";

template <typename List, typename Format>
std::string JoinedBy(const List& list, absl::string_view separator, Format format) {
  return absl::StrJoin(list, separator,
                       [&](std::string* text, const auto& each) { *text += format(each); });
}

bool ParseThreeNumbers(absl::string_view text, Position* position) {
  const std::vector<absl::string_view> parts = absl::StrSplit(text, ',');
  return parts.size() == 3 && absl::SimpleAtod(parts[0], &(*position)[0]) &&
         absl::SimpleAtod(parts[1], &(*position)[1]) && absl::SimpleAtod(parts[2], &(*position)[2]);
}

absl::StatusOr<GridSpec> ParseGrid(Metadata entries) {
  GridSpec grid;
  for (const absl::string_view feature :
       absl::StrSplit(entries["hashery.features"], ' ', absl::SkipEmpty())) {
    HASHERY_ASSIGN_OR_RETURN(grid.features.emplace_back(), ParseFeature(feature));
  }
  HASHERY_ASSIGN_OR_RETURN(grid.index, ParseIndexKind(entries["hashery.index"]));
  HASHERY_ASSIGN_OR_RETURN(grid.durability, ParseDurability(entries["hashery.durability"]));
  absl::Status status;
  const auto read = [&](const std::string& name, auto parse, auto& target) {
    const std::string& text = entries["hashery." + name];
    if (!parse(text, &target)) status.Update(InvalidArgument(name, ": cannot read ", Quoted(text)));
  };
  read("voxel_size", ParseThreeNumbers, grid.voxel_size);
  read("origin", ParseThreeNumbers, grid.origin);
  read("covariance", absl::SimpleAtob, grid.covariance);
  read("track_changes", absl::SimpleAtob, grid.track_changes);
  read("max_voxels", absl::SimpleAtoi<int64_t>, grid.max_voxels);
  read("memory_limit_bytes", absl::SimpleAtoi<int64_t>, grid.memory_limit_bytes);
  HASHERY_RETURN_IF_ERROR(status);
  HASHERY_RETURN_IF_ERROR(grid.Validate());
  return grid;
}

absl::StatusOr<GridExport> OpenGridExport(const std::string& path) {
  absl::Status not_an_export = InvalidArgument(
      "it is not a .npz file as this release's `hashery grid export` writes it; export the grid "
      "again, or add the file's points with `hashery grid insert`");
  if (path != "-" && Extension(path) != ".npz") return not_an_export;
  HASHERY_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  HASHERY_ASSIGN_OR_RETURN(ArrayArchive archive, OpenNpz(*file));
  const auto coords = std::ranges::find(archive.names, "coords");
  if (archive.metadata["hashery.grid"] != kGridVersion || coords == archive.names.end()) {
    return not_an_export;
  }
  HASHERY_ASSIGN_OR_RETURN(GridSpec spec,
                           WithContext(ParseGrid(archive.metadata), "its grid's definition"));
  HASHERY_ASSIGN_OR_RETURN(ArrayReader cells,
                           archive.open_array(static_cast<int>(coords - archive.names.begin())));
  HASHERY_ASSIGN_OR_RETURN(ArrayReader states,
                           archive.open_array(static_cast<int>(archive.names.size()) - 1));
  if (cells.type() != TensorType{DType::kInt32, {cells.length(), 3}} ||
      states.type() != TensorType{DType::kUint64, {cells.length(), spec.state_words()}}) {
    return not_an_export;
  }
  return GridExport{std::move(spec), std::move(cells), std::move(states)};
}

}  // namespace

Metadata ToMetadata(const GridSpec& grid) {
  return {{"hashery.grid", kGridVersion},
          {"hashery.voxel_size", JoinedBy(grid.voxel_size, ",", FormatNumber)},
          {"hashery.origin", JoinedBy(grid.origin, ",", FormatNumber)},
          {"hashery.features", JoinedBy(grid.features, " ", FormatFeature)},
          {"hashery.covariance", grid.covariance ? "true" : "false"},
          {"hashery.track_changes", grid.track_changes ? "true" : "false"},
          {"hashery.index", std::string(Name(grid.index))},
          {"hashery.max_voxels", absl::StrCat(grid.max_voxels)},
          {"hashery.memory_limit_bytes", absl::StrCat(grid.memory_limit_bytes)},
          {"hashery.durability", std::string(Name(grid.durability))}};
}

absl::StatusOr<GridExport> GridExport::Open(const std::string& path) {
  return WithContext(OpenGridExport(path), DisplayName(path));
}

}  // namespace hashery::formats

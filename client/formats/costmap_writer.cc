#include "client/formats/costmap_writer.h"

#include <png.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/bytes/output_file.h"
#include "engine/core/occupancy_spec.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

// The shades of ROS's map_saver, from the top row down.
std::string CostmapShades(const TensorView& cells) {
  const int64_t width = cells.type.shape[1];
  std::string shades;
  shades.reserve(cells.data.size());
  for (int64_t y = cells.length() - 1; y >= 0; --y) {
    for (const std::byte entry : cells.data.subspan(y * width, width)) {
      const auto cost = static_cast<int8_t>(entry);
      shades += cost == kFreeCost ? '\xfe' : (cost == kOccupiedCost ? '\0' : '\xcd');
    }
  }
  return shades;
}

absl::StatusOr<std::string> CostmapAsPng(const TensorView& cells) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(cells.type.shape[1]),
                  .height = static_cast<png_uint_32>(cells.length()),
                  .format = PNG_FORMAT_GRAY};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  const std::string shades = CostmapShades(cells);
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, shades.data(), 0, nullptr) == 0) {
    return InvalidArgument("cannot encode it: ", image.message);
  }
  bytes.resize(size);
  return bytes;
}

absl::Status WriteWhole(const std::string& path, absl::string_view bytes) {
  const auto write = [&]() -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(const auto file, OutputFile::Create(path));
    HASHERY_RETURN_IF_ERROR(file->Write(bytes));
    return file->Commit();
  };
  return WithContext(write(), OutputName(path));
}

}  // namespace

absl::Status WriteCostmap(const std::string& path, const TensorView& cells,
                          const std::array<double, 2>& origin, double resolution) {
  HASHERY_RETURN_IF_ERROR(cells.Validate());
  if (cells.type.dtype != DType::kInt8 || cells.type.shape.size() != 2 ||
      cells.memory != Memory::kHost) {
    return InvalidArgument("cells: got ", cells.type.ToString(),
                           ", expected int8[h, w] on the host");
  }
  if (cells.data.empty()) {
    return InvalidArgument(OutputName(path), ": the map has no known cell within the costmap's ",
                           "bounds; insert scans, or give other heights");
  }
  const std::string extension = Extension(path);
  if (extension == ".png") {
    HASHERY_ASSIGN_OR_RETURN(const std::string png,
                             WithContext(CostmapAsPng(cells), OutputName(path)));
    return WriteWhole(path, png);
  }
  if (extension == ".pgm") {
    return WriteWhole(path, absl::StrCat("P5\n", cells.type.shape[1], " ", cells.length(),
                                         "\n255\n", CostmapShades(cells)));
  }
  if (extension != ".yaml" && extension != ".yml") {
    return InvalidArgument(OutputName(path), ": expected a name that ends in .yaml, .pgm or .png");
  }
  const std::filesystem::path picture = std::filesystem::path(path).replace_extension(".pgm");
  // JSON's quoting is also YAML's.
  const std::string quoted = nlohmann::json(picture.filename().string())
                                 .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  HASHERY_RETURN_IF_ERROR(WriteCostmap(picture, cells, origin, resolution));
  return WriteWhole(path, absl::StrFormat("image: %s\nmode: trinary\nresolution: %.15g\n"
                                          "origin: [%.15g, %.15g, 0]\nnegate: 0\n"
                                          "occupied_thresh: 0.65\nfree_thresh: 0.196\n",
                                          quoted, resolution, origin[0], origin[1]));
}

}  // namespace hashery::formats

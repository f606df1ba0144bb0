#include "client/formats/point_reader.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "client/formats/bytes/byte_source.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/clouds/position_names.h"
#include "client/formats/points.h"
#include "client/formats/text/fields.h"
#include "client/formats/text/line_reader.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

// Small enough for the cache, and for progress to move.
constexpr int64_t kPassChunkPoints = 1 << 15;

// The extension that the first bytes call for, or nothing.
absl::string_view ExtensionOfContent(absl::string_view start) {
  if (absl::StartsWith(start, "LASF")) return ".las";
  absl::ConsumePrefix(&start, kByteOrderMark);
  for (const absl::string_view mark : {"ply\n", "ply\r", "ply \n", "ply \r"}) {
    if (absl::StartsWith(start, mark)) return ".ply";
  }
  for (const absl::string_view mark : {"# .PCD", "VERSION .", "VERSION 0.", "FIELDS "}) {
    if (absl::StartsWith(start, mark)) return ".pcd";
  }
  return "";
}

absl::StatusOr<OpenedPoints> WithPositionFirst(absl::StatusOr<OpenedPoints> opened,
                                               const PointOptions& options) {
  if (!opened.ok() || (!opened->has_names && options.xyz.empty())) return opened;
  std::vector<std::string> names = opened->columns;
  for (int i = 0; !opened->has_names && i < std::ssize(names); ++i) names[i] = FieldName(i);
  HASHERY_ASSIGN_OR_RETURN(Fields order, FindPosition(names, options.xyz));
  if (order.size() < 3) return NoPosition(names);
  if (order != Fields{0, 1, 2}) {
    // Unnamed values stand for the features in order only if the position is in front.
    opened->has_names = opened->has_names || std::ranges::max(order) > 2;
    if (!opened->has_names) names = opened->columns;
    opened->columns.resize(3);
    for (int i = 0; i < std::ssize(names); ++i) {
      if (std::count(order.begin(), order.begin() + 3, i) > 0) continue;
      order.push_back(i);
      opened->columns.push_back(names[i]);
    }
    opened->order = std::move(order);
  }
  for (int axis = 0; axis < 3; ++axis) opened->columns[axis] = PositionalName(axis);
  return opened;
}

// Leica's .pts has an intensity, a colour or both after the position.
absl::StatusOr<OpenedPoints> WithPtsNames(absl::StatusOr<OpenedPoints> opened) {
  if (!opened.ok() || opened->has_names) return opened;
  std::vector<std::string>& columns = opened->columns;
  const bool has_intensity = columns.size() == 4 || columns.size() == 7;
  const bool has_color = columns.size() == 6 || columns.size() == 7;
  if (has_intensity) columns[3] = "intensity";
  if (has_color) std::ranges::copy(std::array{"red", "green", "blue"}, columns.end() - 3);
  opened->has_names = has_color;
  return opened;
}

absl::StatusOr<OpenedPoints> OpenPoints(std::unique_ptr<InputFile> file, const std::string& path,
                                        const PointOptions& options) {
  if (!options.xyz.empty() && options.xyz.size() != 3) {
    return InvalidArgument("xyz: got ", options.xyz.size(), " names, expected 3");
  }
  std::string extension = Extension(path);
  HASHERY_ASSIGN_OR_RETURN(const std::string start, file->ReadUpTo(0, 16));
  if (extension == ".bin" || (extension.empty() && (options.fields || options.dtype))) {
    return WithPositionFirst(OpenRawPoints(std::move(file), path, options), options);
  }
  if (const absl::string_view found = ExtensionOfContent(start); !found.empty()) {
    extension = std::string(found);
  }
  if (extension == ".ply") return WithPositionFirst(OpenPly(std::move(file)), options);
  if (extension == ".pcd") return WithPositionFirst(OpenPcd(std::move(file)), options);
  if (extension == ".las" || extension == ".laz") {
    return WithPositionFirst(OpenLas(std::move(file)), options);
  }
  if (extension == ".pts") return WithPtsNames(OpenTextPoints(std::move(file), options));
  HASHERY_ASSIGN_OR_RETURN(const FileFormat format, DetectFormat(path, *file));
  if (format == FileFormat::kNpy) {
    return WithPositionFirst(OpenNpyPoints(std::move(file), options), options);
  }
  if (format == FileFormat::kNpz) return WithPositionFirst(OpenNpzPoints(*file, options), options);
  if (format == FileFormat::kText || extension == ".asc" || extension == ".xyzn" ||
      extension == ".xyzrgb") {
    return OpenTextPoints(std::move(file), options);
  }
  if (format == FileFormat::kParquet || format == FileFormat::kArrow) {
    return InvalidArgument("Parquet and Arrow files are read from Python: grid.insert(",
                           PythonToRead(format), ")");
  }
  return InvalidArgument(
      "got the extension ", Quoted(extension),
      ", expected .bin, .npy, .npz, .ply, .pcd, .las, .laz, .pts, .csv, .tsv, .txt or .xyz");
}

// A normal is nx, ny and nz in PLY, and normal_x, normal_y and normal_z in PCD.
int FindColumn(const std::vector<std::string>& columns, const std::string& name) {
  auto match = std::ranges::find(columns, name);
  for (const auto& [from, to] : {std::pair("n", "normal_"), {"normal_", "n"}}) {
    absl::string_view axis = name;
    if (match == columns.end() && absl::ConsumePrefix(&axis, from) && axis.size() == 1) {
      match = std::ranges::find(columns, absl::StrCat(to, axis));
    }
  }
  return static_cast<int>(match - columns.begin());
}

Tensor PickColumns(const Tensor& points, const Fields& picked) {
  const int64_t width = ByteWidth(points.type.dtype);
  Tensor result{{points.type.dtype, {points.length(), std::ssize(picked)}}};
  result.data.resize(result.type.bytes());
  char* out = result.data.data();
  for (int64_t i = 0; i < points.length(); ++i) {
    for (const int64_t column : picked) {
      out = std::copy_n(&points.data[(i * points.type.shape[1] + column) * width], width, out);
    }
  }
  return result;
}

}  // namespace

absl::StatusOr<PointReader> PointReader::Open(const std::string& path,
                                              const PointOptions& options) {
  PointReader reader;
  reader.path_ = path;
  reader.name_ = DisplayName(path);
  reader.options_ = options;
  HASHERY_ASSIGN_OR_RETURN(reader.file_, WithContext(InputFile::Open(path), reader.name_));
  HASHERY_ASSIGN_OR_RETURN(reader.opened_, WithContext(reader.OpenAgain(), reader.name_));
  reader.columns_ = reader.opened_.columns;
  reader.picked_ = reader.opened_.order;
  for (const std::string& note : reader.opened_.notes) reader.AddNote(note);
  return reader;
}

absl::StatusOr<OpenedPoints> PointReader::OpenAgain() const {
  HASHERY_ASSIGN_OR_RETURN(auto copy, file_->Duplicate());
  return OpenPoints(std::move(copy), path_, options_);
}

void PointReader::AddNote(absl::string_view note) {
  notes_.push_back(absl::StrCat(name_, ": ", note));
}

absl::StatusOr<Fields> PointReader::FindFeatures(const std::vector<std::string>& features) {
  const std::vector<std::string>& stored = opened_.columns;
  if (stored.size() < 3 || stored[2] != "z") {
    return InvalidArgument("got the columns ", ListNames(stored),
                           ", expected x, y and z; --xyz names the three to use");
  }
  Fields positions = {0, 1, 2};
  for (const std::string& feature : features) {
    positions.push_back(FindColumn(stored, PlainName(feature)));
  }
  for (int i = 3; i < std::ssize(positions); ++i) {
    if (positions[i] < std::ssize(stored)) continue;
    const auto unusable = opened_.left_out.find(PlainName(features[i - 3]));
    if (unusable != opened_.left_out.end()) return unusable->second;
    if (opened_.has_names || i >= std::ssize(stored) || std::ranges::count(positions, i) > 0) {
      return InvalidArgument("got the columns ", ListNames(stored), ", expected one named ",
                             Quoted(features[i - 3]));
    }
    positions[i] = i;
    AddNote(absl::StrCat("took value ", i + 1, " of each point as ", Quoted(features[i - 3])));
  }
  for (int& position : positions) {
    if (!opened_.order.empty()) position = opened_.order[position];
  }
  return positions;
}

int64_t PointReader::bytes_read() const {
  return static_cast<int64_t>(opened_.source->fraction_read() * static_cast<double>(bytes_total()));
}

absl::Status PointReader::SelectFeatures(const std::vector<std::string>& names) {
  HASHERY_ASSIGN_OR_RETURN(picked_, WithContext(FindFeatures(names), name_));
  columns_ = {"x", "y", "z"};
  for (const std::string& name : names) columns_.push_back(PlainName(name));
  return absl::OkStatus();
}

absl::Status PointReader::Rewind() {
  if (!has_started_) return absl::OkStatus();
  HASHERY_ASSIGN_OR_RETURN(OpenedPoints again, WithContext(OpenAgain(), name_));
  if (again.columns != opened_.columns || again.order != opened_.order || again.dtype != dtype()) {
    return InvalidArgument(name_, ": the file changed while it was being read");
  }
  opened_ = std::move(again);
  has_started_ = false;
  failure_ = absl::OkStatus();
  return absl::OkStatus();
}

absl::StatusOr<Tensor> PointReader::Next(int64_t limit) {
  if (limit < 1) {
    return InvalidArgument(name_, ": limit: got ", limit, ", expected 1 or more");
  }
  HASHERY_RETURN_IF_ERROR(failure_);
  has_started_ = true;
  const int64_t widest = std::max(std::ssize(columns()), std::ssize(opened_.columns));
  limit = std::min(limit, kLargestChunkBytes / (widest * ByteWidth(dtype())));
  auto points = WithContext(opened_.source->Next(limit), name_);
  failure_ = points.status();
  if (!points.ok() || picked_.empty()) return points;
  return PickColumns(*points, picked_);
}

absl::StatusOr<PointSummary> PointReader::Check(const Progress& progress) {
  HASHERY_RETURN_IF_ERROR(Rewind());
  PointSummary summary;
  for (bool more = true; more;) {
    HASHERY_ASSIGN_OR_RETURN(const Tensor points, Next(kPassChunkPoints));
    summary.count += points.length();
    summary.bounds.Add(points.view());
    if (progress) HASHERY_RETURN_IF_ERROR(progress(bytes_read(), bytes_total()));
    more = points.length() > 0;
  }
  HASHERY_RETURN_IF_ERROR(Rewind());
  return summary;
}

absl::StatusOr<Tensor> PointReader::ReadAll(int64_t byte_limit, const Progress& progress) {
  Tensor all{{dtype(), {0, std::ssize(columns())}}};
  for (;;) {
    HASHERY_ASSIGN_OR_RETURN(const Tensor points, Next(kPassChunkPoints));
    if (progress) HASHERY_RETURN_IF_ERROR(progress(bytes_read(), bytes_total()));
    if (points.length() == 0) return all;
    if (std::ssize(points.data) > byte_limit - std::ssize(all.data)) {
      return ResourceExhausted(name_, ": its points take more than the limit of ",
                               FormatByteSize(byte_limit), "; split the file");
    }
    all.data += points.data;
    all.type.shape.front() += points.length();
  }
}

absl::StatusOr<PointCloud> ReadPoints(const std::string& path, const PointOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(PointReader reader, PointReader::Open(path, options));
  HASHERY_ASSIGN_OR_RETURN(Tensor points, reader.ReadAll(kLargestMessageBytes));
  PointCloud cloud{std::move(points), reader.notes(), reader.columns()};
  if (reader.withheld() > 0) {
    cloud.notes.push_back(
        absl::StrCat(DisplayName(path), ": ", reader.withheld(),
                     " of its points are flagged as withheld, and have NaN for a position"));
  }
  return cloud;
}

}  // namespace hashery::formats

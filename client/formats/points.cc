#include "client/formats/points.h"

#include <algorithm>
#include <array>
#include <limits>

#include "absl/strings/match.h"
#include "client/formats/csv_reader.h"
#include "client/formats/field_names.h"
#include "client/formats/file_format.h"
#include "client/formats/npy.h"
#include "client/formats/npz.h"
#include "client/formats/values.h"
#include "engine/core/byte_size.h"
#include "engine/core/limits.h"
#include "engine/core/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

constexpr std::array<absl::string_view, 3> kAxes = {"x", "y", "z"};

absl::Status CheckFitsInRequest(int64_t bytes) {
  if (bytes <= kLargestMessageBytes) return absl::OkStatus();
  return ResourceExhausted("its points take more than the limit of ",
                           FormatByteSize(kLargestMessageBytes), "; split the file");
}

absl::StatusOr<PointCloud> ReadArray(absl::StatusOr<ArrayReader> array) {
  HASHERY_RETURN_IF_ERROR(array.status());
  const TensorType& type = array->type();
  if (type.shape.size() != 2 || type.shape[1] < 1 || type.shape[1] > kMaxPointFields) {
    return InvalidArgument("got ", type.ToString(), ", expected the shape [points, values], with ",
                           "1 to ", kMaxPointFields, " values");
  }
  HASHERY_RETURN_IF_ERROR(CheckFitsInRequest(type.bytes()));
  const bool is_single = IsFloat(type.dtype) && type.dtype != DType::kFloat64;
  HASHERY_ASSIGN_OR_RETURN(
      Tensor points, array->Next(array->length(), is_single ? DType::kFloat32 : DType::kFloat64));
  return PointCloud{.points = std::move(points)};
}

absl::StatusOr<PointCloud> ReadRaw(std::unique_ptr<InputFile> file, int fields) {
  if (fields < 1 || fields > kMaxPointFields) {
    return InvalidArgument("fields: got ", fields, ", expected 1 to ", kMaxPointFields);
  }
  auto array = ArrayReader::OpenRaw(std::move(file), {DType::kFloat32, {fields}});
  if (!array.ok()) {
    return InvalidArgument(array.status().message(), "; --fields sets the floats to a point");
  }
  return ReadArray(std::move(array));
}

absl::StatusOr<PointCloud> ReadNpz(const InputFile& file) {
  HASHERY_ASSIGN_OR_RETURN(const ArrayArchive archive, OpenNpz(file));
  const std::vector<std::string>& names = archive.names;
  const auto match = names.size() == 1 ? names.begin() : std::ranges::find(names, "points");
  if (match == names.end()) {
    return InvalidArgument("got the arrays ", ListNames(names), ", expected one named \"points\"");
  }
  return ReadArray(archive.open_array(static_cast<int>(match - names.begin())));
}

// Such as "X" or "x (m)".
bool NamesAxis(absl::string_view name, absl::string_view axis) {
  return absl::EqualsIgnoreCase(name.substr(0, name.find_first_of(" [(")), axis);
}

bool NamesAnyAxis(absl::string_view name) {
  return std::ranges::any_of(kAxes, [&](absl::string_view axis) { return NamesAxis(name, axis); });
}

// The fields named x, y and z, in that order.
absl::StatusOr<Fields> FindPosition(const std::vector<std::string>& header) {
  Fields position;
  for (size_t axis = 0; axis < kAxes.size(); ++axis) {
    for (int field = 0; field < std::ssize(header); ++field) {
      if (!NamesAxis(header[field], kAxes[axis])) continue;
      if (position.size() != axis) {
        return InvalidArgument("got the header ", ListNames(header),
                               ", expected one each of x, y and z");
      }
      position.push_back(field);
    }
  }
  return position;
}

absl::StatusOr<PointCloud> ReadText(std::unique_ptr<InputFile> file) {
  HASHERY_ASSIGN_OR_RETURN(CsvReader reader, CsvReader::Open(std::move(file), NamesAnyAxis));
  const std::vector<std::string>& header = reader.header();
  const std::vector<std::string>& first = reader.first_record().fields;
  HASHERY_ASSIGN_OR_RETURN(Fields fields, FindPosition(header));
  // Once the position is known by name, the other fields are features if they hold numbers.
  const size_t named_axes = fields.size();
  for (int field = 0; field < reader.width(); ++field) {
    if (!header.empty() && (header[field].empty() || NamesAnyAxis(header[field]))) continue;
    if (named_axes == 0 || (field < std::ssize(first) && IsNumber(first[field]))) {
      fields.push_back(field);
    }
  }

  const int64_t width = fields.empty() ? std::ssize(kAxes) : std::ssize(fields);
  PointCloud cloud{{{DType::kFloat64, {0, width}}}, reader.notes()};
  if (!header.empty() && named_axes == 0) {
    cloud.notes.push_back(
        absl::StrCat("no column is named x, so the position is the first of ", ListNames(header)));
  }
  for (std::string& data = cloud.points.data;; ++cloud.points.type.shape.front()) {
    HASHERY_ASSIGN_OR_RETURN(const bool more, reader.Next());
    if (!more) return cloud;
    HASHERY_RETURN_IF_ERROR(CheckFitsInRequest(std::ssize(data)));
    for (size_t i = 0; i < fields.size(); ++i) {
      data.resize(data.size() + sizeof(double));
      char* out = &data[data.size() - sizeof(double)];
      if (named_axes != 0 && i >= named_axes && reader.field(fields[i]).empty()) {
        StoreFloat(std::numeric_limits<double>::quiet_NaN(), DType::kFloat64, out);
      } else {
        HASHERY_RETURN_IF_ERROR(reader.ReadField(fields[i], DType::kFloat64, 1, out));
      }
    }
  }
}

absl::StatusOr<PointCloud> Read(const std::string& path, const PointOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(auto file, InputFile::Open(path));
  const std::string extension = Extension(path);
  if (extension == ".bin" || (extension.empty() && options.fields)) {
    const int usual_fields = absl::EndsWithIgnoreCase(path, ".pcd.bin") ? 5 : 4;
    return ReadRaw(std::move(file), options.fields.value_or(usual_fields));
  }
  HASHERY_ASSIGN_OR_RETURN(const FileFormat format, DetectFormat(path, *file));
  if (format == FileFormat::kText) return ReadText(std::move(file));
  if (format == FileFormat::kNpy) return ReadArray(OpenNpy(std::move(file)));
  if (format == FileFormat::kNpz) return ReadNpz(*file);
  return InvalidArgument("got the extension ", Quoted(extension),
                         ", expected .bin, .npy, .npz, .csv, .tsv, .txt or .xyz");
}

}  // namespace

absl::StatusOr<PointCloud> ReadPoints(const std::string& path, const PointOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(PointCloud cloud, WithContext(Read(path, options), DisplayName(path)));
  for (std::string& note : cloud.notes) note = absl::StrCat(DisplayName(path), ": ", note);
  return cloud;
}

}  // namespace hashery::formats

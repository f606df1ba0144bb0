// The points of .npy and .npz files: one plain or structured array, or an array for each field.

#include <algorithm>
#include <utility>

#include "client/formats/arrays/array_archive.h"
#include "client/formats/arrays/npy.h"
#include "client/formats/arrays/values.h"
#include "client/formats/clouds/point_record.h"
#include "client/formats/clouds/point_sources.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

class ArrayPoints final : public CountedPoints {
 public:
  ArrayPoints(ArrayReader array, DType dtype)
      : CountedPoints(array.length(), {dtype, {array.type().shape[1]}},
                      EntryType(array.type()).bytes()),
        array_(std::move(array)) {}

 private:
  absl::Status Read(Tensor& points) override {
    HASHERY_ASSIGN_OR_RETURN(points, array_.Next(points.length(), points.type.dtype));
    return absl::OkStatus();
  }

  ArrayReader array_;
};

// A point's record is an entry of each array, one after another.
class RecordPoints final : public CountedPoints {
 public:
  RecordPoints(std::vector<ArrayReader> arrays, PointRecord record)
      : CountedPoints(arrays.front().length(), record.point_type(), record.stored_bytes()),
        arrays_(std::move(arrays)),
        record_(std::move(record)) {}

 private:
  absl::Status Read(Tensor& points) override {
    const int64_t stride = record_.stored_bytes();
    std::string records(points.length() * stride, '\0');
    int64_t offset = 0;
    for (ArrayReader& array : arrays_) {
      HASHERY_ASSIGN_OR_RETURN(const Tensor slice, array.Next(points.length(), array.type().dtype));
      const int64_t bytes = EntryType(slice.type).bytes();
      for (int64_t i = 0; i < points.length(); ++i) {
        slice.data.copy(&records[i * stride + offset], bytes, i * bytes);
      }
      offset += bytes;
    }
    record_.Decode(records, points);
    return absl::OkStatus();
  }

  std::vector<ArrayReader> arrays_;
  PointRecord record_;
};

absl::StatusOr<OpenedPoints> OpenRecords(std::vector<ArrayReader> arrays,
                                         const std::vector<StoredField>& fields, bool big_endian) {
  HASHERY_ASSIGN_OR_RETURN(PointRecord record, PointRecord::Of(fields, big_endian));
  OpenedPoints opened = record.Describe();
  opened.source = std::make_unique<RecordPoints>(std::move(arrays), std::move(record));
  return opened;
}

absl::StatusOr<OpenedPoints> OpenStructured(NpyContents contents) {
  std::vector<StoredField> fields;
  std::optional<bool> big_endian;
  for (const NpyField& field : contents.fields) {
    fields.push_back({field.is_number ? field.name : "_", field.type.dtype, field.type.elements()});
    if (ByteWidth(field.type.dtype) == 1) continue;
    if (big_endian.value_or(field.big_endian) != field.big_endian) {
      return InvalidArgument("its fields differ in byte order; save them all in one");
    }
    big_endian = field.big_endian;
  }
  std::vector<ArrayReader> arrays;
  ArrayReader& array = arrays.emplace_back(std::move(contents.array));
  HASHERY_RETURN_IF_ERROR(array.MergeLeadingAxes(std::ssize(array.type().shape) - 1));
  return OpenRecords(std::move(arrays), fields, big_endian.value_or(false));
}

// The arrays with a value or a vector for each point are the columns. Others, such as a pose, are
// left out.
absl::StatusOr<OpenedPoints> OpenFieldArrays(const ArrayArchive& archive) {
  const std::vector<std::string>& names = archive.names;
  if (std::ssize(names) > kMaxPointFields) {
    return InvalidArgument("got ", names.size(), " arrays, expected at most ", kMaxPointFields);
  }
  std::vector<absl::StatusOr<ArrayReader>> candidates;
  Shape points = {0};  // The shape of x, or else the length of the longest array.
  for (int i = 0; i < std::ssize(names); ++i) {
    const auto& array = candidates.emplace_back(archive.open_array(i));
    if (array.ok()) points[0] = std::max(points[0], array->length());
  }
  if (const auto x = std::ranges::find(names, "x", PlainName); x != names.end()) {
    const auto& array = candidates[x - names.begin()];
    HASHERY_RETURN_IF_ERROR(array.status());
    points = array->type().shape;
  }

  std::vector<ArrayReader> arrays;
  std::vector<StoredField> fields;
  std::map<std::string, absl::Status> left_out;
  for (size_t i = 0; i < names.size(); ++i) {
    auto& array = candidates[i];
    const Shape shape = array.ok() ? array->type().shape : Shape();
    if (array.ok() && (shape.size() > points.size() + 1 ||
                       std::ranges::mismatch(points, shape).in1 != points.end())) {
      array = InvalidArgument("array ", Quoted(names[i]), ": got ", array->type().ToString(),
                              ", expected one value for each point");
    }
    if (!array.ok()) {
      // Without this array the position would be taken for a flat one, or for missing.
      if (const std::string name = PlainName(names[i]); name == "y" || name == "z") {
        return array.status();
      }
      left_out[PlainName(names[i])] = array.status();
      continue;
    }
    HASHERY_RETURN_IF_ERROR(array->MergeLeadingAxes(std::ssize(points)));
    fields.push_back({names[i], array->type().dtype, EntryType(array->type()).elements()});
    arrays.push_back(*std::move(array));
  }
  HASHERY_ASSIGN_OR_RETURN(OpenedPoints opened,
                           OpenRecords(std::move(arrays), fields, /*big_endian=*/false));
  opened.left_out = std::move(left_out);
  return opened;
}

}  // namespace

absl::StatusOr<OpenedPoints> OpenArrayPoints(ArrayReader array) {
  const TensorType type = array.type();
  const int64_t width = type.shape.back();
  if (type.shape.size() < 2 || width < 1 || width > kMaxPointFields) {
    return InvalidArgument("got ", type.ToString(), ", expected the shape [points, values], with ",
                           "1 to ", kMaxPointFields, " values");
  }
  HASHERY_RETURN_IF_ERROR(array.MergeLeadingAxes(std::ssize(type.shape) - 1));
  const bool is_single = IsFloat(type.dtype) && type.dtype != DType::kFloat64;
  OpenedPoints opened{.dtype = is_single ? DType::kFloat32 : DType::kFloat64, .has_names = false};
  for (int64_t i = 0; i < width; ++i) opened.columns.push_back(PositionalName(i));
  opened.source = std::make_unique<ArrayPoints>(std::move(array), opened.dtype);
  return opened;
}

absl::StatusOr<OpenedPoints> OpenNpyPoints(std::unique_ptr<ByteSource> file,
                                           const PointOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(NpyContents contents, OpenAnyNpy(std::move(file)));
  if (!contents.fields.empty()) return OpenStructured(std::move(contents));
  // The values may be on any axis but the last, as in [3, H, W] and [batch, 3, points].
  const Shape& shape = contents.array.type().shape;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    HASHERY_RETURN_IF_ERROR(CheckNotTransposed(shape[axis], shape.back(), options));
  }
  return OpenArrayPoints(std::move(contents.array));
}

absl::StatusOr<OpenedPoints> OpenNpzPoints(const InputFile& file, const PointOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(const ArrayArchive archive, OpenNpz(file));
  const std::vector<std::string>& names = archive.names;
  const auto whole = names.size() == 1 ? names.begin() : std::ranges::find(names, "points");
  if (whole == names.end()) return OpenFieldArrays(archive);
  HASHERY_ASSIGN_OR_RETURN(auto member, archive.open_file(static_cast<int>(whole - names.begin())));
  return WithContext(OpenNpyPoints(std::move(member), options),
                     absl::StrCat("array ", Quoted(*whole)));
}

}  // namespace hashery::formats

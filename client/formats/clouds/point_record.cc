#include "client/formats/clouds/point_record.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "client/formats/arrays/values.h"
#include "client/formats/bytes/unaligned.h"
#include "client/formats/clouds/position_names.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

constexpr int64_t kLargestRecordBytes = 1 << 20;

}  // namespace

absl::StatusOr<PointRecord> PointRecord::Of(const std::vector<StoredField>& fields,
                                            bool big_endian) {
  PointRecord record;
  record.big_endian_ = big_endian;
  std::vector<Column>& columns = record.columns_;
  for (const StoredField& field : fields) {
    if (field.count > kLargestRecordBytes ||
        record.stored_bytes_ + field.bytes() > kLargestRecordBytes) {
      return InvalidArgument("a point takes more than ", kLargestRecordBytes, " bytes");
    }
    const std::string name = PlainName(field.name);
    const int64_t width = ByteWidth(field.dtype);
    const int64_t offset = record.stored_bytes_;
    const int64_t value = record.stored_values_;
    record.stored_bytes_ += field.bytes();
    record.stored_values_ += field.count;
    if (name == "_") continue;
    if (std::ssize(columns) + field.count > kMaxPointFields) {
      return InvalidArgument("a point has more than ", kMaxPointFields, " values");
    }
    if ((name == "rgb" || name == "rgba") && width == 4 && field.count == 1) {
      columns.push_back({"red", field.dtype, offset, value, 16});
      columns.push_back({"green", field.dtype, offset, value, 8});
      columns.push_back({"blue", field.dtype, offset, value, 0});
      continue;
    }
    if (width > 2 && field.dtype != DType::kFloat32) record.dtype_ = DType::kFloat64;
    for (int64_t i = 0; i < field.count; ++i) {
      columns.push_back({field.count == 1 ? name : absl::StrCat(name, "_", i), field.dtype,
                         offset + i * width, value + i});
    }
  }
  if (columns.empty()) return NoPosition({});
  return record;
}

OpenedPoints PointRecord::Describe() const {
  OpenedPoints opened{.dtype = dtype_};
  for (const Column& column : columns_) opened.columns.push_back(column.name);
  return opened;
}

void PointRecord::Put(const Column& column, DType dtype, const char* value, char* out) const {
  double number = 0;
  if (column.color_shift >= 0) {
    number = Load<uint32_t>(value) >> column.color_shift & 0xff;
  } else {
    number = dtype == DType::kFloat32 ? Load<float>(value) : LoadNumber(dtype, value);
  }
  if (dtype_ == DType::kFloat32) {
    Store(static_cast<float>(number), out);
  } else {
    Store(number, out);
  }
}

void PointRecord::Decode(absl::string_view records, Tensor& points) const {
  const int64_t out_width = ByteWidth(dtype_);
  char* out = points.data.data();
  std::array<char, 8> swapped{};
  for (; !records.empty(); records.remove_prefix(stored_bytes_)) {
    for (const Column& column : columns_) {
      const char* value = &records[column.offset];
      if (big_endian_) {
        std::reverse_copy(value, value + ByteWidth(column.dtype), swapped.begin());
        value = swapped.data();
      }
      Put(column, column.dtype, value, out);
      out += out_width;
    }
  }
}

absl::Status PointRecord::Parse(const Words& values, int64_t line, Tensor& points, int64_t index) {
  if (std::ssize(values) != stored_values_) {
    return InvalidArgument("line ", line, ": got ", values.size(),
                           values.size() == 1 ? " value" : " values", ", expected ", stored_values_,
                           " like the header");
  }
  const int64_t out_width = ByteWidth(dtype_);
  char* out = &points.data[index * columns_.size() * out_width];
  for (const Column& column : columns_) {
    // Some writers give an integer field a fraction, as in 255.000.
    const bool as_declared = column.color_shift >= 0 || IsFloat(column.dtype);
    const DType dtype = as_declared ? column.dtype : DType::kFloat64;
    std::array<char, 8> value{};
    const absl::Status status = numbers_.Parse(values[column.value], line, dtype, value.data());
    if (!status.ok()) {
      return WithContext(status, absl::StrCat("line ", line, ", ", ColumnField(column.name)));
    }
    Put(column, dtype, value.data(), out);
    out += out_width;
  }
  return absl::OkStatus();
}

}  // namespace hashery::formats

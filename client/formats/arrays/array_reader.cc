#include "client/formats/arrays/array_reader.h"

#include <algorithm>
#include <cstring>

#include "client/formats/arrays/values.h"
#include "engine/core/status.h"

namespace hashery::formats {

absl::StatusOr<ArrayReader> ArrayReader::OpenRaw(std::unique_ptr<ByteSource> source,
                                                 const TensorType& record) {
  if (source->size() % record.bytes() != 0) {
    return InvalidArgument("got ", source->size(), " bytes, expected a multiple of ",
                           record.bytes(), ", the length of one ", record.ToString(), " record");
  }
  ArrayLayout layout{.type = record.Times(source->size() / record.bytes())};
  return ArrayReader(std::move(source), std::move(layout));
}

absl::Status ArrayReader::MergeLeadingAxes(int64_t axes) {
  if (axes > 1 && layout_.fortran_order) {
    return InvalidArgument("got ", type().ToString(), " in Fortran order, expected C order; save ",
                           "numpy.ascontiguousarray of it");
  }
  Shape& shape = layout_.type.shape;
  for (; axes > 1; --axes) {
    shape[1] *= shape[0];
    shape.erase(shape.begin());
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> ArrayReader::Next(int64_t limit, DType dtype) {
  const int64_t count = std::min(limit, length() - position_);
  Tensor slice{.type = layout_.type};
  slice.type.shape.front() = count;
  slice.data.resize(slice.type.bytes());
  if (!slice.data.empty()) {
    const int64_t start = layout_.offset + position_ * (slice.type.bytes() / count);
    HASHERY_RETURN_IF_ERROR(layout_.fortran_order ? ReadTransposed(slice)
                                                  : source_->ReadAt(start, slice.data));
  }
  if (layout_.big_endian) {
    const int64_t width = ByteWidth(slice.type.dtype);
    for (auto value = slice.data.begin(); value != slice.data.end(); value += width) {
      std::reverse(value, value + width);
    }
  }
  return Convert(std::move(slice), dtype, std::exchange(position_, position_ + count));
}

// In Fortran order, the file holds one run of `length()` values for each element of a record.
absl::Status ArrayReader::ReadTransposed(Tensor& slice) {
  const Shape& shape = slice.type.shape;
  const int64_t width = ByteWidth(slice.type.dtype);
  const int64_t count = slice.length();
  const int64_t elements = slice.type.bytes() / count / width;
  std::string run(count * width, '\0');
  for (int64_t stored = 0; stored < elements; ++stored) {
    int64_t element = 0;
    for (int64_t axis = 1, rest = stored; axis < std::ssize(shape); rest /= shape[axis++]) {
      element = element * shape[axis] + rest % shape[axis];
    }
    HASHERY_RETURN_IF_ERROR(
        source_->ReadAt(layout_.offset + (stored * length() + position_) * width, run));
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(&slice.data[(i * elements + element) * width], &run[i * width], width);
    }
  }
  return absl::OkStatus();
}

}  // namespace hashery::formats

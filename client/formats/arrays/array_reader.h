#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "client/formats/bytes/byte_source.h"
#include "engine/core/tensor.h"

namespace hashery::formats {

// Where an array is in its file, and how it is stored.
struct ArrayLayout {
  TensorType type;  // With at least one axis.
  int64_t offset = 0;
  bool big_endian = false;
  bool fortran_order = false;
};

// Hands out a stored array in slices along its first axis, little-endian and in C order.
class ArrayReader {
 public:
  // A file that is nothing but little-endian values of type `record`.
  static absl::StatusOr<ArrayReader> OpenRaw(std::unique_ptr<ByteSource> source,
                                             const TensorType& record);

  ArrayReader(std::unique_ptr<ByteSource> source, ArrayLayout layout)
      : source_(std::move(source)), layout_(std::move(layout)) {}

  const TensorType& type() const { return layout_.type; }
  int64_t length() const { return layout_.type.shape.front(); }

  // Makes one axis of the first `axes`, as an image's rows follow each other. Call it before Next.
  absl::Status MergeLeadingAxes(int64_t axes);

  // The next `limit` records or fewer, converted to `dtype`. At the end there are none.
  absl::StatusOr<Tensor> Next(int64_t limit, DType dtype);

 private:
  absl::Status ReadTransposed(Tensor& slice);

  std::unique_ptr<ByteSource> source_;
  ArrayLayout layout_;
  int64_t position_ = 0;
};

}  // namespace hashery::formats

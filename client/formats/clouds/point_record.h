#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/clouds/point_sources.h"
#include "client/formats/text/line_reader.h"
#include "client/formats/text/number_parser.h"

// What PLY, PCD and structured arrays have in common: records of named and typed fields.

namespace hashery::formats {

struct StoredField {
  std::string name;  // "_" is padding.
  DType dtype = DType::kFloat32;
  int64_t count = 1;

  int64_t bytes() const { return count * ByteWidth(dtype); }
};

// Turns stored records into points: a packed colour as red, green and blue, and no padding.
// They are float32 if that holds every field exactly.
class PointRecord {
 public:
  static absl::StatusOr<PointRecord> Of(const std::vector<StoredField>& fields, bool big_endian);

  int64_t stored_bytes() const { return stored_bytes_; }
  TensorType point_type() const { return {dtype_, {std::ssize(columns_)}}; }
  // With all but the source and the notes.
  OpenedPoints Describe() const;

  // Fills `points` from as many binary records.
  void Decode(absl::string_view records, Tensor& points) const;
  // Fills one of `points` from a line's values.
  absl::Status Parse(const Words& values, int64_t line, Tensor& points, int64_t index);
  // Call after the last line.
  absl::Status FinishParsing() const { return numbers_.Finish(); }

 private:
  struct Column {
    std::string name;
    DType dtype;
    int64_t offset;
    int64_t value;         // Its position in a line.
    int color_shift = -1;  // Where its 8 bits are in a packed colour.
  };

  PointRecord() = default;
  void Put(const Column& column, DType dtype, const char* value, char* out) const;

  std::vector<Column> columns_;
  DType dtype_ = DType::kFloat32;
  bool big_endian_ = false;
  int64_t stored_bytes_ = 0;
  int64_t stored_values_ = 0;
  NumberParser numbers_{'.'};
};

// How a PCD header gives a dtype: F, I, U or B.
char PcdTypeLetter(DType dtype);
// PLY's name for a dtype, or nothing if it has none.
absl::string_view PlyTypeName(DType dtype);

}  // namespace hashery::formats

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/arrays/array_reader.h"
#include "client/formats/bytes/byte_source.h"
#include "client/formats/text/fields.h"
#include "engine/core/tensor.h"

// The formats behind PointReader, and the options that they share.

namespace hashery::formats {

inline constexpr int kMaxPointFields = 4096;
inline constexpr int64_t kLargestPointChunkBytes = int64_t{16} << 20;

struct PointOptions {
  // The values to a point in a raw file, and their type: float16, float32 or float64. Left out,
  // they are 5 for .pcd.bin or else 4, and float32, and a file whose values say otherwise is
  // refused.
  std::optional<int> fields;
  std::optional<DType> dtype;
  // The three columns that hold the position, where the file's names do not tell. Those of a file
  // without names are "field1", "field2" and so on.
  std::vector<std::string> xyz;
};

class PointSource {
 public:
  virtual ~PointSource() = default;
  // From 1 to `limit` points, or none at the end.
  virtual absl::StatusOr<Tensor> Next(int64_t limit) = 0;
  // From 0 to 1.
  virtual double fraction_read() const = 0;
  // As PointReader::withheld.
  virtual int64_t withheld() const { return 0; }
};

struct OpenedPoints {
  std::unique_ptr<PointSource> source;
  DType dtype = DType::kFloat64;
  std::vector<std::string> columns;  // In the source's order, until the position is put first.
  Fields order;           // From then on, where the source has each. Empty if it is there.
  bool has_names = true;  // False if the names are only those of their positions.
  std::vector<std::string> notes;
  // The columns that hold no number for each point, and the error for asking for each.
  std::map<std::string, absl::Status> left_out;
};

// `path` tells a .pcd.bin from a .bin.
absl::StatusOr<OpenedPoints> OpenRawPoints(std::unique_ptr<ByteSource> file, absl::string_view path,
                                           const PointOptions& options);
// [points, values], or with more axes before the values, as an image has.
absl::StatusOr<OpenedPoints> OpenArrayPoints(ArrayReader array);
absl::StatusOr<OpenedPoints> OpenNpyPoints(std::unique_ptr<ByteSource> file,
                                           const PointOptions& options);
absl::StatusOr<OpenedPoints> OpenNpzPoints(const InputFile& file, const PointOptions& options);
// Only this one puts the position first by itself.
absl::StatusOr<OpenedPoints> OpenTextPoints(std::unique_ptr<ByteSource> file,
                                            const PointOptions& options);
absl::StatusOr<OpenedPoints> OpenPly(std::unique_ptr<ByteSource> file);
absl::StatusOr<OpenedPoints> OpenPcd(std::unique_ptr<ByteSource> file);
// LAS and LAZ.
absl::StatusOr<OpenedPoints> OpenLas(std::unique_ptr<ByteSource> file);

// A format whose header gives the number of points.
class CountedPoints : public PointSource {
 public:
  absl::StatusOr<Tensor> Next(int64_t limit) final;
  double fraction_read() const final;

 protected:
  // `point` is the type of one point, and `stored_bytes` what it takes in the file.
  CountedPoints(int64_t count, TensorType point, int64_t stored_bytes);

  int64_t count() const { return count_; }
  // Of the first point that Read is asked for.
  int64_t position() const { return position_; }

  // Fills `points`, whose size is set.
  virtual absl::Status Read(Tensor& points) = 0;
  // Checks whatever follows the last point.
  virtual absl::Status Finish() { return absl::OkStatus(); }

 private:
  int64_t count_;
  TensorType point_;
  int64_t stored_bytes_;
  int64_t position_ = 0;
  bool finished_ = false;
};

// The error for a file that has fewer points, or other `things`, than its header says.
absl::Status TooFew(uint64_t promised, int64_t present, absl::string_view things = "points");

// Refuses unnamed values whose columns must be the points, unless `options` says which hold x, y,
// z.
absl::Status CheckNotTransposed(int64_t rows, int64_t width, const PointOptions& options);

// For the bytes from `begin` to `end`, which follow the counted points. Fails if they are whole
// points, and adds a note if they are anything else but padding.
absl::Status CheckUnreadBytes(ByteSource& file, int64_t begin, int64_t end, int64_t point_bytes,
                              std::vector<std::string>& notes);

// The name of a column that has none, by its position from 0.
std::string PositionalName(int64_t position);
// A name as PointReader gives it: "Scalar_Intensity" is "intensity", and "#X (m)" is "x".
std::string PlainName(absl::string_view name);

}  // namespace hashery::formats

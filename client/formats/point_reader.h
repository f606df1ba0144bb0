#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/clouds/bounds.h"
#include "engine/core/tensor.h"

// Reads raw .bin, .npy, .npz, PLY, PCD, LAS, LAZ and delimited text. docs/files.md gives the rules.

namespace hashery::formats {

inline constexpr int kMaxPointFields = 4096;

struct PointOptions {
  // The values to a point in a raw file, and their type, float32 or float64. Left out, they are 5
  // for .pcd.bin or else 4, and float32, and a file whose values say otherwise is refused.
  std::optional<int> fields;
  std::optional<DType> dtype;
  // The three columns that hold the position, where the file's names do not tell. Those of a file
  // without names are "field1", "field2" and so on.
  std::vector<std::string> xyz;
};

struct PointSummary {
  int64_t count = 0;  // With those that are not finite.
  Bounds bounds;
};

// Hands out a file's points in chunks. Its memory follows the chunk, not the file. Every error and
// note starts with the file's name.
class PointReader {
 public:
  static constexpr int64_t kLargestChunkBytes = int64_t{16} << 20;

  // Hears how many of the file's bytes have been read. An error from it stops the work.
  using Progress = std::function<absl::Status(int64_t done, int64_t total)>;

  // Reads the header, and finds a binary file that is cut short at once. "-" is standard input,
  // which is raw if `fields` or `dtype` is given.
  static absl::StatusOr<PointReader> Open(const std::string& path,
                                          const PointOptions& options = {});

  PointReader(PointReader&&) noexcept;
  PointReader& operator=(PointReader&&) noexcept;
  ~PointReader();

  // float32 or float64.
  DType dtype() const;
  // The name of each value of a point, in lower case: x, y, z, and then such as intensity, red,
  // green and blue. One that the file does not name is "field4", "field5" and so on.
  const std::vector<std::string>& columns() const;
  // What a user should know of how the file was understood.
  const std::vector<std::string>& notes() const;

  // From now on a point is x, y, z and these features, in this order. Case does not matter. A file
  // that does not name its columns gives those that follow the position.
  absl::Status SelectFeatures(const std::vector<std::string>& names);

  // Reads the whole file without keeping it, so that every fault shows, and then rewinds.
  absl::StatusOr<PointSummary> Check(const Progress& progress = nullptr);

  // The next points, as [n, columns]: at most `limit`, and at most kLargestChunkBytes. At the end
  // there are none.
  absl::StatusOr<Tensor> Next(int64_t limit = INT64_MAX);
  // All the points that are left, or kResourceExhausted once they pass `byte_limit`.
  absl::StatusOr<Tensor> ReadAll(int64_t byte_limit, const Progress& progress = nullptr);
  // Goes back to the first point, even of a pipe.
  absl::Status Rewind();

  // How many of the points since the start a LAS file flags as withheld. Their positions are NaN,
  // so they are left out of any voxel while the others keep their numbers.
  int64_t withheld() const;

  // How far Next has come. At the end the two are equal.
  int64_t bytes_read() const;
  int64_t bytes_total() const;

 private:
  struct State;

  explicit PointReader(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace hashery::formats

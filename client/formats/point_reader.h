#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/clouds/bounds.h"
#include "client/formats/clouds/point_sources.h"
#include "engine/core/tensor.h"

// Reads raw .bin, .npy, .npz, PLY, PCD, LAS, LAZ and delimited text. docs/files.md gives the rules.

namespace hashery::formats {

struct PointSummary {
  int64_t count = 0;  // With those that are not finite.
  Bounds bounds;
};

// Hands out a file's points in chunks. Its memory follows the chunk, not the file. Every error and
// note starts with the file's name.
class PointReader {
 public:
  static constexpr int64_t kLargestChunkBytes = kLargestPointChunkBytes;

  // Is called with how many of the file's bytes have been read. An error from it stops the work.
  using Progress = std::function<absl::Status(int64_t done, int64_t total)>;

  // Reads the header, and finds a binary file that is cut short at once. "-" is standard input,
  // which is raw if `fields` or `dtype` is given.
  static absl::StatusOr<PointReader> Open(const std::string& path,
                                          const PointOptions& options = {});

  // float32 or float64.
  DType dtype() const { return opened_.dtype; }
  // The name of each value of a point, in lower case: x, y, z, and then such as intensity, red,
  // green and blue. One that the file does not name is "field4", "field5" and so on.
  const std::vector<std::string>& columns() const { return columns_; }
  // What a user should know of how the file was understood.
  const std::vector<std::string>& notes() const { return notes_; }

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
  int64_t withheld() const { return opened_.source->withheld(); }

  // How far Next has come. At the end the two are equal.
  int64_t bytes_read() const;
  int64_t bytes_total() const { return file_->size(); }

 private:
  PointReader() = default;
  absl::StatusOr<OpenedPoints> OpenAgain() const;
  // The position in the source of x, y, z and each feature.
  absl::StatusOr<Fields> FindFeatures(const std::vector<std::string>& features);
  void AddNote(absl::string_view note);

  std::string path_;
  std::string name_;
  PointOptions options_;
  std::unique_ptr<InputFile> file_;
  OpenedPoints opened_;
  std::vector<std::string> notes_;
  std::vector<std::string> columns_;
  Fields picked_;  // Empty for all.
  bool has_started_ = false;
  absl::Status failure_;  // A source is not asked again after an error.
};

}  // namespace hashery::formats

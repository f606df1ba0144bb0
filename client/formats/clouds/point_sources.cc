#include "client/formats/clouds/point_sources.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "client/formats/clouds/position_names.h"
#include "engine/core/internal/point_checks.h"
#include "engine/core/status.h"

namespace hashery::formats {

CountedPoints::CountedPoints(int64_t count, TensorType point, int64_t stored_bytes)
    : count_(count), point_(std::move(point)), stored_bytes_(stored_bytes) {}

absl::StatusOr<Tensor> CountedPoints::Next(int64_t limit) {
  const int64_t length =
      std::min({limit, count_ - position_, kLargestPointChunkBytes / stored_bytes_});
  Tensor points{point_.Times(length), std::string(length * point_.bytes(), '\0')};
  if (length > 0) HASHERY_RETURN_IF_ERROR(Read(points));
  position_ += length;
  if (position_ == count_ && !std::exchange(finished_, true)) HASHERY_RETURN_IF_ERROR(Finish());
  return points;
}

double CountedPoints::fraction_read() const {
  return count_ == 0 ? 1 : static_cast<double>(position_) / static_cast<double>(count_);
}

absl::Status TooFew(uint64_t promised, int64_t present, absl::string_view things) {
  return InvalidArgument("cut short, or its header is wrong: ", Grouped(promised), " ", things,
                         " promised, ", Grouped(present), " present");
}

absl::Status CheckNotTransposed(int64_t rows, int64_t width, const PointOptions& options) {
  if (!options.xyz.empty() || !LooksTransposed(rows, width, 3, 3)) return absl::OkStatus();
  return InvalidArgument("got ", rows, " rows of ", width,
                         " values, which looks transposed; save it ",
                         "with each point's values side by side, or if it has them so, pass --xyz ",
                         "field1,field2,field3");
}

absl::Status CheckUnreadBytes(ByteSource& file, int64_t begin, int64_t end, int64_t point_bytes,
                              std::vector<std::string>& notes) {
  if (end - begin < point_bytes) return absl::OkStatus();
  HASHERY_ASSIGN_OR_RETURN(const std::string start,
                           file.ReadUpTo(begin, std::min<int64_t>(end - begin, 1 << 16)));
  if (start.find_first_not_of('\0') == std::string::npos) return absl::OkStatus();
  if ((end - begin) % point_bytes == 0) {
    return InvalidArgument(
        "its header is wrong: ", Grouped((end - begin) / point_bytes),
        " more points follow those that it counts; correct the count, or cut the "
        "file to ",
        Grouped(begin), " bytes");
  }
  notes.push_back(absl::StrCat("ignored ", Grouped(end - begin),
                               " bytes after the points, which are no whole number of points"));
  return absl::OkStatus();
}

std::string PositionalName(int64_t position) {
  return position < 3 ? std::string(1, "xyz"[position]) : FieldName(position);
}

std::string PlainName(absl::string_view name) {
  const std::string lower = absl::AsciiStrToLower(name);
  absl::string_view plain = absl::StripPrefix(lower, "#");
  const absl::string_view word = plain.substr(0, plain.find_first_of(" [("));
  if (word == "x" || word == "y" || word == "z") return std::string(word);
  // CloudCompare's and MeshLab's prefixes.
  for (const absl::string_view prefix : {"scalar_", "diffuse_"}) {
    if (plain.size() > prefix.size() + 1) absl::ConsumePrefix(&plain, prefix);
  }
  if (plain == "r") return "red";
  if (plain == "g") return "green";
  if (plain == "b") return "blue";
  return std::string(plain);
}

}  // namespace hashery::formats

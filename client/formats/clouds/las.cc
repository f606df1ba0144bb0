#include "client/formats/clouds/las.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "client/formats/bytes/unaligned.h"
#include "client/formats/clouds/byte_cursor.h"
#include "client/formats/clouds/point_sources.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

// Offsets in the header.
constexpr int kEncodingAt = 6;
constexpr int kVersionAt = 24;
constexpr int kHeaderBytesAt = 94;
constexpr int kPointsBeginAt = 96;
constexpr int kRecordCountAt = 100;
constexpr int kPointFormatAt = 104;
constexpr int kRecordBytesAt = 105;
constexpr int kLegacyCountAt = 107;
constexpr int kScaleAt = 131;
constexpr int kOffsetAt = 155;
constexpr int kWaveformsBeginAt = 227;
constexpr int kLaterRecordsBeginAt = 235;
constexpr int kLaterRecordCountAt = 243;
constexpr int kCountAt = 247;

// Offsets in a variable length record.
constexpr int kOwnerAt = 2;
constexpr int kLengthAt = 20;

// By minor version. Some writers leave out the field that 1.3 added.
constexpr std::array<int, 6> kLeastHeaderBytes = {227, 227, 227, 227, 375, 393};
constexpr int kLongestHeaderBytes = kLeastHeaderBytes.back();

// By point format.
constexpr std::array<int, 11> kLeastRecordBytes = {20, 28, 26, 34, 57, 63, 30, 36, 38, 59, 67};
constexpr std::array<int, 11> kColorOffsets = {0, 0, 20, 28, 0, 28, 0, 30, 30, 0, 30};

absl::Status ParsePointLayout(const std::string& bytes, LasHeader& header) {
  const int format = Load<uint8_t>(&bytes[kPointFormatAt]);
  header.is_compressed = (format & 0xc0) != 0;
  header.point_format = format & 0x3f;
  if (header.point_format >= std::ssize(kLeastRecordBytes)) {
    return InvalidArgument("got point format ", header.point_format, ", expected 0 to 10");
  }
  header.record_bytes = Load<uint16_t>(&bytes[kRecordBytesAt]);
  if (const int least = kLeastRecordBytes[header.point_format]; header.record_bytes < least) {
    return InvalidArgument("got records of ", header.record_bytes, " bytes, expected at least ",
                           least, " for point format ", header.point_format);
  }
  header.scale = Load<Position>(&bytes[kScaleAt]);
  header.offset = Load<Position>(&bytes[kOffsetAt]);
  for (int axis = 0; axis < 3; ++axis) {
    if (!std::isnormal(header.scale[axis]) || !std::isfinite(header.offset[axis])) {
      return InvalidArgument("got the scale ", header.scale[axis], " and offset ",
                             header.offset[axis], " for ", PositionalName(axis),
                             ", expected finite numbers and a scale other than 0");
    }
  }
  return absl::OkStatus();
}

// Only LAZ needs anything from the records before the points.
absl::Status FindCompression(ByteCursor records, uint32_t count, LasHeader& header) {
  for (std::array<char, 54> start{}; count > 0; --count) {
    HASHERY_RETURN_IF_ERROR(records.Read(start));
    std::string body(Load<uint16_t>(&start[kLengthAt]), '\0');
    HASHERY_RETURN_IF_ERROR(records.Read(body));
    if (!absl::StartsWith({&start[kOwnerAt], 16}, "laszip encoded")) continue;
    if (!header.compression.empty()) return InvalidArgument("two describe the compression");
    header.compression = std::move(body);
  }
  return absl::OkStatus();
}

absl::Status CheckLaterRecords(ByteCursor records, uint32_t count) {
  for (std::array<char, 60> start{}; count > 0; --count) {
    HASHERY_RETURN_IF_ERROR(records.Read(start));
    HASHERY_RETURN_IF_ERROR(records.Skip(
        static_cast<int64_t>(std::min<uint64_t>(Load<uint64_t>(&start[kLengthAt]), INT64_MAX))));
  }
  return absl::OkStatus();
}

// From 1.4 on there are two counts. Where they differ, the standard has readers take the older one.
uint64_t ChooseCount(const std::string& bytes, int minor_version, std::vector<std::string>& notes) {
  const uint64_t legacy = Load<uint32_t>(&bytes[kLegacyCountAt]);
  const uint64_t count = minor_version >= 4 ? Load<uint64_t>(&bytes[kCountAt]) : 0;
  if (legacy != 0 && count != 0 && legacy != count) {
    notes.push_back(absl::StrCat("the header counts both ", legacy, " and ", count,
                                 " points; took the first, as the LAS standard says"));
  }
  return legacy != 0 ? legacy : count;
}

// Sets the count, and where the points end.
absl::Status ParseExtent(const std::string& bytes, int minor_version, ByteSource& file,
                         LasHeader& header) {
  const uint64_t count = ChooseCount(bytes, minor_version, header.notes);
  header.points_end = file.size();
  const auto end_at = [&](int field) {
    const auto begin = Load<int64_t>(&bytes[field]);
    if (begin >= header.points_begin) header.points_end = std::min(header.points_end, begin);
    return std::clamp<int64_t>(begin, 0, file.size());
  };
  const bool has_waveforms = minor_version >= 3 && (bytes[kEncodingAt] & 2) != 0;
  if (has_waveforms) end_at(kWaveformsBeginAt);
  const uint32_t later = minor_version >= 4 ? Load<uint32_t>(&bytes[kLaterRecordCountAt]) : 0;
  const int64_t later_begin = later > 0 ? end_at(kLaterRecordsBeginAt) : file.size();

  const int64_t present = (header.points_end - header.points_begin) / header.record_bytes;
  if (!header.is_compressed && count > static_cast<uint64_t>(present)) {
    return TooFew(count, present);
  }
  if (count > INT64_MAX) return InvalidArgument("the header's count, ", count, ", is too large");
  header.count = static_cast<int64_t>(count);
  return WithContext(CheckLaterRecords({file, later_begin, file.size()}, later),
                     "the records after the points");
}

class LasPoints final : public CountedPoints {
 public:
  LasPoints(std::unique_ptr<ByteSource> file, const LasHeader& header)
      : CountedPoints(header.count, header.point_type(), header.record_bytes),
        file_(std::move(file)),
        header_(header) {}

  int64_t withheld() const override { return withheld_; }

 private:
  absl::Status Read(Tensor& points) override {
    const int64_t stride = header_.record_bytes;
    std::string records(points.length() * stride, '\0');
    HASHERY_RETURN_IF_ERROR(file_->ReadAt(header_.points_begin + position() * stride, records));
    const int color_offset = header_.color_offset();
    char* out = points.data.data();
    for (int64_t i = 0; i < points.length(); ++i) {
      const char* record = &records[i * stride];
      const bool is_withheld = (record[15] & (header_.is_extended() ? 0x04 : 0x80)) != 0;
      withheld_ += is_withheld ? 1 : 0;
      header_.Put({.position = Load<std::array<int32_t, 3>>(record),
                   .intensity = Load<uint16_t>(record + 12),
                   .color = Load<std::array<uint16_t, 3>>(record + color_offset),
                   .classification =
                       static_cast<uint8_t>(header_.is_extended() ? record[16] : record[15] & 0x1f),
                   .is_withheld = is_withheld},
                  out);
    }
    return absl::OkStatus();
  }

  std::unique_ptr<ByteSource> file_;
  LasHeader header_;
  int64_t withheld_ = 0;
};

}  // namespace

int LasHeader::color_offset() const { return kColorOffsets[point_format]; }

void LasHeader::Put(const LasPoint& point, char*& out) const {
  const auto put = [&out](double value) {
    Store(value, out);
    out += sizeof(value);
  };
  for (int axis = 0; axis < 3; ++axis) {
    put(point.is_withheld ? NAN : point.position[axis] * scale[axis] + offset[axis]);
  }
  put(point.intensity);
  if (color_offset() != 0) std::ranges::for_each(point.color, put);
  put(point.classification);
}

absl::StatusOr<LasHeader> ReadLasHeader(ByteSource& file) {
  HASHERY_ASSIGN_OR_RETURN(std::string bytes, file.ReadUpTo(0, kLongestHeaderBytes));
  if (!absl::StartsWith(bytes, "LASF")) {
    return InvalidArgument("not a LAS or LAZ file: it starts with ", Quoted(bytes.substr(0, 16)));
  }
  if (std::ssize(bytes) < kLeastHeaderBytes[0])
    return InvalidArgument("cut short inside the header");
  const int major = Load<uint8_t>(&bytes[kVersionAt]);
  const int minor = Load<uint8_t>(&bytes[kVersionAt + 1]);
  if (major != 1 || minor >= std::ssize(kLeastHeaderBytes)) {
    return InvalidArgument("got LAS version ", major, ".", minor, ", expected 1.0 to 1.5");
  }
  LasHeader header;
  const int header_bytes = Load<uint16_t>(&bytes[kHeaderBytesAt]);
  header.points_begin = Load<uint32_t>(&bytes[kPointsBeginAt]);
  const int least = kLeastHeaderBytes[minor];
  if (header_bytes < least || header.points_begin < header_bytes) {
    return InvalidArgument("got a header of ", header_bytes, " bytes and points from byte ",
                           header.points_begin, ", expected at least ", least,
                           " bytes and the points after them");
  }
  if (header.points_begin > file.size()) {
    return InvalidArgument("cut short: the points start at byte ", header.points_begin,
                           ", and the file has ", file.size());
  }
  // What a shorter header lacks reads as zero.
  bytes.resize(std::min(header_bytes, kLongestHeaderBytes));
  bytes.resize(kLongestHeaderBytes);
  HASHERY_RETURN_IF_ERROR(ParsePointLayout(bytes, header));
  HASHERY_RETURN_IF_ERROR(ParseExtent(bytes, minor, file, header));
  if (header.is_compressed) {
    HASHERY_RETURN_IF_ERROR(
        WithContext(FindCompression({file, header_bytes, header.points_begin},
                                    Load<uint32_t>(&bytes[kRecordCountAt]), header),
                    "the records before the points"));
  }
  return header;
}

absl::StatusOr<OpenedPoints> OpenLas(std::unique_ptr<ByteSource> file) {
  HASHERY_ASSIGN_OR_RETURN(const LasHeader header, ReadLasHeader(*file));
  OpenedPoints opened{.columns = {"x", "y", "z", "intensity", "classification"},
                      .notes = header.notes};
  if (header.color_offset() != 0) {
    opened.columns.insert(opened.columns.end() - 1, {"red", "green", "blue"});
  }
  if (header.is_compressed && header.count > 0) {
    HASHERY_ASSIGN_OR_RETURN(opened.source, OpenLaz(std::move(file), header));
    return opened;
  }
  HASHERY_RETURN_IF_ERROR(CheckUnreadBytes(*file,
                                           header.points_begin + header.count * header.record_bytes,
                                           header.points_end, header.record_bytes, opened.notes));
  opened.source = std::make_unique<LasPoints>(std::move(file), header);
  return opened;
}

}  // namespace hashery::formats

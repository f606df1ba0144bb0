// The points of a PCD file. An organised cloud is its rows one after another, with its NaNs.

#include <array>
#include <cstring>
#include <utility>

#include "client/formats/bytes/unaligned.h"
#include "client/formats/clouds/lzf_stream.h"
#include "client/formats/clouds/pcd_header.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

class PcdPoints final : public CountedPoints {
 public:
  PcdPoints(std::unique_ptr<ByteSource> file, WordReader lines, PcdHeader header,
            PointRecord record)
      : CountedPoints(header.count, record.point_type(), record.stored_bytes()),
        file_(std::move(file)),
        lines_(std::move(lines)),
        bytes_(*file_, lines_.offset(), file_->size()),
        header_(std::move(header)),
        record_(std::move(record)) {}

  absl::Status Start(std::vector<std::string>& notes) {
    if (is_text()) return absl::OkStatus();
    if (header_.encoding == PcdHeader::Encoding::kCompressed) {
      return count() == 0 ? absl::OkStatus() : FindRuns();
    }
    const int64_t stride = record_.stored_bytes();
    const int64_t present = bytes_.remaining() / stride;
    if (count() > present) return TooFew(count(), present);
    return CheckUnreadBytes(*file_, bytes_.offset() + count() * stride, file_->size(), stride,
                            notes);
  }

 private:
  // Compressed data holds one field of every point, and then the next field.
  struct Run {
    LzfStream stream;
    int64_t offset;  // In a record.
    int64_t bytes;
  };

  bool is_text() const { return header_.encoding == PcdHeader::Encoding::kAscii; }

  absl::Status FindRuns() {
    std::array<char, 8> sizes{};
    HASHERY_RETURN_IF_ERROR(bytes_.Read(sizes));
    const int64_t compressed = Load<uint32_t>(sizes.data());
    const int64_t expanded = Load<uint32_t>(&sizes[4]);
    if (compressed > bytes_.remaining()) {
      return TooFew(compressed, bytes_.remaining(), "compressed bytes");
    }
    // PCL leaves padding out of the data, and other writers keep it.
    int64_t unpadded = 0;
    for (const StoredField& field : header_.fields) {
      if (field.name != "_") unpadded += field.bytes();
    }
    const int64_t stride = expanded / count();
    if (expanded % count() != 0 || (stride != unpadded && stride != record_.stored_bytes())) {
      if (stride < unpadded) return TooFew(count(), expanded / unpadded);
      return InvalidArgument("the data expands to ", expanded, " bytes, expected ",
                             count() * unpadded, " for the header's ", count(), " points");
    }
    LzfStream stream(ByteCursor(*file_, bytes_.offset(), bytes_.offset() + compressed));
    int64_t offset = 0;
    int64_t to_next_run = 0;
    for (const StoredField& field : header_.fields) {
      if (field.name != "_" && field.count > 0) {
        HASHERY_RETURN_IF_ERROR(stream.Skip(std::exchange(to_next_run, 0)));
        runs_.push_back({stream, offset, field.bytes()});
      }
      if (field.name != "_" || stride != unpadded) to_next_run += count() * field.bytes();
      offset += field.bytes();
    }
    HASHERY_RETURN_IF_ERROR(stream.Skip(to_next_run));
    if (stream.at_end()) return absl::OkStatus();
    return InvalidArgument("the compressed data is damaged: it expands to more than ", expanded,
                           " bytes");
  }

  absl::Status Read(Tensor& points) override {
    if (is_text()) return ReadLines(points);
    const int64_t stride = record_.stored_bytes();
    std::string records(points.length() * stride, '\0');
    if (runs_.empty()) HASHERY_RETURN_IF_ERROR(bytes_.Read(records));
    for (std::string values; Run & run : runs_) {
      values.resize(points.length() * run.bytes);
      HASHERY_RETURN_IF_ERROR(run.stream.Read(values));
      for (int64_t i = 0; i < points.length(); ++i) {
        std::memcpy(&records[i * stride + run.offset], &values[i * run.bytes], run.bytes);
      }
    }
    record_.Decode(records, points);
    return absl::OkStatus();
  }

  absl::Status ReadLines(Tensor& points) {
    for (int64_t i = 0; i < points.length(); ++i) {
      HASHERY_ASSIGN_OR_RETURN(const bool more, lines_.Next());
      if (!more) return TooFew(count(), position() + i);
      HASHERY_RETURN_IF_ERROR(record_.Parse(lines_.words(), lines_.line_number(), points, i));
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    if (!is_text()) return absl::OkStatus();
    HASHERY_RETURN_IF_ERROR(record_.FinishParsing());
    return lines_.ExpectEnd();
  }

  std::unique_ptr<ByteSource> file_;
  WordReader lines_;
  ByteCursor bytes_;
  PcdHeader header_;
  PointRecord record_;
  std::vector<Run> runs_;
};

}  // namespace

absl::StatusOr<OpenedPoints> OpenPcd(std::unique_ptr<ByteSource> file) {
  WordReader lines(*file);
  HASHERY_ASSIGN_OR_RETURN(PcdHeader header, ReadPcdHeader(lines));
  HASHERY_ASSIGN_OR_RETURN(PointRecord record,
                           PointRecord::Of(header.fields, /*big_endian=*/false));
  OpenedPoints opened = record.Describe();
  auto points = std::make_unique<PcdPoints>(std::move(file), std::move(lines), std::move(header),
                                            std::move(record));
  HASHERY_RETURN_IF_ERROR(points->Start(opened.notes));
  opened.source = std::move(points);
  return opened;
}

}  // namespace hashery::formats

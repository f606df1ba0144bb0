#include <utility>

#include "client/formats/bytes/unaligned.h"
#include "client/formats/clouds/las_header.h"
#include "client/formats/clouds/point_sources.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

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

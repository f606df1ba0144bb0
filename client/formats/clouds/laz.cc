#include <laszip_api.h>

#include <istream>
#include <optional>
#include <streambuf>
#include <utility>

#include "absl/strings/escaping.h"
#include "client/formats/bytes/unaligned.h"
#include "client/formats/clouds/byte_cursor.h"
#include "client/formats/clouds/las.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

// LASzip's record: these fields, and then a type, a size and a version for each part of a point.
constexpr int kCompressorAt = 0;
constexpr int kChunkPointsAt = 12;
constexpr int kItemCountAt = 32;
constexpr int kItemsAt = 34;
constexpr int kItemBytes = 6;

enum Compressor : uint8_t { kUnchunked = 1, kChunked, kLayered };
constexpr uint32_t kVaryingChunks = UINT32_MAX;

// The types of the items of each point format, as LASzip numbers them, and then of its extra bytes.
constexpr std::array<std::array<uint16_t, 5>, 11> kItemTypes = {{{6, 0},
                                                                 {6, 7, 0},
                                                                 {6, 8, 0},
                                                                 {6, 7, 8, 0},
                                                                 {6, 7, 9, 0},
                                                                 {6, 7, 8, 9, 0},
                                                                 {10, 14},
                                                                 {10, 11, 14},
                                                                 {10, 12, 14},
                                                                 {10, 13, 14},
                                                                 {10, 12, 13, 14}}};

constexpr int kExtraBytes = 0;
constexpr int kExtendedPoint = 10;
constexpr int kExtraLayers = 14;  // Extra bytes, each in a layer of its own.
// From kExtendedPoint on: the point, its colour, its colour with infrared, and its waveform.
constexpr std::array<int, 4> kLayersOfItem = {9, 1, 2, 1};

absl::Status CheckCompression(const LasHeader& header) {
  const std::string& record = header.compression;
  if (record.empty()) return InvalidArgument("it is compressed, but has no LASzip record");
  absl::Status damaged = InvalidArgument("its LASzip record is damaged, or of a newer kind");
  if (record.size() < kItemsAt + kItemBytes) return damaged;
  const int compressor = Load<uint16_t>(&record[kCompressorAt]);
  const int items = Load<uint16_t>(&record[kItemCountAt]);
  const auto& types = kItemTypes[header.point_format];
  if (compressor < kUnchunked || compressor > kLayered ||
      (compressor == kLayered) != header.is_extended() || items > std::ssize(types) ||
      std::ssize(record) != kItemsAt + items * kItemBytes) {
    return damaged;
  }
  for (int i = 0; i < items; ++i) {
    const char* item = &record[kItemsAt + i * kItemBytes];
    const int version = Load<uint16_t>(item + 4);
    const bool follows_extra_bytes =
        i > 0 && (types[i - 1] == kExtraBytes || types[i - 1] == kExtraLayers);
    if (Load<uint16_t>(item) != types[i] || version == 0 || follows_extra_bytes) return damaged;
  }
  return absl::OkStatus();
}

// The table of chunks comes after the points, so it is what a file that is cut short lacks. Returns
// where it starts, or nothing for the oldest compressor, which has none.
absl::StatusOr<std::optional<int64_t>> FindChunkTable(ByteSource& file, const LasHeader& header) {
  if (Load<uint16_t>(&header.compression[kCompressorAt]) == kUnchunked) return std::nullopt;
  std::array<char, 8> bytes{};
  HASHERY_RETURN_IF_ERROR(file.ReadAt(header.points_begin, bytes));
  // A writer that cannot seek puts the place at the end.
  if (Load<int64_t>(bytes.data()) == -1) {
    HASHERY_RETURN_IF_ERROR(file.ReadAt(file.size() - 8, bytes));
  }
  const auto table = Load<int64_t>(bytes.data());
  if (table < header.points_begin + 8) {
    return InvalidArgument("it has no table of chunks, so its writer did not finish");
  }
  if (table > file.size() - 8) {
    return InvalidArgument("cut short: the points end at byte ", table, ", and the file has ",
                           file.size());
  }
  HASHERY_RETURN_IF_ERROR(file.ReadAt(table, bytes));
  const uint64_t chunks = Load<uint32_t>(&bytes[4]);
  // A chunk starts with one point that is not compressed. A last one may be empty.
  const uint64_t most_chunks = (table - header.points_begin) / header.record_bytes + 1;
  if (Load<uint32_t>(bytes.data()) != 0 || chunks == 0 || chunks > most_chunks) {
    return InvalidArgument("its table of chunks is damaged");
  }
  const uint64_t chunk_points = Load<uint32_t>(&header.compression[kChunkPointsAt]);
  if (chunk_points != kVaryingChunks &&
      static_cast<uint64_t>(header.count) > chunks * chunk_points) {
    return InvalidArgument("its header is wrong: ", header.count, " points promised, at most ",
                           chunks * chunk_points, " present");
  }
  return table;
}

// In the formats from 6 on, a chunk is a plain point, its count, the size of each layer, and the
// layers. So the file's structure and count can be checked without decompressing it.
absl::Status CheckLayers(ByteCursor chunks, const LasHeader& header) {
  int64_t layers = 0;
  for (size_t at = kItemsAt; at < header.compression.size(); at += kItemBytes) {
    const int type = Load<uint16_t>(&header.compression[at]);
    layers += type == kExtraLayers ? Load<uint16_t>(&header.compression[at + 2])
                                   : kLayersOfItem[type - kExtendedPoint];
  }
  const uint32_t chunk_points = Load<uint32_t>(&header.compression[kChunkPointsAt]);
  int64_t count = 0;
  for (std::string start(header.record_bytes + 4 + 4 * layers, '\0'); chunks.remaining() > 0;) {
    const int64_t begin = chunks.offset();
    const auto damaged = [begin] {
      return InvalidArgument("the chunk at byte ", begin, " is damaged");
    };
    if (std::ssize(start) > chunks.remaining()) return damaged();
    HASHERY_RETURN_IF_ERROR(chunks.Read(start));
    const char* numbers = &start[header.record_bytes];
    int64_t bytes = 0;
    for (int64_t i = 1; i <= layers; ++i) bytes += Load<uint32_t>(numbers + 4 * i);
    if (!chunks.Skip(bytes).ok()) return damaged();
    const auto points = Load<uint32_t>(numbers);
    const bool may_be_short = chunk_points == kVaryingChunks || chunks.remaining() == 0;
    if (points > chunk_points || (points < chunk_points && !may_be_short)) return damaged();
    count += points;
  }
  if (count < header.count) return TooFew(header.count, count);
  if (count == header.count) return absl::OkStatus();
  return InvalidArgument("its header is wrong: ", header.count, " points promised, ", count,
                         " present");
}

// LASzip reads from a std::istream.
class SourceBuffer final : public std::streambuf {
 public:
  explicit SourceBuffer(std::unique_ptr<ByteSource> source) : source_(std::move(source)) {}

  int64_t offset() const { return next_offset_ - (egptr() - gptr()); }
  const absl::Status& failure() const { return failure_; }

 private:
  int_type underflow() override {
    auto bytes = source_->ReadUpTo(next_offset_, 1 << 16);
    failure_.Update(bytes.status());
    if (!bytes.ok() || bytes->empty()) return traits_type::eof();
    bytes_ = *std::move(bytes);
    next_offset_ += std::ssize(bytes_);
    setg(bytes_.data(), bytes_.data(), bytes_.data() + bytes_.size());
    return traits_type::to_int_type(bytes_.front());
  }

  pos_type seekoff(off_type distance, std::ios::seekdir from, std::ios::openmode mode) override {
    if (from == std::ios::cur && distance == 0) return offset();
    if (from == std::ios::beg) return seekpos(distance, mode);
    return seekpos((from == std::ios::cur ? offset() : source_->size()) + distance, mode);
  }

  pos_type seekpos(pos_type position, std::ios::openmode /*mode*/) override {
    if (position < 0 || position > source_->size()) return -1;
    next_offset_ = position;
    setg(nullptr, nullptr, nullptr);
    return position;
  }

  std::unique_ptr<ByteSource> source_;
  std::string bytes_;
  int64_t next_offset_ = 0;
  absl::Status failure_;
};

class LazPoints final : public CountedPoints {
 public:
  LazPoints(std::unique_ptr<ByteSource> file, const LasHeader& header, std::optional<int64_t> end)
      : CountedPoints(header.count, header.point_type(), header.record_bytes),
        buffer_(std::move(file)),
        header_(header),
        end_(end) {}
  LazPoints(const LazPoints&) = delete;
  LazPoints& operator=(const LazPoints&) = delete;

  ~LazPoints() override {
    if (laszip_ == nullptr) return;
    laszip_close_reader(laszip_);
    laszip_destroy(laszip_);
  }

  int64_t withheld() const override { return withheld_; }

  absl::Status Start() {
    if (laszip_create(&laszip_) != 0) return ResourceExhausted("cannot start LASzip");
    // The newer formats can pass over the layers that are not kept.
    laszip_decompress_selective(
        laszip_, laszip_DECOMPRESS_SELECTIVE_Z | laszip_DECOMPRESS_SELECTIVE_FLAGS |
                     laszip_DECOMPRESS_SELECTIVE_CLASSIFICATION |
                     laszip_DECOMPRESS_SELECTIVE_INTENSITY | laszip_DECOMPRESS_SELECTIVE_RGB);
    if (laszip_BOOL is_compressed = 0;
        laszip_open_reader_stream(laszip_, stream_, &is_compressed) == 0 &&
        laszip_get_point_pointer(laszip_, &point_) == 0) {
      return absl::OkStatus();
    }
    HASHERY_RETURN_IF_ERROR(buffer_.failure());
    laszip_CHAR* error = nullptr;
    laszip_get_error(laszip_, &error);
    return InvalidArgument("LASzip cannot read it: ", absl::CHexEscape(error));
  }

 private:
  absl::Status Read(Tensor& points) override {
    char* out = points.data.data();
    for (int64_t i = 0; i < points.length(); ++i) {
      if (laszip_read_point(laszip_) != 0 || (end_ && buffer_.offset() > *end_)) {
        HASHERY_RETURN_IF_ERROR(buffer_.failure());
        return InvalidArgument("damaged, or its header is wrong: point ", position() + i + 1,
                               " of ", count(), " cannot be decompressed");
      }
      withheld_ += point_->withheld_flag;
      header_.Put({.position = {point_->X, point_->Y, point_->Z},
                   .intensity = point_->intensity,
                   .color = {point_->rgb[0], point_->rgb[1], point_->rgb[2]},
                   .classification = header_.is_extended() ? point_->extended_classification
                                                           : uint8_t{point_->classification},
                   .is_withheld = point_->withheld_flag != 0},
                  out);
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    if (!end_ || *end_ == buffer_.offset()) return absl::OkStatus();
    return InvalidArgument("damaged, or its header is wrong: its ", count(), " points end at byte ",
                           buffer_.offset(), ", expected byte ", *end_);
  }

  SourceBuffer buffer_;
  std::istream stream_{&buffer_};
  LasHeader header_;
  std::optional<int64_t> end_;
  laszip_POINTER laszip_ = nullptr;
  laszip_point* point_ = nullptr;
  int64_t withheld_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PointSource>> OpenLaz(std::unique_ptr<ByteSource> file,
                                                     const LasHeader& header) {
  HASHERY_RETURN_IF_ERROR(CheckCompression(header));
  HASHERY_ASSIGN_OR_RETURN(const std::optional<int64_t> end, FindChunkTable(*file, header));
  if (header.is_extended()) {
    HASHERY_RETURN_IF_ERROR(CheckLayers({*file, header.points_begin + 8, *end}, header));
  }
  auto points = std::make_unique<LazPoints>(std::move(file), header, end);
  HASHERY_RETURN_IF_ERROR(points->Start());
  return points;
}

}  // namespace hashery::formats

#include "tests/client/point_fixtures.h"

#include <laszip_api.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "client/formats/bytes/unaligned.h"

namespace hashery::formats {
namespace {

// Writes records as bytes or as lines.
struct RecordWriter {
  template <typename T>
  void Put(T value) {
    if (is_text) return absl::StrAppend(&bytes, +value, " ");
    bytes.append(sizeof(value), '\0');
    Store(value, &bytes[bytes.size() - sizeof(value)]);
    if (big_endian) std::reverse(bytes.end() - sizeof(value), bytes.end());
  }

  void EndRecord() {
    if (is_text) bytes.back() = '\n';
  }

  bool is_text = false;
  bool big_endian = false;
  std::string bytes;
};

// A greedy LZF encoder.
std::string Compress(const std::string& bytes) {
  std::string out;
  for (size_t at = 0; at < bytes.size();) {
    const size_t match = at == 0 ? std::string::npos : bytes.rfind(bytes.substr(at, 3), at - 1);
    size_t length = 0;
    while (match < at && at - match <= 8192 && length < 264 && at + length < bytes.size() &&
           bytes[match + length] == bytes[at + length]) {
      ++length;
    }
    if (length < 3) {
      const std::string literal = bytes.substr(at, 4);
      out += static_cast<char>(literal.size() - 1) + literal;
      at += literal.size();
      continue;
    }
    out += static_cast<char>(std::min<size_t>(length - 2, 7) << 5 | (at - match - 1) >> 8);
    if (length >= 9) out += static_cast<char>(length - 9);
    out += static_cast<char>(at - match - 1);
    at += length;
  }
  return out;
}

void Must(laszip_I32 result) {
  if (result != 0) std::abort();
}

}  // namespace

std::vector<std::array<double, 7>> FixturePoints(int count) {
  std::vector<std::array<double, 7>> points;
  for (int i = 0; i < count; ++i) {
    points.push_back({i * 0.25 - 3, i * 37 % 101 * -0.5, 1.5, i * 7 % 300 * 1.0, i % 256 * 1.0,
                      i * 3 % 256 * 1.0, 200});
  }
  return points;
}

std::string PlyFixture(absl::string_view format, int count) {
  RecordWriter out{format == "ascii", format == "binary_big_endian"};
  out.bytes = absl::StrCat(
      "ply\nformat ", format, " 1.0\ncomment a test\n",
      "element face 2\nproperty list uchar int vertex_indices\nelement vertex ", count,
      "\nproperty ushort intensity\nproperty float z\nproperty float x\nproperty float32 y\n"
      "property uchar red\nproperty uchar green\nproperty uint8 blue\n"
      "element edge 1\nproperty list ushort short ends\nend_header\n");
  // The first byte is that of a line feed.
  for (const uint8_t corners : {10, 3}) {
    out.Put(corners);
    for (int32_t i = 0; i < corners; ++i) out.Put(i);
    out.EndRecord();
  }
  for (const auto& point : FixturePoints(count)) {
    out.Put(static_cast<uint16_t>(point[3]));
    for (const int axis : {2, 0, 1}) out.Put(static_cast<float>(point[axis]));
    for (const int channel : {4, 5, 6}) out.Put(static_cast<uint8_t>(point[channel]));
    out.EndRecord();
  }
  for (const uint16_t value : {2, 0, 1}) out.Put(value);
  out.EndRecord();
  return out.bytes;
}

std::string PcdFixture(absl::string_view data, int count) {
  const std::string header = absl::StrCat(
      "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z _ intensity rgb\nSIZE 4 4 4 1 2 4\nTYPE F F F U U U\n"
      "COUNT 1 1 1 2 1 1\nWIDTH 1\nHEIGHT ",
      count, "\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS ", count, "\nDATA ", data, "\n");
  RecordWriter out{data == "ascii"};
  for (const auto& point : FixturePoints(count)) {
    for (const int axis : {0, 1, 2}) out.Put(static_cast<float>(point[axis]));
    for (const uint8_t padding : {7, 7}) out.Put(padding);
    out.Put(static_cast<uint16_t>(point[3]));
    out.Put(static_cast<uint32_t>(((255 * 256 + point[4]) * 256 + point[5]) * 256 + point[6]));
    out.EndRecord();
  }
  if (data != "binary_compressed") return header + out.bytes;

  std::string runs;
  for (const auto& [offset, size] : {std::pair(0, 4), {4, 4}, {8, 4}, {14, 2}, {16, 4}}) {
    for (int i = 0; i < count; ++i) runs += out.bytes.substr(i * 20 + offset, size);
  }
  const std::string compressed = Compress(runs);
  RecordWriter sizes;
  sizes.Put(static_cast<uint32_t>(compressed.size()));
  sizes.Put(static_cast<uint32_t>(runs.size()));
  return header + sizes.bytes + compressed;
}

std::string LasFixture(int minor_version, int point_format, int count) {
  constexpr std::array kRecordBytes = {20, 28, 26, 34, 57, 63, 30, 36, 38, 59, 67};
  constexpr std::array kColorOffsets = {0, 0, 20, 28, 0, 28, 0, 30, 30, 0, 30};
  std::string bytes = "LASF";
  bytes.resize(std::array{227, 227, 227, 235, 375, 393}[minor_version]);
  bytes[24] = 1;
  bytes[25] = static_cast<char>(minor_version);
  Store<uint16_t>(bytes.size(), &bytes[94]);
  Store<uint32_t>(bytes.size(), &bytes[96]);
  bytes[104] = static_cast<char>(point_format);
  Store<uint16_t>(kRecordBytes[point_format] + 3, &bytes[105]);
  if (point_format < 6) Store<uint32_t>(count, &bytes[107]);
  if (minor_version >= 4) Store<uint64_t>(count, &bytes[247]);
  Store(std::array{0.25, 0.25, 0.25, 1e6, 1e6, 1e6}, &bytes[131]);
  for (const auto& point : FixturePoints(count)) {
    std::string record(kRecordBytes[point_format] + 3, '\0');
    for (int axis = 0; axis < 3; ++axis) {
      Store(static_cast<int32_t>((point[axis] - 1e6) * 4), &record[4 * axis]);
      if (const int color = kColorOffsets[point_format]) {
        Store(static_cast<uint16_t>(point[4 + axis]), &record[color + 2 * axis]);
      }
    }
    Store(static_cast<uint16_t>(point[3]), &record[12]);
    record[14] = point_format < 6 ? 0x09 : 0x11;  // The only return.
    // Beside it in the older formats is the flag of a key point.
    record[point_format < 6 ? 15 : 16] = point_format < 6 ? 0x49 : 0x09;
    bytes += record;
  }
  return bytes;
}

std::string LazFixture(int minor_version, int point_format, int count) {
  return Laz(LasFixture(minor_version, point_format, count));
}

std::string Laz(const std::string& las) {
  std::istringstream in(las);
  std::ostringstream out;
  laszip_POINTER reader = nullptr;
  laszip_POINTER writer = nullptr;
  laszip_BOOL is_compressed = 0;
  laszip_header* header = nullptr;
  laszip_point* point = nullptr;
  Must(laszip_create(&reader));
  Must(laszip_create(&writer));
  Must(laszip_open_reader_stream(reader, in, &is_compressed));
  Must(laszip_get_header_pointer(reader, &header));
  Must(laszip_get_point_pointer(reader, &point));
  Must(laszip_set_header(writer, header));
  Must(laszip_set_chunk_size(writer, 50));
  Must(laszip_open_writer_stream(writer, out, /*compress=*/1, /*do_not_write_header=*/0));
  const uint64_t count =
      std::max<uint64_t>(header->number_of_point_records, header->extended_number_of_point_records);
  for (uint64_t i = 0; i < count; ++i) {
    Must(laszip_read_point(reader));
    Must(laszip_set_point(writer, point));
    Must(laszip_write_point(writer));
  }
  Must(laszip_close_writer(writer));
  Must(laszip_close_reader(reader));
  Must(laszip_destroy(writer));
  Must(laszip_destroy(reader));
  return out.str();
}

}  // namespace hashery::formats

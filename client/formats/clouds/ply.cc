// Reads the vertices of PLY files. Other elements, before or after, are only checked to be whole.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "client/formats/arrays/values.h"
#include "client/formats/clouds/byte_cursor.h"
#include "client/formats/clouds/point_record.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

struct PlyProperty {
  std::string name;
  DType dtype = DType::kFloat32;
  std::optional<DType> length_dtype;  // Only a list has one.
};

struct PlyElement {
  std::string name;
  int64_t count = 0;
  std::vector<PlyProperty> properties;
};

struct PlyHeader {
  enum class Encoding : uint8_t { kAscii, kLittleEndian, kBigEndian };

  Encoding encoding = Encoding::kAscii;
  std::vector<PlyElement> elements;
};

constexpr int64_t kLargestPlyHeaderBytes = 4 << 20;

constexpr std::array<std::pair<absl::string_view, DType>, 8> kTypes = {{
    {"char", DType::kInt8},
    {"uchar", DType::kUint8},
    {"short", DType::kInt16},
    {"ushort", DType::kUint16},
    {"int", DType::kInt32},
    {"uint", DType::kUint32},
    {"float", DType::kFloat32},
    {"double", DType::kFloat64},
}};

std::optional<DType> ParsePlyType(absl::string_view word) {
  const std::string name = absl::AsciiStrToLower(word);
  for (const auto& [ply_name, dtype] : kTypes) {
    if (name == ply_name) return dtype;
  }
  const auto dtype = ParseDType(name);
  if (!dtype.ok() || *dtype == DType::kBool) return std::nullopt;
  return *dtype;
}

absl::StatusOr<PlyHeader::Encoding> ParseFormat(const WordReader& line) {
  const std::string name = line.words().size() > 1 ? absl::AsciiStrToLower(line.words()[1]) : "";
  if (name == "ascii") return PlyHeader::Encoding::kAscii;
  if (name == "binary_little_endian") return PlyHeader::Encoding::kLittleEndian;
  if (name == "binary_big_endian") return PlyHeader::Encoding::kBigEndian;
  return line.Unexpected("the format ascii, binary_little_endian or binary_big_endian");
}

absl::StatusOr<PlyElement> ParseElement(const WordReader& line) {
  const Words& words = line.words();
  int64_t count = 0;
  if (words.size() != 3 || !absl::SimpleAtoi(words[2], &count) || count < 0) {
    return line.Unexpected("\"element NAME COUNT\"");
  }
  return PlyElement{absl::AsciiStrToLower(words[1]), count};
}

absl::StatusOr<PlyProperty> ParseProperty(const WordReader& line) {
  const Words& words = line.words();
  if (words.size() == 5 && absl::EqualsIgnoreCase(words[1], "list")) {
    const auto length = ParsePlyType(words[2]);
    const auto dtype = ParsePlyType(words[3]);
    if (length && IsInteger(*length) && dtype) {
      return PlyProperty{std::string(words[4]), *dtype, length};
    }
  } else if (words.size() == 3) {
    if (const auto dtype = ParsePlyType(words[1])) {
      return PlyProperty{std::string(words[2]), *dtype};
    }
  }
  return line.Unexpected(
      "\"property TYPE NAME\" or \"property list TYPE TYPE NAME\", with types such as uchar, int, "
      "float and double");
}

// Reads up to and with "end_header".
absl::StatusOr<PlyHeader> ReadPlyHeader(WordReader& lines) {
  HASHERY_ASSIGN_OR_RETURN(const bool has_text, WithContext(lines.Next(), "not a PLY file"));
  if (!has_text) return InvalidArgument("not a PLY file: it is empty");
  if (!absl::EqualsIgnoreCase(lines.words().front(), "ply")) {
    return WithContext(lines.Unexpected("\"ply\""), "not a PLY file");
  }
  PlyHeader header;
  for (bool has_format = false; lines.offset() < kLargestPlyHeaderBytes;) {
    HASHERY_ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) return InvalidArgument("cut short inside the PLY header");
    const std::string keyword = absl::AsciiStrToLower(lines.words().front());
    if (keyword == "comment" || keyword == "obj_info") continue;
    if (keyword == "format") {
      HASHERY_ASSIGN_OR_RETURN(header.encoding, ParseFormat(lines));
      has_format = true;
    } else if (!has_format) {
      return lines.Unexpected("a format line");
    } else if (keyword == "element") {
      HASHERY_ASSIGN_OR_RETURN(header.elements.emplace_back(), ParseElement(lines));
    } else if (keyword == "property" && !header.elements.empty()) {
      HASHERY_ASSIGN_OR_RETURN(header.elements.back().properties.emplace_back(),
                               ParseProperty(lines));
    } else if (keyword == "end_header") {
      return header;
    } else {
      return lines.Unexpected("an element, one of its properties, a comment or end_header");
    }
  }
  return InvalidArgument("the PLY header is longer than ", kLargestPlyHeaderBytes, " bytes");
}

bool HasLists(const PlyElement& element) {
  return std::ranges::any_of(element.properties,
                             [](const PlyProperty& each) { return each.length_dtype.has_value(); });
}

// With every list empty.
int64_t LeastBytes(const PlyElement& element) {
  int64_t bytes = 0;
  for (const PlyProperty& property : element.properties) {
    bytes += ByteWidth(property.length_dtype.value_or(property.dtype));
  }
  return bytes;
}

absl::Status TooFewOf(const PlyElement& element, int64_t present) {
  return TooFew(element.count, present,
                element.name == "vertex" ? "points" : Quoted(element.name) + " elements");
}

class PlyPoints final : public CountedPoints {
 public:
  PlyPoints(std::unique_ptr<ByteSource> file, WordReader lines, PlyHeader header, size_t vertex,
            PointRecord record)
      : CountedPoints(header.elements[vertex].count, record.point_type(), record.stored_bytes()),
        file_(std::move(file)),
        lines_(std::move(lines)),
        bytes_(*file_, lines_.offset(), file_->size()),
        header_(std::move(header)),
        vertex_(vertex),
        record_(std::move(record)) {}

  // Moves to the first vertex.
  absl::Status Start(std::vector<std::string>& notes) {
    for (size_t i = 0; i < vertex_; ++i) HASHERY_RETURN_IF_ERROR(Skip(header_.elements[i]));
    if (is_text()) return absl::OkStatus();
    // Up to the first list, the sizes are known without reading.
    int64_t left = bytes_.remaining();
    for (size_t i = vertex_; i < header_.elements.size(); ++i) {
      const PlyElement& element = header_.elements[i];
      const int64_t bytes = LeastBytes(element);
      if (bytes == 0 || element.count == 0) continue;
      if (HasLists(element)) return absl::OkStatus();
      if (element.count > left / bytes) return TooFewOf(element, left / bytes);
      left -= element.count * bytes;
    }
    return CheckUnreadBytes(*file_, file_->size() - left, file_->size(), record_.stored_bytes(),
                            notes);
  }

 private:
  bool is_text() const { return header_.encoding == PlyHeader::Encoding::kAscii; }

  absl::Status Read(Tensor& points) override {
    const PlyElement& element = header_.elements[vertex_];
    if (is_text()) {
      for (int64_t i = 0; i < points.length(); ++i) {
        HASHERY_RETURN_IF_ERROR(ReadLine(element, position() + i));
        HASHERY_RETURN_IF_ERROR(record_.Parse(scalars_, lines_.line_number(), points, i));
      }
      return absl::OkStatus();
    }
    std::string records(points.length() * record_.stored_bytes(), '\0');
    if (HasLists(element)) {
      for (int64_t i = 0; i < points.length(); ++i) {
        HASHERY_RETURN_IF_ERROR(
            ReadBytes(element, position() + i, &records[i * record_.stored_bytes()]));
      }
    } else {
      HASHERY_RETURN_IF_ERROR(bytes_.Read(records));
    }
    record_.Decode(records, points);
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    for (size_t i = vertex_ + 1; i < header_.elements.size(); ++i) {
      HASHERY_RETURN_IF_ERROR(Skip(header_.elements[i]));
    }
    if (!is_text()) return absl::OkStatus();
    HASHERY_RETURN_IF_ERROR(record_.FinishParsing());
    return lines_.ExpectEnd();
  }

  absl::Status Skip(const PlyElement& element) {
    const int64_t bytes = LeastBytes(element);
    if (bytes == 0) return absl::OkStatus();
    if (!is_text() && !HasLists(element)) {
      const int64_t present = bytes_.remaining() / bytes;
      return element.count > present ? TooFewOf(element, present)
                                     : bytes_.Skip(element.count * bytes);
    }
    std::string scalars(bytes, '\0');
    for (int64_t i = 0; i < element.count; ++i) {
      HASHERY_RETURN_IF_ERROR(is_text() ? ReadLine(element, i)
                                        : ReadBytes(element, i, scalars.data()));
    }
    return absl::OkStatus();
  }

  // Leaves the values that are in no list in scalars_.
  absl::Status ReadLine(const PlyElement& element, int64_t index) {
    HASHERY_ASSIGN_OR_RETURN(const bool more, lines_.Next());
    if (!more) return TooFewOf(element, index);
    const Words& words = lines_.words();
    scalars_.clear();
    size_t expected = 0;
    for (const PlyProperty& property : element.properties) {
      if (expected++ >= words.size()) continue;
      if (uint32_t length = 0; !property.length_dtype) {
        scalars_.push_back(words[expected - 1]);
      } else if (absl::SimpleAtoi(words[expected - 1], &length)) {
        expected += length;
      } else {
        return lines_.Unexpected("a whole number as the length of " + Quoted(property.name));
      }
    }
    if (expected == words.size()) return absl::OkStatus();
    return lines_.Unexpected(
        absl::StrCat("the ", expected, " values of ", Quoted(element.name), " ", index + 1));
  }

  // Writes the values that are in no list to `scalars`.
  absl::Status ReadBytes(const PlyElement& element, int64_t index, char* scalars) {
    for (const PlyProperty& property : element.properties) {
      const int64_t width = ByteWidth(property.length_dtype.value_or(property.dtype));
      if (width > bytes_.remaining()) return TooFewOf(element, index);
      if (!property.length_dtype) {
        HASHERY_RETURN_IF_ERROR(bytes_.Read(std::span(scalars, width)));
        scalars += width;
        continue;
      }
      std::array<char, 8> stored{};
      HASHERY_RETURN_IF_ERROR(bytes_.Read(std::span(stored.data(), width)));
      if (header_.encoding == PlyHeader::Encoding::kBigEndian) {
        std::reverse(stored.begin(), stored.begin() + width);
      }
      const double length = LoadNumber(*property.length_dtype, stored.data());
      if (length < 0) {
        return InvalidArgument("byte ", bytes_.offset() - width, ": got ", length,
                               " as the length of ", Quoted(property.name));
      }
      const double bytes = length * static_cast<double>(ByteWidth(property.dtype));
      if (bytes > static_cast<double>(bytes_.remaining())) return TooFewOf(element, index);
      HASHERY_RETURN_IF_ERROR(bytes_.Skip(static_cast<int64_t>(bytes)));
    }
    return absl::OkStatus();
  }

  std::unique_ptr<ByteSource> file_;
  WordReader lines_;
  ByteCursor bytes_;
  PlyHeader header_;
  size_t vertex_;
  PointRecord record_;
  Words scalars_;
};

}  // namespace

absl::StatusOr<OpenedPoints> OpenPly(std::unique_ptr<ByteSource> file) {
  WordReader lines(*file);
  HASHERY_ASSIGN_OR_RETURN(PlyHeader header, ReadPlyHeader(lines));
  const size_t vertex =
      std::ranges::find(header.elements, "vertex", &PlyElement::name) - header.elements.begin();
  if (vertex == header.elements.size()) return InvalidArgument("the header has no vertex element");
  std::vector<StoredField> fields;
  for (const PlyProperty& property : header.elements[vertex].properties) {
    if (!property.length_dtype) fields.push_back({property.name, property.dtype});
  }
  HASHERY_ASSIGN_OR_RETURN(
      PointRecord record,
      PointRecord::Of(fields, header.encoding == PlyHeader::Encoding::kBigEndian));
  OpenedPoints opened = record.Describe();
  auto points = std::make_unique<PlyPoints>(std::move(file), std::move(lines), std::move(header),
                                            vertex, std::move(record));
  HASHERY_RETURN_IF_ERROR(points->Start(opened.notes));
  opened.source = std::move(points);
  return opened;
}

absl::string_view PlyTypeName(DType dtype) {
  for (const auto& [name, named] : kTypes) {
    if (named == dtype) return name;
  }
  return "";
}

}  // namespace hashery::formats

// Reads PCD files. An organised cloud is its rows one after another, with its NaNs.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "client/formats/arrays/values.h"
#include "client/formats/bytes/unaligned.h"
#include "client/formats/clouds/lzf_stream.h"
#include "client/formats/clouds/point_record.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

struct PcdHeader {
  enum class Encoding : uint8_t { kAscii, kBinary, kCompressed };

  Encoding encoding = Encoding::kAscii;
  std::vector<StoredField> fields;
  int64_t count = 0;
};

constexpr std::array<absl::string_view, 10> kKeywords = {
    "VERSION", "FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA"};

// The words after each keyword.
using Entries = std::map<std::string, std::vector<std::string>>;

absl::StatusOr<Entries> ReadEntries(WordReader& lines) {
  for (Entries entries;;) {
    const char* const context = entries.empty() ? "not a PCD file" : "the PCD header";
    HASHERY_ASSIGN_OR_RETURN(const bool more, WithContext(lines.Next(), context));
    if (!more) return InvalidArgument("cut short inside the PCD header, before its DATA line");
    const Words& words = lines.words();
    if (words.front().front() == '#') continue;
    std::string keyword = absl::AsciiStrToUpper(words.front());
    if (keyword == "COLUMNS") keyword = "FIELDS";  // Before version 0.7.
    if (std::ranges::count(kKeywords, keyword) == 0) {
      return WithContext(lines.Unexpected("one of " + absl::StrJoin(kKeywords, ", ")), context);
    }
    if (words.size() > kMaxPointFields + 1) {
      return lines.Unexpected(absl::StrCat("at most ", kMaxPointFields, " values"));
    }
    entries[keyword] = std::vector<std::string>(words.begin() + 1, words.end());
    if (keyword == "DATA") return entries;
  }
}

absl::StatusOr<DType> ParseFieldType(absl::string_view letter, absl::string_view size) {
  for (int number = 1; number <= static_cast<int>(DType::kFloat64); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (letter.size() == 1 && absl::ascii_toupper(letter[0]) == PcdTypeLetter(dtype) &&
        size == absl::StrCat(ByteWidth(dtype))) {
      return dtype;
    }
  }
  return InvalidArgument("got TYPE ", Quoted(letter), " and SIZE ", Quoted(size),
                         ", expected F with 2, 4 or 8, I or U with 1, 2, 4 or 8, or B with 1");
}

absl::StatusOr<std::vector<StoredField>> ParseFields(Entries& entries) {
  const std::vector<std::string>& names = entries["FIELDS"];
  for (const auto& [keyword, usual] : {std::pair("SIZE", "4"), {"TYPE", "F"}, {"COUNT", "1"}}) {
    const size_t given = entries.try_emplace(keyword, names.size(), usual).first->second.size();
    if (given != names.size()) {
      return InvalidArgument(keyword, ": got ", given, " values, expected ", names.size(),
                             " like FIELDS");
    }
  }
  std::vector<StoredField> fields(names.size());
  for (size_t i = 0; i < fields.size(); ++i) {
    fields[i].name = names[i];
    HASHERY_ASSIGN_OR_RETURN(fields[i].dtype,
                             WithContext(ParseFieldType(entries["TYPE"][i], entries["SIZE"][i]),
                                         "field " + Quoted(names[i])));
    const std::string& count = entries["COUNT"][i];
    if (!absl::SimpleAtoi(count, &fields[i].count) || fields[i].count < 0) {
      return InvalidArgument("COUNT: got ", Quoted(count), ", expected a whole number");
    }
  }
  return fields;
}

absl::StatusOr<std::optional<int64_t>> ParseNumber(const Entries& entries, const char* keyword) {
  const auto entry = entries.find(keyword);
  if (entry == entries.end()) return std::nullopt;
  const std::string text = absl::StrJoin(entry->second, " ");
  if (int64_t number = 0; absl::SimpleAtoi(text, &number) && number >= 0) return number;
  return InvalidArgument(keyword, ": got ", Quoted(text), ", expected a whole number");
}

absl::StatusOr<int64_t> ParseCount(const Entries& entries) {
  HASHERY_ASSIGN_OR_RETURN(const auto width, ParseNumber(entries, "WIDTH"));
  HASHERY_ASSIGN_OR_RETURN(const auto height, ParseNumber(entries, "HEIGHT"));
  HASHERY_ASSIGN_OR_RETURN(const auto points, ParseNumber(entries, "POINTS"));
  if (!width && !points) return InvalidArgument("the PCD header has neither POINTS nor WIDTH");
  int64_t cells = 0;
  if (__builtin_mul_overflow(width.value_or(0), height.value_or(1), &cells)) {
    return InvalidArgument("WIDTH ", *width, " times HEIGHT ", *height, " is too large");
  }
  if (points && cells != 0 && *points != cells) {
    return InvalidArgument("POINTS: got ", *points, ", expected WIDTH times HEIGHT, ", cells);
  }
  return points.value_or(cells);
}

absl::StatusOr<PcdHeader::Encoding> ParseEncoding(const std::vector<std::string>& words) {
  const std::string name = absl::AsciiStrToLower(absl::StrJoin(words, " "));
  if (name == "ascii") return PcdHeader::Encoding::kAscii;
  if (name == "binary") return PcdHeader::Encoding::kBinary;
  if (name == "binary_compressed") return PcdHeader::Encoding::kCompressed;
  return InvalidArgument("DATA: got ", Quoted(name),
                         ", expected ascii, binary or binary_compressed");
}

// Reads up to and with the DATA line.
absl::StatusOr<PcdHeader> ReadPcdHeader(WordReader& lines) {
  HASHERY_ASSIGN_OR_RETURN(Entries entries, ReadEntries(lines));
  PcdHeader header;
  HASHERY_ASSIGN_OR_RETURN(header.encoding, ParseEncoding(entries["DATA"]));
  HASHERY_ASSIGN_OR_RETURN(header.fields, ParseFields(entries));
  HASHERY_ASSIGN_OR_RETURN(header.count, ParseCount(entries));
  return header;
}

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

char PcdTypeLetter(DType dtype) {
  if (IsFloat(dtype)) return 'F';
  if (dtype == DType::kBool) return 'B';
  return IsSigned(dtype) ? 'I' : 'U';
}

}  // namespace hashery::formats

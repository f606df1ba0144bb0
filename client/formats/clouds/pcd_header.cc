#include "client/formats/clouds/pcd_header.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "client/formats/arrays/values.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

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

}  // namespace

absl::StatusOr<PcdHeader> ReadPcdHeader(WordReader& lines) {
  HASHERY_ASSIGN_OR_RETURN(Entries entries, ReadEntries(lines));
  PcdHeader header;
  HASHERY_ASSIGN_OR_RETURN(header.encoding, ParseEncoding(entries["DATA"]));
  HASHERY_ASSIGN_OR_RETURN(header.fields, ParseFields(entries));
  HASHERY_ASSIGN_OR_RETURN(header.count, ParseCount(entries));
  return header;
}

char PcdTypeLetter(DType dtype) {
  if (IsFloat(dtype)) return 'F';
  if (dtype == DType::kBool) return 'B';
  return IsSigned(dtype) ? 'I' : 'U';
}

}  // namespace hashery::formats

#include "client/formats/arrays/npy.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

constexpr int64_t kLargestHeaderBytes = 1 << 20;
constexpr size_t kAlignment = 64;

// NumPy's code for a dtype, less the byte order, such as "f4".
std::string TypeCode(DType dtype) {
  return absl::StrCat(Name(dtype).substr(0, 1), ByteWidth(dtype));
}

// NumPy writes such as "<f4", and reads whatever numpy.dtype takes: also "f4", "<f" and "float32".
bool Describes(absl::string_view description, DType dtype) {
  constexpr absl::string_view kLetters = " ?bhiqBHIQe fd";  // By the number of the DType.
  if (dtype == DType::kBfloat16) return false;
  if (description == Name(dtype)) return true;
  if (description.find_first_of("<>|=") == 0) description.remove_prefix(1);
  return description == TypeCode(dtype) ||
         description == kLetters.substr(static_cast<size_t>(dtype), 1);
}

// The header is a Python dictionary. Returns its text from the value of `key` on. The key's word
// may also be in the name of a field, where no colon follows it.
absl::string_view ValueOf(absl::string_view header, absl::string_view key) {
  for (size_t at = header.find(key); at != absl::string_view::npos; at = header.find(key, at + 1)) {
    const size_t next = header.find_first_not_of("'\" ", at + key.size());
    if (next != absl::string_view::npos && header[next] == ':') {
      return absl::StripLeadingAsciiWhitespace(header.substr(next + 1));
    }
  }
  return "";
}

absl::Status Damaged(absl::string_view header) {
  return InvalidArgument("the .npy header is damaged: ",
                         Quoted(absl::StripAsciiWhitespace(header)));
}

std::optional<DType> DescribedDType(absl::string_view description) {
  for (int number = 1; number <= static_cast<int>(DType::kFloat64); ++number) {
    if (Describes(description, static_cast<DType>(number))) return static_cast<DType>(number);
  }
  return std::nullopt;
}

absl::Status UnknownDType(absl::string_view description) {
  return InvalidArgument("got the dtype ", Quoted(description),
                         ", expected bools, integers or floats of up to 64 bits");
}

// Each of these removes a Python literal from the front of `text`, with the commas and spaces
// after.
bool ConsumeMark(absl::string_view& text, absl::string_view mark) {
  if (!absl::ConsumePrefix(&text, mark)) return false;
  text.remove_prefix(std::min(text.find_first_not_of(", "), text.size()));
  return true;
}

bool ConsumeString(absl::string_view& text, absl::string_view& value) {
  if (text.find_first_of("'\"") != 0) return false;
  value = text.substr(1, text.find(text.front(), 1) - 1);
  const absl::string_view quote = text.substr(0, 1);
  text.remove_prefix(1 + value.size());
  return ConsumeMark(text, quote);
}

bool ConsumeShape(absl::string_view& text, Shape& shape) {
  if (!ConsumeMark(text, "(")) return false;
  const absl::string_view lengths = text.substr(0, text.find(')'));
  for (const absl::string_view length : absl::StrSplit(lengths, ',', absl::SkipWhitespace())) {
    // Python 2 wrote 3L.
    if (!absl::SimpleAtoi(absl::StripSuffix(absl::StripAsciiWhitespace(length), "L"),
                          &shape.emplace_back())) {
      return false;
    }
  }
  text.remove_prefix(lengths.size());
  return ConsumeMark(text, ")");
}

// The bytes of padding, text or a time, such as "|V4", "<U8" or "<M8[ns]".
std::optional<int64_t> OpaqueBytes(absl::string_view description) {
  int32_t length = 0;
  if (description.size() < 3 || !absl::StrContains("VSUMm", description[1]) ||
      !absl::SimpleAtoi(description.substr(2, description.find('[') - 2), &length)) {
    return std::nullopt;
  }
  return int64_t{length} * (description[1] == 'U' ? 4 : 1);
}

// From such as "('x', '<f4'), ('rgb', '|u1', (3,))]". Returns the bytes of a record.
absl::StatusOr<int64_t> ParseFields(absl::string_view text, std::vector<NpyField>& fields) {
  int64_t record_bytes = 0;
  do {
    NpyField& field = fields.emplace_back();
    absl::string_view name, description;
    if (!ConsumeMark(text, "(") || !ConsumeString(text, name) ||
        !ConsumeString(text, description) ||
        (absl::StartsWith(text, "(") && !ConsumeShape(text, field.type.shape)) ||
        !ConsumeMark(text, ")")) {
      return InvalidArgument("field ", fields.size(), " of its dtype is nested or damaged");
    }
    field.name = std::string(name);
    field.big_endian = absl::StartsWith(description, ">");
    const std::optional<DType> dtype = DescribedDType(description);
    field.is_number = dtype.has_value();
    field.type.dtype = dtype.value_or(DType::kUint8);
    if (!field.is_number) {
      const std::optional<int64_t> bytes = OpaqueBytes(description);
      if (!bytes) return WithContext(UnknownDType(description), Quoted(name));
      field.type.shape.push_back(*bytes);
    }
    HASHERY_ASSIGN_OR_RETURN(const int64_t bytes, field.type.CheckedBytes());
    if (bytes > INT32_MAX) return InvalidArgument("its field ", Quoted(name), " is too large");
    record_bytes += bytes;
  } while (!absl::StartsWith(text, "]"));
  return record_bytes;
}

absl::StatusOr<ArrayLayout> ParseHeader(absl::string_view header, std::vector<NpyField>& fields) {
  ArrayLayout layout;
  const absl::string_view order = ValueOf(header, "fortran_order");
  layout.fortran_order = absl::StartsWith(order, "True");
  if (!layout.fortran_order && !absl::StartsWith(order, "False")) return Damaged(header);

  absl::string_view shape = ValueOf(header, "shape");
  if (!ConsumeShape(shape, layout.type.shape)) return Damaged(header);
  if (layout.type.shape.empty()) return InvalidArgument("got a single value, expected an array");

  absl::string_view type = ValueOf(header, "descr");
  if (ConsumeMark(type, "[")) {
    if (layout.fortran_order && layout.type.shape.size() > 1) {
      return InvalidArgument("got a structured array in Fortran order, expected C order; save ",
                             "numpy.ascontiguousarray of it");
    }
    layout.fortran_order = false;
    layout.type.dtype = DType::kUint8;
    HASHERY_ASSIGN_OR_RETURN(layout.type.shape.emplace_back(), ParseFields(type, fields));
    return layout;
  }
  absl::string_view description;
  if (!ConsumeString(type, description)) return Damaged(header);
  const std::optional<DType> dtype = DescribedDType(description);
  if (!dtype) return UnknownDType(description);
  layout.type.dtype = *dtype;
  layout.big_endian = description.front() == '>';
  return layout;
}

}  // namespace

absl::StatusOr<NpyContents> OpenAnyNpy(std::unique_ptr<ByteSource> source) {
  // The magic, two bytes of version, and the header's length in two bytes or four.
  HASHERY_ASSIGN_OR_RETURN(const std::string start, source->ReadUpTo(0, 12));
  if (!absl::StartsWith(start, kNpyMagic)) {
    return InvalidArgument("not a .npy file: it starts with ", Quoted(start));
  }
  if (start.size() < 12) return InvalidArgument("cut short inside the .npy header");
  const int version = static_cast<uint8_t>(start[6]);
  if (version < 1 || version > 3) {
    return InvalidArgument("got .npy version ", version, ", expected 1 to 3");
  }
  const int64_t header_offset = version == 1 ? 10 : 12;
  int64_t header_bytes = 0;
  std::memcpy(&header_bytes, &start[8], header_offset - 8);
  if (header_offset + header_bytes > source->size()) {
    return InvalidArgument("cut short inside the .npy header");
  }
  if (header_bytes > kLargestHeaderBytes) return Damaged(start);

  HASHERY_ASSIGN_OR_RETURN(const std::string header, source->ReadUpTo(header_offset, header_bytes));
  std::vector<NpyField> fields;
  HASHERY_ASSIGN_OR_RETURN(ArrayLayout layout, ParseHeader(header, fields));
  layout.offset = header_offset + header_bytes;
  HASHERY_ASSIGN_OR_RETURN(const int64_t promised, layout.type.CheckedBytes());
  if (const int64_t present = source->size() - layout.offset; present != promised) {
    return InvalidArgument(present < promised ? "cut short" : "more than one array",
                           ": the header promises ", layout.type.ToString(), ", which is ",
                           promised, " bytes, and ", present, " are present");
  }
  return NpyContents{std::move(fields), ArrayReader(std::move(source), std::move(layout))};
}

absl::StatusOr<ArrayReader> OpenNpy(std::unique_ptr<ByteSource> source) {
  HASHERY_ASSIGN_OR_RETURN(NpyContents contents, OpenAnyNpy(std::move(source)));
  if (contents.fields.empty()) return std::move(contents.array);
  return InvalidArgument("got a structured array, expected a plain one; numpy.savez can save each ",
                         "field as an array of its own");
}

std::string NpyHeader(const TensorType& type) {
  std::string header = absl::StrCat("{'descr': '", ByteWidth(type.dtype) == 1 ? "|" : "<",
                                    TypeCode(type.dtype), "', 'fortran_order': False, 'shape': (");
  for (const int64_t length : type.shape) absl::StrAppend(&header, length, ",");
  header += ")}";
  std::string start = absl::StrCat(kNpyMagic, absl::string_view("\1\0", 2));
  header.append(kAlignment - (start.size() + 2 + header.size()) % kAlignment, ' ');
  header.back() = '\n';
  start += static_cast<char>(header.size() & 0xff);
  start += static_cast<char>(header.size() >> 8);
  return start + header;
}

}  // namespace hashery::formats

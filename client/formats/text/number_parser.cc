#include "client/formats/text/number_parser.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "client/formats/arrays/values.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

constexpr size_t kNone = absl::string_view::npos;
constexpr uint64_t kFirstInexactDouble = uint64_t{1} << 53;

struct SignedText {
  bool negative;
  absl::string_view number;
};

SignedText SplitSign(absl::string_view text) {
  text = Unwrapped(text);
  const bool negative = absl::ConsumePrefix(&text, "-") || absl::ConsumePrefix(&text, "\u2212");
  if (!negative) absl::ConsumePrefix(&text, "+");
  return {negative, text};
}

template <typename T>
bool ReadWhole(absl::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

template <typename Float>
bool ReadFloat(absl::string_view number, std::string& scratch, Float& value) {
  if (number.empty() || number.front() == '-' || number.back() == ',') return false;
  if (number.find(',') == kNone) return ReadWhole(number, value);
  scratch.assign(number.data(), number.size());
  std::replace(scratch.begin(), scratch.end(), ',', '.');
  return ReadWhole(scratch, value);
}

// Such as 1,234 or 12.000.
bool CouldBeThousands(absl::string_view number) {
  const size_t mark = number.find_first_of(".,");
  return mark >= 1 && mark <= 3 && number.size() == mark + 4 && number.front() != '0' &&
         number.find_first_of("eE") == kNone;
}

absl::Status Unexpected(absl::string_view text, DType dtype) {
  const absl::string_view number = SplitSign(text).number;
  const bool is_grouped = !IsNumber(text) && !number.empty() && absl::ascii_isdigit(number[0]) &&
                          number.find_first_not_of("0123456789.,'_ \u00a0\u202f") == kNone &&
                          number.find_first_not_of("0123456789") != kNone;
  return InvalidArgument("got ", text.empty() ? "an empty field" : Quoted(text), ", expected ",
                         DescribeValues(dtype), is_grouped ? ", with no thousands separators" : "");
}

// Reads 7.0 and 7.000000e+00, as pandas and NumPy write integers, by moving the mark.
absl::Status ParseWholeFloat(absl::string_view text, DType dtype, char* out) {
  const auto [negative, number] = SplitSign(text);
  if (!IsNumber(text) || !absl::ascii_isdigit(number.front())) return Unexpected(text, dtype);
  if (CouldBeThousands(number)) {
    return InvalidArgument("got ", Quoted(text),
                           ", expected a whole number with no fraction or thousands separator");
  }
  const absl::string_view mantissa = number.substr(0, number.find_first_of("eE"));
  int16_t exponent = 0;
  if (mantissa != number &&
      !ReadWhole(absl::StripPrefix(number.substr(mantissa.size() + 1), "+"), exponent)) {
    return Unexpected(text, dtype);
  }
  const size_t mark = std::min(mantissa.find_first_of(".,"), mantissa.size());
  const std::string digits = std::string(mantissa).erase(mark, 1);
  const int64_t whole_digits = std::max<int64_t>(static_cast<int64_t>(mark) + exponent, 0);
  uint64_t magnitude = 0;
  if (digits.find_first_not_of('0', whole_digits) != kNone ||
      (mantissa == number && mark == number.size())) {
    return Unexpected(text, dtype);
  }
  if (whole_digits > std::ssize(digits) ||
      !ReadWhole("0" + digits.substr(0, whole_digits), magnitude) ||
      magnitude >= kFirstInexactDouble) {
    return InvalidArgument("got ", Quoted(text), ", a float that may have lost digits; write ",
                           "every digit (in a spreadsheet, import the column as text)");
  }
  if (!StoreInteger({negative, magnitude}, dtype, out)) return Unexpected(text, dtype);
  return absl::OkStatus();
}

absl::Status ParseInteger(absl::string_view text, DType dtype, char* out) {
  if (dtype == DType::kBool) {
    *out = absl::EqualsIgnoreCase(text, "true") ? 1 : 0;
    if (*out != 0 || absl::EqualsIgnoreCase(text, "false")) return absl::OkStatus();
  }
  const auto [negative, number] = SplitSign(text);
  uint64_t magnitude = 0;
  if (!ReadWhole(number, magnitude)) return ParseWholeFloat(text, dtype, out);
  if (!StoreInteger({negative, magnitude}, dtype, out)) return Unexpected(text, dtype);
  return absl::OkStatus();
}

}  // namespace

absl::string_view Unwrapped(absl::string_view text) {
  if (absl::ConsumePrefix(&text, "=\"")) absl::ConsumeSuffix(&text, "\"");
  absl::ConsumePrefix(&text, "'");
  return text;
}

bool IsNumber(absl::string_view text) {
  std::string scratch;
  double value = 0;
  return ReadFloat(SplitSign(text).number, scratch, value);
}

absl::Status NumberParser::Parse(absl::string_view text, int64_t line, DType dtype, char* out) {
  if (!IsFloat(dtype)) return ParseInteger(text, dtype, out);
  const auto [negative, number] = SplitSign(text);
  double value = 0;
  // Going through a double would round a float32 twice.
  if (float single = 0; dtype == DType::kFloat32 && ReadFloat(number, scratch_, single)) {
    value = single;
  } else if (!ReadFloat(number, scratch_, value)) {
    return Unexpected(text, dtype);
  }
  if (!StoreFloat(negative ? -value : value, dtype, out)) return Unexpected(text, dtype);
  return NoteMark(number, line);
}

absl::Status NumberParser::NoteMark(absl::string_view number, int64_t line) {
  const size_t position = number.find_first_of(".,");
  if (position == kNone) return absl::OkStatus();
  if (mark_ == 0) {
    mark_ = number[position];
    first_marked_line_ = line;
    first_marked_number_ = std::string(number);
  }
  if (number[position] != mark_) {
    return InvalidArgument("got ", Quoted(number), ", but line ", first_marked_line_, " has ",
                           Quoted(first_marked_number_),
                           "; use one decimal mark and no thousands separators");
  }
  mark_is_settled_ = mark_is_settled_ || mark_ == usual_mark_ || !CouldBeThousands(number);
  return absl::OkStatus();
}

absl::Status NumberParser::Finish() const {
  if (mark_ == 0 || mark_is_settled_) return absl::OkStatus();
  return InvalidArgument("line ", first_marked_line_, ": ", Quoted(first_marked_number_),
                         " could have a decimal mark or a thousands separator; save the file with ",
                         "commas between fields, decimal points and no thousands separators");
}

}  // namespace hashery::formats

#include "client/formats/text/hex_keys.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "client/formats/text/number_parser.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {

std::string HexDigits(absl::string_view text) {
  text = Unwrapped(text);
  if (absl::ConsumePrefix(&text, "{")) absl::ConsumeSuffix(&text, "}");
  if (!absl::ConsumePrefix(&text, "0x")) absl::ConsumePrefix(&text, "0X");
  std::string digits(text);
  // Only a UUID's dashes go: "1E-05" is an id that a spreadsheet has spoilt.
  if (text.size() == 36 && text[8] == '-' && text[13] == '-' && text[18] == '-' &&
      text[23] == '-') {
    std::erase(digits, '-');
  }
  return std::ranges::all_of(digits, absl::ascii_isxdigit) ? digits : "";
}

absl::Status ParseHex(absl::string_view text, DType dtype, std::span<char> out) {
  const bool is_integer = std::ssize(out) == ByteWidth(dtype);
  const size_t width = 2 * out.size();
  std::string digits = HexDigits(text);
  if (is_integer && !digits.empty()) {
    digits.erase(0, digits.find_first_not_of('0'));
    if (digits.size() < width) digits.insert(0, width - digits.size(), '0');
  }
  if (digits.size() != width) {
    return InvalidArgument(
        "got ", text.empty() ? "an empty field" : Quoted(text), ", expected ",
        is_integer ? "up to " : "", width, " hex digits",
        is_integer ? absl::StrCat(" (", Name(dtype), ")") : "",
        IsNumber(text) && digits.empty() ? "; in a spreadsheet, import the column as text" : "");
  }
  for (size_t i = 0; i < out.size(); ++i) {
    uint8_t byte = 0;
    std::from_chars(&digits[2 * i], &digits[2 * i + 2], byte, 16);
    out[i] = static_cast<char>(byte);
  }
  if (is_integer) std::ranges::reverse(out);
  return absl::OkStatus();
}

void AppendHex(DType dtype, absl::string_view bytes, std::string& text) {
  std::string ordered(bytes);
  if (std::ssize(bytes) == ByteWidth(dtype)) std::ranges::reverse(ordered);
  text += absl::BytesToHexString(ordered);
}

}  // namespace hashery::formats

#include "client/cli/printing/value_text.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/formats/arrays/values.h"
#include "client/formats/text/hex_keys.h"

namespace hashery::cli {
namespace {

absl::string_view Characters(const TensorView& tensor) {
  return {reinterpret_cast<const char*>(tensor.data.data()), tensor.data.size()};
}

// `position` counts the entries of all the axes before `axis`.
void Append(const TensorView& tensor, size_t axis, int64_t position, NonFinite non_finite,
            std::string& text) {
  const auto& [dtype, shape] = tensor.type;
  if (axis == shape.size()) {
    const size_t start = text.size();
    formats::AppendValue(dtype, &Characters(tensor)[position * ByteWidth(dtype)], text);
    if (non_finite == NonFinite::kNull && IsFloat(dtype) && !absl::ascii_isdigit(text.back())) {
      text.replace(start, std::string::npos, "null");
    }
    return;
  }
  text += '[';
  for (int64_t i = 0; i < shape[axis]; ++i) {
    if (i > 0) text += ", ";
    Append(tensor, axis + 1, position * shape[axis] + i, non_finite, text);
  }
  text += ']';
}

}  // namespace

std::string ValueText(const TensorView& tensor, int64_t position, NonFinite non_finite) {
  std::string text;
  Append(tensor, 1, position, non_finite, text);
  return text;
}

std::string KeyText(const TensorView& keys, int64_t position, bool hex, absl::string_view quote) {
  if (!hex) return ValueText(keys, position, NonFinite::kSpelled);
  const TensorType key = formats::EntryType(keys.type);
  const int64_t part_bytes = formats::IsByteKey(key) ? key.bytes() : ByteWidth(key.dtype);
  std::string text;
  for (int64_t offset = 0; offset < key.bytes(); offset += part_bytes) {
    absl::StrAppend(&text, offset == 0 ? "" : ", ", quote);
    formats::AppendHex(key.dtype,
                       Characters(keys).substr(position * key.bytes() + offset, part_bytes), text);
    absl::StrAppend(&text, quote);
  }
  return key.shape.empty() || formats::IsByteKey(key) ? text : absl::StrCat("[", text, "]");
}

std::string Counted(int64_t count, absl::string_view noun, absl::string_view plural_ending) {
  return absl::StrCat(Grouped(count), " ", noun, count == 1 ? "" : plural_ending);
}

}  // namespace hashery::cli

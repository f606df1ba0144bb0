#include "client/cli/value_text.h"

#include "absl/strings/ascii.h"
#include "client/formats/values.h"

namespace hashery::cli {
namespace {

// `position` counts the entries of all the axes before `axis`.
void Append(const Tensor& tensor, size_t axis, int64_t position, NonFinite non_finite,
            std::string& text) {
  const auto& [dtype, shape] = tensor.type;
  if (axis == shape.size()) {
    const size_t start = text.size();
    formats::AppendValue(dtype, &tensor.data[position * ByteWidth(dtype)], text);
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

std::string ValueText(const Tensor& tensor, int64_t position, NonFinite non_finite) {
  std::string text;
  Append(tensor, 1, position, non_finite, text);
  return text;
}

}  // namespace hashery::cli

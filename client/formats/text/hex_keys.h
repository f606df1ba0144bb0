#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "engine/core/tensor.h"

// Keys as hex text. An integer is its bits, the highest first, so the int8 -1 is "ff". A key of
// bytes is two digits for each byte, in order, as UUIDs and digests are written.

namespace hashery::formats {

inline bool IsByteKey(const TensorType& key) {
  return key.dtype == DType::kUint8 && !key.shape.empty();
}

// The digits, less "0x", a UUID's dashes and braces and a spreadsheet's wrappers. Empty if the text
// is not hex.
std::string HexDigits(absl::string_view text);

// `out` is one integer, or if it is longer than `dtype`, all the bytes of a key.
absl::Status ParseHex(absl::string_view text, DType dtype, std::span<char> out);
// Pads with zeros to the full width.
void AppendHex(DType dtype, absl::string_view bytes, std::string& text);

}  // namespace hashery::formats

#include "engine/core/internal/byte_size.h"

#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

constexpr std::array<absl::string_view, 5> kBinaryUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
constexpr std::array<absl::string_view, 5> kDecimalUnits = {"", "KB", "MB", "GB", "TB"};

// Zero for a unit that is not known.
double BytesIn(absl::string_view unit) {
  for (size_t power = 0; power < kBinaryUnits.size(); ++power) {
    if (absl::EqualsIgnoreCase(unit, kBinaryUnits[power])) return std::pow(1024, power);
    if (absl::EqualsIgnoreCase(unit, kDecimalUnits[power])) return std::pow(1000, power);
  }
  return 0;
}

}  // namespace

absl::StatusOr<int64_t> ParseByteSize(absl::string_view text) {
  const absl::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  const double unit = BytesIn(absl::StripAsciiWhitespace(text.substr(digits.size())));
  double number = 0;
  if (unit == 0 || !absl::SimpleAtod(digits, &number) || number * unit > 0x1p62) {
    return InvalidArgument("got ", Quoted(text), ", expected a size such as 512MiB or 20GiB");
  }
  return static_cast<int64_t>(number * unit);
}

std::string FormatByteSize(int64_t bytes) {
  auto amount = static_cast<double>(bytes);
  size_t power = 0;
  for (; amount >= 1024 && power + 1 < kBinaryUnits.size(); ++power) amount /= 1024;
  return absl::StrFormat("%.*f %s", power == 0 ? 0 : 1, amount, kBinaryUnits[power]);
}

}  // namespace hashery

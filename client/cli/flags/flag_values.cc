#include "client/cli/flags/flag_values.h"

#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cpp/transport/credentials.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"
#include "engine/core/internal/wall_clock.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

absl::StatusOr<std::vector<double>> ParseNumbers(absl::string_view text) {
  std::vector<double> numbers;
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    if (!absl::SimpleAtod(part, &numbers.emplace_back())) {
      return InvalidArgument("got ", Quoted(text), ", expected numbers with commas between them");
    }
  }
  return numbers;
}

// Seconds, if the text is a number with or without a unit.
std::optional<double> Span(absl::string_view text) {
  double unit = 1;
  for (const auto& [suffix, seconds] :
       {std::pair("ms", 1e-3), {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}}) {
    if (!absl::ConsumeSuffix(&text, suffix)) continue;
    unit = seconds;
    break;
  }
  if (double count = 0; absl::SimpleAtod(text, &count)) return count * unit;
  return std::nullopt;
}

absl::StatusOr<Position> ToPosition(const absl::StatusOr<std::vector<double>>& numbers) {
  HASHERY_RETURN_IF_ERROR(numbers.status());
  if (numbers->size() == 3) return Position{(*numbers)[0], (*numbers)[1], (*numbers)[2]};
  return InvalidArgument("got ", numbers->size(), numbers->size() == 1 ? " number" : " numbers",
                         ", expected 3, for x, y and z");
}

}  // namespace

absl::StatusOr<std::string> ParseText(absl::string_view text) {
  if (text.empty()) return InvalidArgument("got an empty value");
  return std::string(text);
}

absl::StatusOr<double> ParseNumber(absl::string_view text) {
  if (double number = 0; absl::SimpleAtod(text, &number) && !std::isnan(number)) return number;
  return InvalidArgument("got ", Quoted(text), ", expected a number such as 0.5");
}

absl::StatusOr<std::chrono::milliseconds> ParseRetryTime(absl::string_view text) {
  if (const double seconds = Span(text).value_or(-1); seconds >= 0) {
    return std::chrono::ceil<std::chrono::milliseconds>(
        std::chrono::duration<double>(std::min(seconds, kLongestTtlSeconds)));
  }
  return InvalidArgument("got ", Quoted(text), ", expected a time such as 90s or 15m, or 0");
}

absl::Status ParseOlderThan(absl::string_view text, VoxelFilter& filter) {
  const absl::StatusOr<double> time = ParseNumber(text);
  const double age = Span(text).value_or(-1);
  if (!time.ok() && !(age >= 0)) {
    return InvalidArgument("got ", Quoted(text), ", expected a time, or an age such as 90s or 7d");
  }
  filter.uses_clock = !time.ok();
  filter.older_than = time.ok() ? *time : SecondsSince1970() - age;
  return absl::OkStatus();
}

absl::StatusOr<double> ParseTimeToLive(absl::string_view text) {
  const double seconds = Span(text).value_or(0);
  if (seconds >= kShortestTtlSeconds && seconds <= kLongestTtlSeconds) return seconds;
  return InvalidArgument("got ", Quoted(text),
                         ", expected a time such as 90s, 15m, 12h or 7d, from ",
                         kShortestTtlSeconds, " to ", kLongestTtlSeconds, " seconds");
}

absl::StatusOr<int64_t> ParseCount(absl::string_view text, int64_t least, int64_t most) {
  if (int64_t count = 0; absl::SimpleAtoi(text, &count) && count >= least && count <= most) {
    return count;
  }
  return InvalidArgument("got ", Quoted(text), ", expected a whole number ",
                         most == INT64_MAX ? absl::StrCat("of at least ", least)
                                           : absl::StrCat("from ", least, " to ", most));
}

absl::StatusOr<int64_t> ParseMemoryLimit(absl::string_view text) {
  HASHERY_ASSIGN_OR_RETURN(const int64_t bytes, ParseByteSize(text));
  if (bytes > 0) return bytes;
  return InvalidArgument("got ", Quoted(text), ", expected more than 0; leave it out for no limit");
}

absl::StatusOr<std::string> ReadTokenFile(absl::string_view path) {
  HASHERY_ASSIGN_OR_RETURN(std::string token, internal::ReadSecretFile(std::string(path)));
  if (absl::StripAsciiWhitespace(token).empty()) return InvalidArgument("the file is empty");
  return token;
}

absl::StatusOr<std::vector<double>> ParseVoxelSize(absl::string_view text) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<double> sizes, ParseNumbers(text));
  return sizes.size() == 1 ? std::vector(3, sizes.front()) : sizes;
}

absl::Status ParseRange(absl::string_view text, VoxelizeSettings& settings) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<double> numbers, ParseNumbers(text));
  if (numbers.size() % 2 != 0) {
    return InvalidArgument("got ", numbers.size(), " numbers, expected the lower corner and then ",
                           "the upper, such as 0,-40,-3,70.4,40,1");
  }
  const auto middle = numbers.begin() + std::ssize(numbers) / 2;
  settings.range_min.assign(numbers.begin(), middle);
  settings.range_max.assign(middle, numbers.end());
  return absl::OkStatus();
}

absl::StatusOr<Position> ParseEdges(absl::string_view text) {
  return ToPosition(ParseVoxelSize(text));
}

absl::StatusOr<Position> ParsePosition(absl::string_view text) {
  return ToPosition(ParseNumbers(text));
}

absl::StatusOr<Interval> ParseInterval(absl::string_view text) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<double> numbers, ParseNumbers(text));
  if (numbers.size() == 2) return Interval{numbers[0], numbers[1]};
  return InvalidArgument("got ", Quoted(text), ", expected two numbers: LOW,HIGH");
}

absl::StatusOr<Region> ParseRegion(absl::string_view text) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits(':', 1));
  const std::vector<double> n = ParseNumbers(parts.second).value_or(std::vector<double>());
  if (parts.first == "box" && n.size() == 6) return Box{{n[0], n[1], n[2]}, {n[3], n[4], n[5]}};
  if (parts.first == "sphere" && n.size() == 4) return Sphere{{n[0], n[1], n[2]}, n[3]};
  return InvalidArgument("got ", Quoted(text),
                         ", expected box:X0,Y0,Z0,X1,Y1,Z1 or sphere:X,Y,Z,RADIUS");
}

}  // namespace hashery::cli

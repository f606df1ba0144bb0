#include "client/formats/clouds/pose_names.h"

#include <algorithm>
#include <initializer_list>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace hashery::formats {
namespace {

using Stems = std::initializer_list<absl::string_view>;

// A long stem may end a path, as ROS writes them.
bool IsOneOf(absl::string_view stem, Stems short_stems, Stems long_stems) {
  return std::ranges::count(short_stems, stem) > 0 ||
         std::ranges::any_of(long_stems, [stem](auto end) { return absl::EndsWith(stem, end); });
}

}  // namespace

TumValue TumValueNamed(absl::string_view name) {
  std::string plain = absl::AsciiStrToLower(name.substr(0, name.find_first_of("[(")));
  for (const absl::string_view unit : {"_s", "_sec", "_ms", "_us", "_ns", "_m"}) {
    plain = std::string(absl::StripSuffix(plain, unit));
  }
  std::erase_if(plain, [](char c) { return !absl::ascii_isalnum(c); });
  if (IsOneOf(plain, {"t", "time", "ts", "sec", "secs", "seconds"},
              {"stamp", "stampsec", "stampsecs"}))
    return kTime;
  if (plain.empty()) return kTumValues;

  const char last = plain.back();
  plain.pop_back();
  const size_t axis = absl::string_view("xyzw").find(last);
  // EuRoC's are p_RS_R_x and q_RS_w.
  if (axis < 3 &&
      IsOneOf(plain, {"", "t", "p", "pos", "trans", "prsr"}, {"position", "translation"})) {
    return static_cast<TumValue>(kTx + axis);
  }
  if (plain.empty() && last == 'w') return kQw;
  if (!IsOneOf(plain, {"q", "quat", "r", "rot", "o", "ori", "qrs"},
               {"quaternion", "orientation", "rotation"})) {
    return kTumValues;
  }
  if (axis < 4) return static_cast<TumValue>(kQx + axis);
  // Counted from 0, w is first. Counted from 1 it may be either end, and so is not found.
  if (plain != "q") return kTumValues;
  if (last >= '1' && last <= '3') return static_cast<TumValue>(kQx + (last - '1'));
  return last == '0' ? kQw : kTumValues;
}

std::optional<double> TicksInASecond(absl::string_view unit) {
  for (const auto& [word, ticks] : {std::pair("s", 1.0), {"ms", 1e3}, {"us", 1e6}, {"ns", 1e9}}) {
    if (unit == word) return ticks;
  }
  return std::nullopt;
}

std::optional<double> TicksNamedIn(absl::string_view name) {
  // As `rostopic echo -p` writes them.
  if (name == "%time" || (absl::StartsWith(name, "field.") && absl::EndsWith(name, ".stamp"))) {
    return TicksInASecond("ns");
  }
  for (const absl::string_view word : absl::StrSplit(name, absl::ByAnyChar(" _[]()"))) {
    if (const auto ticks = TicksInASecond(absl::AsciiStrToLower(word))) return ticks;
  }
  return std::nullopt;
}

}  // namespace hashery::formats

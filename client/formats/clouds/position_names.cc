#include "client/formats/clouds/position_names.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "client/formats/clouds/point_sources.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

using Names = std::vector<std::string>;

// "Easting (m)" and "easting_m" are "easting".
std::string WithoutUnit(absl::string_view name) {
  const std::string plain = PlainName(name);
  absl::string_view word = plain;
  word = absl::StripTrailingAsciiWhitespace(word.substr(0, word.find_first_of("[(")));
  for (const absl::string_view unit : {"_m", "_ft", "_deg"}) absl::ConsumeSuffix(&word, unit);
  return std::string(word);
}

Fields FieldsNamed(const Names& words, std::initializer_list<absl::string_view> wanted) {
  Fields fields;
  for (int i = 0; i < std::ssize(words); ++i) {
    if (std::ranges::count(wanted, words[i]) > 0) fields.push_back(i);
  }
  return fields;
}

absl::StatusOr<Fields> FindChosen(const Names& names, const Names& chosen) {
  Fields position;
  for (const std::string& name : chosen) {
    auto match = std::ranges::find(names, name);
    if (match == names.end()) match = std::ranges::find(names, PlainName(name), PlainName);
    for (int64_t i = 0; match == names.end() && i < std::ssize(names); ++i) {
      if (name == FieldName(i)) match = names.begin() + i;
    }
    if (match == names.end()) {
      return InvalidArgument("--xyz: it has no ", ColumnField(name), ", only ", ListNames(names));
    }
    position.push_back(static_cast<int>(match - names.begin()));
    if (std::ranges::count(position, position.back()) > 1) {
      return InvalidArgument("--xyz: got ", ColumnField(name), " twice, expected three columns");
    }
  }
  return position;
}

// One field for each axis, or none if an axis has no field or several.
Fields OneOfEach(std::initializer_list<Fields> axes) {
  Fields position;
  for (const Fields& axis : axes) {
    if (axis.size() != 1) return {};
    position.push_back(axis.front());
  }
  return position;
}

// For a file with no x, y or z.
Fields FindByOtherNames(const Names& words) {
  Fields up = FieldsNamed(
      words, {"z", "elevation", "elev", "altitude", "alt", "height", "h", "up", "u", "depth"});
  Fields east = FieldsNamed(words, {"easting", "east", "e"});
  Fields north = FieldsNamed(words, {"northing", "north", "n"});
  // Degrees are not what a grid is usually made in, so only a file that leads with them is taken.
  if (east.empty() && FieldsNamed(words, {"longitude", "long", "lon", "lng"}) == Fields{0} &&
      FieldsNamed(words, {"latitude", "lat"}) == Fields{1}) {
    east = {0};
    north = {1};
  }
  const bool leads = east == Fields{0} && north == Fields{1} && !up.empty() && up.front() == 2;
  if (leads) up = {2};
  Fields position = words.size() == 2 ? OneOfEach({east, north}) : OneOfEach({east, north, up});
  // The values of one vector.
  for (const std::string vector :
       {"xyz_", "points_", "point_", "positions_", "position_", "pos_"}) {
    if (!position.empty()) break;
    position = OneOfEach({FieldsNamed(words, {vector + "0"}), FieldsNamed(words, {vector + "1"}),
                          FieldsNamed(words, {vector + "2"})});
  }
  return position;
}

// The character that counts up in the names from `first` on, or zero if they differ otherwise.
char CountedCharacter(const Names& plain, size_t first) {
  const std::string& name = plain[first];
  const size_t at = std::ranges::mismatch(name, plain[first + 1]).in1 - name.begin();
  if (at == name.size()) return 0;
  std::string next = name;
  for (size_t i = first + 1; i < first + 3; ++i) {
    ++next[at];
    if (plain[i] != next) return 0;
  }
  const bool is_normal = name == "nx" || absl::StartsWith(name, "normal");
  return is_normal ? '\0' : name[at];
}

std::string Stem(std::string name) {
  std::erase_if(name, absl::ascii_isdigit);
  return name;
}

}  // namespace

absl::StatusOr<Fields> FindPosition(const Names& names, const Names& chosen) {
  if (!chosen.empty()) return FindChosen(names, chosen);
  Names plain(names.size()), words(names.size());
  std::ranges::transform(names, plain.begin(), PlainName);
  std::ranges::transform(names, words.begin(), WithoutUnit);
  const Names& axes = FieldsNamed(plain, {"x"}).empty() ? words : plain;
  const Fields x = FieldsNamed(axes, {"x"}), y = FieldsNamed(axes, {"y"});
  Fields z = FieldsNamed(axes, {"z"});
  if (x.empty() && y.empty()) return FindByOtherNames(words);
  if (y.empty() && z.empty()) return OneOfEach({x});
  if (z.empty()) z = FieldsNamed(words, {"elevation", "elev", "altitude", "alt"});
  return z.empty() ? OneOfEach({x, y}) : OneOfEach({x, y, z});
}

Fields FindCountedNames(const Names& names) {
  // pandas' index comes first, and has no name.
  const int first = !names.empty() && names[0].empty() ? 1 : 0;
  Names plain(names.size());
  std::ranges::transform(names, plain.begin(), PlainName);
  if (std::ssize(plain) == first + 2 && plain[first] == "0" && plain[first + 1] == "1") {
    return {first, first + 1};
  }
  if (std::ssize(plain) < first + 3 || CountedCharacter(plain, first) == 0) return {};
  const bool has_axes = CountedCharacter(plain, first) == 'x';
  for (size_t other = first + 3; other + 3 <= plain.size(); ++other) {
    // Of two vectors, as in "color0,color1,color2,coord0,coord1,coord2", either may be the one.
    const char counted = CountedCharacter(plain, other);
    const bool starts_again = !has_axes && counted == CountedCharacter(plain, first) &&
                              Stem(plain[other]) != Stem(plain[first]);
    if (counted == 'x' || starts_again) return {};
  }
  return {first, first + 1, first + 2};
}

absl::Status NoPosition(const Names& names) {
  return InvalidArgument("got ", names.empty() ? "no columns" : "the columns ", ListNames(names),
                         ", expected one each of x, y and z; --xyz names the three to use");
}

std::string FieldName(int64_t position) { return absl::StrCat("field", position + 1); }

}  // namespace hashery::formats

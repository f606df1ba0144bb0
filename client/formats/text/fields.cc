#include "client/formats/text/fields.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "engine/core/internal/names.h"

namespace hashery::formats {

std::string ListNames(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 8;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMostShown); ++i) {
    absl::StrAppend(&text, i == 0 ? "" : ", ", Quoted(names[i]));
  }
  if (names.size() > kMostShown) {
    absl::StrAppend(&text, " and ", names.size() - kMostShown, " more");
  }
  return text;
}

std::string Grouped(uint64_t count) {
  std::string text = absl::StrCat(count);
  for (int64_t comma = std::ssize(text) - 3; comma > 0; comma -= 3) text.insert(comma, 1, ',');
  return text;
}

}  // namespace hashery::formats

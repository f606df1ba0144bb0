#include "client/formats/text/word_reader.h"

#include <algorithm>

#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

// With DOS's end mark.
bool IsSpace(char c) { return c == ' ' || c == '\t' || c == '\x1a'; }

}  // namespace

absl::StatusOr<bool> WordReader::Next() {
  for (words_.clear(); words_.empty();) {
    HASHERY_ASSIGN_OR_RETURN(const bool more, lines_.Next(line_));
    if (!more) return false;
    for (auto end = line_.begin();;) {
      const auto begin = std::find_if_not(end, line_.end(), IsSpace);
      if (begin == line_.end()) break;
      end = std::find_if(begin, line_.end(), IsSpace);
      words_.emplace_back(&*begin, end - begin);
    }
  }
  return true;
}

absl::Status WordReader::Unexpected(absl::string_view expected) const {
  return InvalidArgument("line ", line_number(), ": got ", Quoted(line_), ", expected ", expected);
}

absl::Status WordReader::ExpectEnd() {
  HASHERY_ASSIGN_OR_RETURN(const bool more, Next());
  return more ? Unexpected("the end of the file; the header's count is too low") : absl::OkStatus();
}

}  // namespace hashery::formats

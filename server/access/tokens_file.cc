#include "server/access/tokens_file.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

using Words = std::vector<absl::string_view>;

absl::StatusOr<Grants::Grant> ReadGrant(const Words& words) {
  if (words.size() < 3) return InvalidArgument("expected TOKEN read|write|admin PATTERN");
  if (!std::ranges::all_of(words[0], absl::ascii_isgraph)) {
    return InvalidArgument("expected a token of printable ASCII");
  }
  const absl::StatusOr<Right> right = ParseWord<Right>("right", kRightNames, words[1]);
  if (!right.ok()) return InvalidArgument("expected read, write or admin as the second word");
  if (const absl::string_view start = absl::StripSuffix(words[2], "*");
      !start.empty() && !ValidateName("name", start).ok()) {
    return InvalidArgument(
        "expected a session's name, or the start of one and *, as the third word");
  }
  return Grants::Grant{*right, {std::string(words[2])}};
}

absl::StatusOr<int64_t> ReadQuota(absl::string_view option) {
  const int64_t bytes =
      absl::ConsumePrefix(&option, "memory=") ? ParseByteSize(option).value_or(0) : 0;
  if (bytes > 0) return bytes;
  return InvalidArgument("expected only memory=SIZE, such as memory=10GiB, after the pattern");
}

}  // namespace

absl::StatusOr<TokensFile> TokensFile::Parse(absl::string_view text) {
  TokensFile file;
  std::map<TokenDigest, Grants> by_token;
  const auto read_line = [&](absl::string_view line) -> absl::Status {
    Words words = absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    words.erase(
        std::ranges::find_if(words, [](absl::string_view word) { return word.front() == '#'; }),
        words.end());
    if (words.empty()) return absl::OkStatus();
    HASHERY_ASSIGN_OR_RETURN(const Grants::Grant grant, ReadGrant(words));
    for (size_t i = 3; i < words.size(); ++i) {
      HASHERY_ASSIGN_OR_RETURN(const int64_t bytes, ReadQuota(words[i]));
      file.quotas.push_back({grant.sessions, bytes});
    }
    const TokenDigest token = DigestOf(words[0]);
    by_token.try_emplace(token, Grants{token}).first->second.lines.push_back(grant);
    return absl::OkStatus();
  };
  int number = 0;
  const std::string plain =
      absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"), {{"\r\n", "\n"}});
  for (const absl::string_view line : absl::StrSplit(plain, absl::ByAnyChar("\r\n"))) {
    HASHERY_RETURN_IF_ERROR(WithContext(read_line(line), absl::StrCat("line ", ++number)));
  }
  for (auto& [token, grants] : by_token)
    file.tokens.push_back(std::make_shared<const Grants>(std::move(grants)));
  return file;
}

}  // namespace hashery

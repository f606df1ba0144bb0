#include "server/access/tokens.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"
#include "proto/same_host_proof.h"
#include "server/access/whole_file.h"

namespace hashery {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenLooks(500);

// The digest of the file's text, or of why it cannot be read, so that each change is reported once.
TokenDigest DigestOfReading(const absl::StatusOr<std::string>& text) {
  return DigestOf(text.ok() ? absl::string_view(*text) : text.status().message());
}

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

// Lines of TOKEN read|write|admin PATTERN [memory=SIZE].
struct TokensFile {
  // An error gives the line's number and none of its words, since any of them may be a token.
  static absl::StatusOr<TokensFile> Parse(absl::string_view text);

  std::vector<std::shared_ptr<const Grants>> tokens;
  std::vector<MemoryQuota> quotas;
};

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

absl::Status Tokens::Follow(const std::string& path) {
  path_ = path;
  const MutexLock lock(reading_);
  const absl::StatusOr<std::string> text = ReadWholeFile(path_);
  last_read_ = DigestOfReading(text);
  return Apply(text);
}

absl::Status Tokens::Apply(const absl::StatusOr<std::string>& text) {
  HASHERY_RETURN_IF_ERROR(text.status());
  HASHERY_ASSIGN_OR_RETURN(TokensFile file,
                           WithContext(TokensFile::Parse(*text), QuotedPath(path_)));
  if (file.tokens.empty()) {
    runtime_.options().log(
        {LogEvent::Level::kWarning, "no_tokens",
         absl::StrCat(QuotedPath(path_), " has no tokens, so every call is refused")});
  }
  runtime_.SetMemoryQuotas(file.quotas);
  const MutexLock lock(mutex_);
  file_ = std::make_shared<const TokensFile>(std::move(file));
  return absl::OkStatus();
}

// Calls that find a reload due all wait, so that none is let in by a file that changed long ago.
void Tokens::ReloadIfDue() {
  if (Clock::now() < next_look_.load()) return;
  const MutexLock lock(reading_);
  if (Clock::now() < next_look_.load()) return;
  const absl::StatusOr<std::string> text = ReadWholeFile(path_);
  if (const TokenDigest now = DigestOfReading(text); std::exchange(last_read_, now) != now) {
    const absl::Status status = Apply(text);
    runtime_.options().log(
        status.ok() ? LogEvent{LogEvent::Level::kInfo, "tokens_reloaded", "the tokens are reloaded"}
                    : LogEvent{LogEvent::Level::kError, "tokens_not_reloaded",
                               absl::StrCat("the tokens stay as they were: ", status.message())});
  }
  next_look_ = Clock::now() + kTimeBetweenLooks;
}

Credential Tokens::CredentialOf(absl::string_view token) const {
  if (!are_needed() || token.empty()) return std::nullopt;
  if (local_token_.empty()) return DigestOf(token);
  return AreSameSecret(token, local_token_) ? Credential(kOwnersCredential) : std::nullopt;
}

absl::StatusOr<Permit> Tokens::Authenticate(const Credential& credential) {
  if (!are_needed()) return Permit();
  if (credential == kOwnersCredential) return Permit(credential);
  if (!local_token_.empty()) {
    return absl::UnauthenticatedError(
        "the server lets in only the user who started it, unless it has --group, --tokens or "
        "--insecure. Other callers need the token that `hashery token show` gives that user, which "
        "changes at each start");
  }
  if (!credential)
    return absl::UnauthenticatedError("the server needs a bearer token, and the call has none");
  ReloadIfDue();
  MutexLock lock(mutex_);
  const std::shared_ptr<const TokensFile> file = file_;
  lock.Unlock();
  // Every token is compared, and all of each, so that the time tells nothing.
  const std::shared_ptr<const Grants>* match = nullptr;
  for (const std::shared_ptr<const Grants>& grants : file->tokens) {
    if (CRYPTO_memcmp(grants->token.data(), credential->data(), credential->size()) == 0)
      match = &grants;
  }
  if (match != nullptr) return Permit(credential, *match);
  return absl::UnauthenticatedError("the call's token is not one of the server's");
}

absl::Status Tokens::Check(const Credential& credential, Right right, absl::string_view session) {
  HASHERY_ASSIGN_OR_RETURN(const Permit permit, Authenticate(credential));
  return permit.Check(right, session);
}

}  // namespace hashery

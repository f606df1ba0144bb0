#include "server/access/tokens.h"

#include <openssl/crypto.h>

#include <utility>

#include "proto/same_host_proof.h"
#include "server/access/whole_file.h"

namespace hashery {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenLooks(500);
// Stands for the local token, which is compared as it is and so needs no digest.
constexpr TokenDigest kLocalCredential{};

// The digest of the file's text, or of why it cannot be read, so that each change is reported once.
TokenDigest DigestOfReading(const absl::StatusOr<std::string>& text) {
  return DigestOf(text.ok() ? absl::string_view(*text) : text.status().message());
}

}  // namespace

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
  return AreSameSecret(token, local_token_) ? Credential(kLocalCredential) : std::nullopt;
}

absl::StatusOr<Permit> Tokens::Authenticate(const Credential& credential) {
  if (!are_needed()) return Permit();
  if (!local_token_.empty()) {
    if (credential == kLocalCredential) return Permit(credential);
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

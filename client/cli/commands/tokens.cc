#include "client/cli/commands/tokens.h"

#include <unistd.h>

#include <array>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "client/cpp/transport/address.h"
#include "client/cpp/transport/credentials.h"
#include "client/cpp/transport/local_token.h"
#include "client/formats/bytes/byte_source.h"
#include "engine/core/internal/names.h"

namespace hashery::cli {
namespace {

constexpr std::array<absl::string_view, 3> kRightsNames = {"read", "write", "admin"};

// In the largest unit that loses nothing.
std::string ExactSize(int64_t bytes) {
  absl::string_view unit;
  for (const absl::string_view larger : {"KiB", "MiB", "GiB"}) {
    if (bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return absl::StrCat(bytes, unit);
}

}  // namespace

absl::StatusOr<Rights> ParseRights(absl::string_view word) {
  return ParseWord<Rights>("rights", kRightsNames, word);
}

absl::StatusOr<std::string> ParsePattern(absl::string_view text) {
  if (text == "*" || ValidateName("name", absl::StripSuffix(text, "*")).ok())
    return std::string(text);
  return InvalidArgument(
      "got ", Quoted(text),
      ", expected a session's name, or the start of one and *, such as 'team-a.*'");
}

absl::string_view NameOfRights(Rights rights) {
  return kRightsNames.at(static_cast<int>(rights) - 1);
}

absl::StatusOr<std::string> NewToken() {
  std::array<char, 32> bits{};
  if (getentropy(bits.data(), bits.size()) != 0)
    return formats::FileError("cannot get random bytes");
  return absl::BytesToHexString({bits.data(), bits.size()});
}

std::string TokenLine(const std::string& token, const Grant& grant) {
  return absl::StrCat(token, " ", NameOfRights(grant.rights), " ", grant.pattern,
                      grant.memory_bytes ? " memory=" + ExactSize(*grant.memory_bytes) : "");
}

absl::StatusOr<std::string> LocalTokenAt(absl::string_view address) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<std::string> addresses,
                           internal::ParseAddresses(address));
  if (addresses.size() > 1) {
    return InvalidArgument("each shard has a token of its own; give --server one address");
  }
  if (const auto token = internal::LocalToken::Find(addresses.front())) return token->text();
  return absl::NotFoundError(absl::StrCat(
      "no server at ", Quoted(addresses.front()),
      " has left a token for this user: none runs there, it is another user's, or it has "
      "--tokens, --tls-client-ca or --insecure"));
}

absl::StatusOr<std::string> ReadTokenFile(absl::string_view path) {
  HASHERY_ASSIGN_OR_RETURN(std::string token, internal::ReadSecretFile(std::string(path)));
  if (absl::StripAsciiWhitespace(token).empty()) return InvalidArgument("the file is empty");
  return token;
}

}  // namespace hashery::cli

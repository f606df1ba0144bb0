// token new and token show, which need no server.

#include <unistd.h>

#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "client/cli/commands/commands.h"
#include "client/cpp/transport/address.h"
#include "client/cpp/transport/local_token.h"
#include "client/formats/bytes/byte_source.h"

namespace hashery::cli {
namespace {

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

absl::StatusOr<std::string> ParsePattern(absl::string_view text) {
  if (text == "*" || ValidateName("name", absl::StripSuffix(text, "*")).ok())
    return std::string(text);
  return InvalidArgument(
      "got ", Quoted(text),
      ", expected a session's name, or the start of one and *, such as 'team-a.*'");
}

absl::Status RunTokenNew(const Invocation& invocation) {
  std::array<char, 32> bits{};
  if (getentropy(bits.data(), bits.size()) != 0)
    return formats::FileError("cannot get random bytes");
  const std::string token = absl::BytesToHexString({bits.data(), bits.size()});
  const std::optional<int64_t>& quota = invocation.quota_bytes;
  const std::string line = absl::StrCat(token, " ", invocation.rights, " ", invocation.pattern,
                                        quota ? " memory=" + ExactSize(*quota) : "");
  return Print(invocation,
               {{"token", token},
                {"rights", invocation.rights},
                {"pattern", invocation.pattern},
                {"memory_bytes", quota ? Json(*quota) : Json()},
                {"line", line}},
               line);
}

absl::Status RunTokenShow(const Invocation& invocation) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<std::string> addresses,
                           internal::ParseAddresses(invocation.server));
  if (addresses.size() > 1) {
    return InvalidArgument("each shard has a token of its own; give --server one address");
  }
  if (const auto token = internal::LocalToken::Find(addresses.front())) {
    return Print(invocation, {{"token", token->text()}}, token->text());
  }
  return absl::NotFoundError(absl::StrCat(
      "no server at ", Quoted(addresses.front()),
      " has left a token for this user: none runs there, it is another user's, or it has "
      "--tokens, --tls-client-ca or --insecure"));
}

}  // namespace

CommandSpec TokenCommands(Invocation& target) {
  const std::string examples =
      "umask 077  # so that only you can read the file\n"
      "  hashery token new admin '*' >> tokens.txt\n"
      "  hashery token new write 'team-a.*' --memory 20GiB >> tokens.txt";
  std::vector<CommandSpec> commands = {
      {"new",
       RunTokenNew,
       "Print a line for the tokens file, whose first word is a new token",
       examples,
       {{"RIGHTS", "", "read, write or admin",
         OneOf(target.rights, "rights", {"read", "write", "admin"}), Occurs::kRequired},
        {"PATTERN", "", "A session's name, or the start of one and *",
         Parsed(target.pattern, ParsePattern), Occurs::kRequired},
        {"--memory", "SIZE", "The most device memory that the matching sessions may use together",
         Parsed(target.quota_bytes, ParseMemoryLimit)}}},
      {"show", RunTokenShow,
       "Print the token that your own server made at its start, for other programs",
       "export HASHERY_TOKEN=$(hashery token show)"}};
  return Group("token", SessionKind::kUnknown,
               "Make tokens for a server's --tokens file, or show its local token", examples,
               std::move(commands));
}

}  // namespace hashery::cli

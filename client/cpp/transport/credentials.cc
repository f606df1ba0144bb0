#include "client/cpp/transport/credentials.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "client/cpp/transport/address.h"
#include "engine/core/internal/names.h"

namespace hashery::internal {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool HasSettings(const TlsOptions& tls) {
  return !(tls.ca_file + tls.cert_file + tls.key_file + tls.server_name).empty();
}

absl::StatusOr<TlsOptions> TlsOfEnvironment() {
  TlsOptions tls{.ca_file = Variable("HASHERY_TLS_CA"),
                 .cert_file = Variable("HASHERY_TLS_CLIENT_CERT"),
                 .key_file = Variable("HASHERY_TLS_CLIENT_KEY")};
  if (const std::string word = Variable("HASHERY_TLS");
      !word.empty() && !absl::SimpleAtob(word, &tls.enabled.emplace())) {
    return InvalidArgument("HASHERY_TLS: got ", Quoted(word), ", expected 1 or 0");
  }
  return tls;
}

// gRPC would only log a file without such a block, and then fail to connect.
absl::StatusOr<std::string> ReadPem(absl::string_view what, const std::string& path,
                                    absl::string_view block) {
  if (path.empty()) return std::string();
  const std::string context = absl::StrCat(what, " ", Quoted(path));
  HASHERY_ASSIGN_OR_RETURN(std::string text, WithContext(ReadSecretFile(path), context));
  if (!absl::StrContains(text, absl::StrCat(block, "-----"))) {
    return InvalidArgument(context, ": expected PEM text with a ", block, " block");
  }
  if (absl::StrContains(text, "ENCRYPTED") && block != "CERTIFICATE") {
    return InvalidArgument(context, ": it has a passphrase, expected a key without one");
  }
  return text;
}

absl::StatusOr<Credentials::Tls> LoadTls(const TlsOptions& options) {
  if (options.cert_file.empty() != options.key_file.empty()) {
    return InvalidArgument("TLS: got only one of the client's certificate and key, expected both");
  }
  Credentials::Tls tls{.server_name = options.server_name};
  HASHERY_ASSIGN_OR_RETURN(tls.roots, ReadPem("TLS CA", options.ca_file, "CERTIFICATE"));
  HASHERY_ASSIGN_OR_RETURN(tls.certificate,
                           ReadPem("TLS certificate", options.cert_file, "CERTIFICATE"));
  HASHERY_ASSIGN_OR_RETURN(tls.key, ReadPem("TLS key", options.key_file, "PRIVATE KEY"));
  return tls;
}

}  // namespace

absl::StatusOr<Credentials> LoadCredentials(const std::vector<std::string>& addresses,
                                            const ConnectOptions& options) {
  const std::string token = options.token.value_or(Variable("HASHERY_TOKEN"));
  Credentials credentials{.token = std::string(absl::StripAsciiWhitespace(token))};
  if (!std::ranges::all_of(credentials.token, absl::ascii_isgraph)) {
    return InvalidArgument(
        "token: expected printable ASCII without spaces, which is only the first word of a line in "
        "the server's tokens file");
  }
  if (std::ranges::all_of(addresses, IsUnixSocket)) return credentials;
  TlsOptions tls = options.tls;
  if (!tls.enabled.has_value() && !HasSettings(tls)) {
    HASHERY_ASSIGN_OR_RETURN(tls, TlsOfEnvironment());
  }
  const auto far = std::ranges::find_if_not(addresses, IsLoopback);
  if (tls.enabled.value_or(HasSettings(tls))) {
    HASHERY_ASSIGN_OR_RETURN(credentials.tls, LoadTls(tls));
  } else if (!credentials.token.empty() && far != addresses.end() && !options.insecure) {
    return InvalidArgument("the token would go unencrypted to ", Quoted(*far),
                           ", which is not loopback; turn on TLS, as with HASHERY_TLS=1, or allow "
                           "it with the insecure option");
  }
  return credentials;
}

absl::StatusOr<std::string> ReadSecretFile(const std::string& path) {
  constexpr std::streamsize kMostBytes = 4 << 20;
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::string piece(4096, 0); file.good() && std::ssize(text) <= kMostBytes;) {
    text.append(piece, 0, file.read(piece.data(), std::ssize(piece)).gcount());
  }
  if (std::ssize(text) > kMostBytes) return InvalidArgument("it is over 4 MiB");
  if (file.eof()) return text;
  return InvalidArgument("cannot read it: ", std::generic_category().message(errno));
}

absl::Status TlsMismatch(absl::string_view address, const Credentials& credentials,
                         const absl::Status& failure) {
  if (failure.ok() || IsUnixSocket(address)) return absl::OkStatus();
  // gRPC tells these apart only in its words.
  const std::string reason = absl::AsciiStrToLower(failure.message());
  const auto says = [&](absl::string_view words) { return absl::StrContains(reason, words); };
  const bool was_dropped =
      absl::IsUnavailable(failure) && (says("closed") || says("reset") || says("broken pipe"));
  const auto error = [&](absl::string_view advice) {
    return absl::UnavailableError(absl::StrCat("cannot connect to ", Quoted(address), " (",
                                               failure.message(), "); ", advice));
  };
  if (!credentials.tls) {
    if (!was_dropped) return absl::OkStatus();
    return error(
        "if the server has TLS, turn it on here too, as with HASHERY_TLS=1 or HASHERY_TLS_CA");
  }
  if (says("create secure") || says("empty address list")) {
    return InvalidArgument(
        "TLS: cannot load the files; check that they are whole, and that the key is the "
        "certificate's");
  }
  if (says("peer name")) {
    return error(
        "use a name that the server's certificate has, in the address or as the TLS server name");
  }
  if (says("wrong version"))
    return error("the server has no TLS; turn it off here, or give the server --tls-cert");
  if (says("verify failed")) {
    return error(
        "the server's certificate has expired or is not trusted; give the CA that signed it, as in "
        "HASHERY_TLS_CA");
  }
  if (says("handshak") || says("ssl routines") || was_dropped) {
    return error(
        "if the server has no TLS, turn it off here; otherwise it may need a client certificate "
        "that its --tls-client-ca signed, as in HASHERY_TLS_CLIENT_CERT and "
        "HASHERY_TLS_CLIENT_KEY");
  }
  return absl::OkStatus();
}

}  // namespace hashery::internal

#pragma once

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "grpcpp/server_context.h"
#include "server/access/tokens.h"

namespace hashery {

// From the metadata "authorization: Bearer TOKEN".
inline Credential CredentialOf(const Tokens& tokens, const grpc::ServerContextBase& rpc) {
  constexpr absl::string_view kScheme = "Bearer ";
  if (!tokens.are_needed()) return std::nullopt;
  const auto entry = rpc.client_metadata().find("authorization");
  if (entry == rpc.client_metadata().end()) return std::nullopt;
  const absl::string_view value(entry->second.data(), entry->second.size());
  if (!absl::StartsWithIgnoreCase(value, kScheme)) return std::nullopt;
  return tokens.CredentialOf(absl::StripAsciiWhitespace(value.substr(kScheme.size())));
}

}  // namespace hashery

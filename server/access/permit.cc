#include "server/access/permit.h"

#include <openssl/sha.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "engine/core/internal/names.h"

namespace hashery {

TokenDigest DigestOf(absl::string_view bytes) {
  TokenDigest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return digest;
}

bool Permit::Allows(Right right, absl::string_view session) const {
  return grants_ == nullptr || std::ranges::any_of(grants_->lines, [&](const Grants::Grant& line) {
           return line.right >= right && line.sessions.Matches(session);
         });
}

absl::Status Permit::Check(Right right, absl::string_view session) const {
  if (Allows(right, session)) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "the token lacks the right ", kRightNames.at(static_cast<size_t>(right) - 1),
      session == kEverySession ? " for every session, " : " for the session ", Quoted(session)));
}

// Sessions store the result, so this must never change: a write that is sent again across an
// upgrade would apply twice.
RequestId Permit::Scope(RequestId id) const {
  if (grants_ == nullptr || id.client == 0) return id;
  std::string bytes(grants_->token.begin(), grants_->token.end());
  bytes.append(reinterpret_cast<const char*>(&id.client), sizeof(id.client));
  std::memcpy(&id.client, DigestOf(bytes).data(), sizeof(id.client));
  id.client |= 1;
  return id;
}

}  // namespace hashery

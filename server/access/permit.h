#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "engine/batching/memory_quotas.h"
#include "engine/core/durability.h"

namespace hashery {

// Each includes those before it.
enum class Right : uint8_t { kRead = 1, kWrite, kAdmin };

inline constexpr std::array<absl::string_view, 3> kRightNames = {"read", "write", "admin"};

// In place of a session's name, for a right that only the pattern "*" gives.
inline constexpr absl::string_view kEverySession = "*";

// A token's SHA-256, which is all of it that the server keeps.
using TokenDigest = std::array<unsigned char, 32>;
TokenDigest DigestOf(absl::string_view bytes);

// The token that a caller gave, if any.
using Credential = std::optional<TokenDigest>;
// Of the local token, and of the server's own process. It is no token's digest, and allows
// anything.
inline constexpr TokenDigest kOwnersCredential{};

// What one token allows.
struct Grants {
  struct Grant {
    Right right;
    NamePattern sessions;
  };

  TokenDigest token;
  std::vector<Grant> lines;
};

// What a caller may do at this moment.
class Permit {
 public:
  // Without grants, anything.
  explicit Permit(const Credential& credential = std::nullopt,
                  std::shared_ptr<const Grants> grants = nullptr)
      : credential_(credential), grants_(std::move(grants)) {}

  const Credential& credential() const { return credential_; }
  bool Allows(Right right, absl::string_view session) const;
  absl::Status Check(Right right, absl::string_view session) const;

  // The id as a session knows it, which no other token can name. Without grants it stays as it is,
  // so a write is known as a repeat under the next start's local token.
  RequestId Scope(RequestId id) const;

 private:
  Credential credential_;
  std::shared_ptr<const Grants> grants_;
};

}  // namespace hashery

#include "server/same_host/invitations.h"

#include "proto/same_host_proof.h"
#include "proto/same_host_terms.h"

namespace hashery {
namespace {

absl::Status UnknownKey() {
  return absl::UnauthenticatedError(
      "key: expected the one that GetServerInfo gives, which changes at each start");
}

}  // namespace

std::optional<v1::SameHost> Invitations::Invite(const Credential& credential) {
  if (!place_) return std::nullopt;
  const MutexLock lock(mutex_);
  const auto [invitation, is_new] = issued_.try_emplace(credential, *place_);
  if (is_new) {
    invitation->second.set_key(NewSecret());
    invitation->second.set_proof(NewSecret());
  }
  return invitation->second;
}

absl::StatusOr<std::string> Invitations::Answer(const v1::Challenge& challenge) const {
  const MutexLock lock(mutex_);
  for (const auto& [credential, invitation] : issued_) {
    if (challenge.nonce().size() == kSecretBytes &&
        AreSameSecret(challenge.signature(), Sign(invitation.key(), challenge.nonce()))) {
      return AnswerToChallenge(invitation, challenge.nonce());
    }
  }
  return UnknownKey();
}

absl::StatusOr<Invitations::Guest> Invitations::Admit(const std::string& key) const {
  const MutexLock lock(mutex_);
  for (const auto& [credential, invitation] : issued_) {
    if (AreSameSecret(key, invitation.key())) return Guest{credential, invitation.proof()};
  }
  return UnknownKey();
}

}  // namespace hashery

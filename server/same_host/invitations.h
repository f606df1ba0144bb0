#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "engine/core/internal/mutex.h"
#include "hashery/v1/same_host.pb.h"
#include "hashery/v1/session.pb.h"
#include "server/access/permit.h"

namespace hashery {

// The ways into the same-host channel, one for each token. Anyone can listen at the socket's name
// on a client's host, so a token never goes there, and the server has to prove itself. Any thread
// may call.
class Invitations {
 public:
  struct Guest {
    Credential credential;
    std::string proof;
  };

  // Before any call arrives. Until then there is no channel.
  void Open(v1::SameHost place) { place_ = std::move(place); }

  // For a caller that has been authenticated.
  std::optional<v1::SameHost> Invite(const Credential& credential);
  // Gives the proof, to a caller who shows that it has a key.
  absl::StatusOr<std::string> Answer(const v1::Challenge& challenge) const;
  absl::StatusOr<Guest> Admit(const std::string& key) const;

 private:
  std::optional<v1::SameHost> place_;
  mutable Mutex mutex_;
  std::map<Credential, v1::SameHost> issued_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hashery

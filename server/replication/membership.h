#pragma once

// A server's standing in its group, which it keeps in its data directory.
//
// Why no acknowledged replicated write is lost, and no two primaries acknowledge them:
//
// 1. The primary of a term answers such a write only once a follower that has `is_standby` on disk
//    for that term has stored it.
// 2. A follower gets `is_standby` from its primary, after everything that was acknowledged before.
//    The primary chooses another only once the first has given it up. So one server at most has it.
// 3. A new term starts only at that server, after it has stopped applying. It either becomes the
//    primary itself, or stays the standby and hands all that it has to the follower that does.
// 4. No server follows the primary of a term below the one on its disk.
//
// Forcing a promotion skips 3, and forcing a new standby skips 2. Nothing here depends on a clock.

#include <atomic>
#include <functional>
#include <string>

#include "absl/functional/function_ref.h"
#include "engine/core/internal/mutex.h"
#include "engine/runtime/runtime.h"
#include "hashery/v1/replication.pb.h"

namespace hashery::replication {

// Any thread may call.
class Membership {
 public:
  // Told of each change, before the next can be made. It must not make one.
  using Observer = std::function<void(const v1::Standing&)>;

  // Until Load, the server is a lone primary.
  Membership(Runtime& runtime, Observer observer);

  // Call it before the sessions are recovered. With `follows`, a server that has never been
  // promoted starts as a follower.
  absl::Status Load(const std::string& own_address, bool follows);

  v1::Standing standing() const;
  // Rises with each change.
  int64_t revision() const { return revision_; }

  // Puts what `change` does on disk, and only then into effect. An error leaves all as it was.
  absl::Status Update(absl::FunctionRef<absl::Status(v1::Standing&)> change);
  // No change is made while `work` runs.
  absl::Status WhileUnchanged(absl::FunctionRef<absl::Status(const v1::Standing&)> work);
  // Takes over a later term, or a later choice of standby, from another server of the group.
  void Learn(const v1::Standing& other);
  // Makes a server that has no sessions a follower in the other's group, if that is a better guess
  // than its own.
  void JoinIfEmpty(const v1::Standing& other);

  // While this is set, standing() shows no standby, so that the present one steps down. The file
  // still names it, in case that is cut short.
  void SetStandbyIsLeaving(bool is_leaving);
  // While this is set, a primary refuses writes with UNAVAILABLE.
  void SetStopping(bool is_stopping);

 private:
  absl::Status Store(const v1::Standing& standing) const;
  void Publish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(changing_);

  Runtime& runtime_;
  const Observer observer_;
  std::atomic<int64_t> revision_ = 0;

  Mutex changing_;  // Taken before mutex_.
  v1::Standing stored_ ABSL_GUARDED_BY(changing_);
  bool standby_is_leaving_ ABSL_GUARDED_BY(changing_) = false;
  bool is_stopping_ ABSL_GUARDED_BY(changing_) = false;

  mutable Mutex mutex_;
  v1::Standing shown_ ABSL_GUARDED_BY(mutex_);
};

// Adds the address of another server to those that the standing remembers.
void RememberPeer(const std::string& address, v1::Standing& standing);

// Fills in where the sender of a standing was reached.
void Locate(const std::string& address, v1::Standing& sender);

}  // namespace hashery::replication

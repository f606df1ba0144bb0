#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/replication/replica.h"
#include "server/replication/membership.h"
#include "server/replication/peer_call.h"
#include "server/replication/wire.h"

namespace hashery::replication {

// One call in which this server follows another. A thread reads ahead while the caller's applies,
// and a third shows the other server that this one is alive.
class Following {
 public:
  // Called after each answer to a mark. `is_whole` says that the server has had everything at some
  // moment of this call, and `problem` why a session is being passed over. An error ends the call.
  using OnProgress = std::function<absl::Status(bool is_whole, const absl::Status& problem)>;

  Following(Runtime& runtime, Membership& membership, const std::string& address,
            const ConnectOptions& dial);

  // Blocks until the call ends, and says why. Nothing is applied after it returns. Call it once.
  absl::Status Run(v1::FollowRequest::Purpose purpose, const OnProgress& on_progress);

  // Any thread may call these.
  void Cancel(const absl::Status& reason);
  // Cancels the call if the server has moved on to another term.
  void Reconcile(const v1::Standing& own);

 private:
  struct Window;

  absl::Status Greet(Replica& replica, v1::FollowRequest::Purpose purpose);
  void ReadAhead();
  void Watch();
  absl::Status ApplyAll(Replica& replica, const OnProgress& on_progress);
  absl::Status Apply(Replica& replica, const Received& step);
  absl::Status AdoptStandby(const v1::Standing& primary);
  absl::Status Answer(Replica& replica, const v1::FollowResponse::Mark& mark);
  void Send(v1::FollowRequest answer);
  absl::Status CheckTerm(const v1::Standing& own) const;

  Runtime& runtime_;
  Membership& membership_;
  const std::string address_;
  PeerCall call_;
  const std::shared_ptr<Window> window_;
  // Of the server that is followed. 0 until it has answered.
  std::atomic<int64_t> term_ = 0;
  // When the read that is under way began, or 0.
  std::atomic<int64_t> reading_since_micros_ = 0;
  std::atomic<bool> is_greeted_ = false;
  bool takes_over_ = false;
  bool is_whole_ = false;
  Mutex writing_;
  WorkerPool watcher_{1};
};

}  // namespace hashery::replication

#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/replication/feed.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/replication/membership.h"

namespace hashery::replication {

// The calls in which other servers follow this one, and the choice of the standby among them. Any
// thread may call.
class Followers {
 public:
  // One call, as its transport provides it. One thread reads while another writes.
  struct Call {
    std::function<bool(v1::FollowRequest&)> read;
    std::function<bool(const grpc::ByteBuffer&)> write;
    // Makes both give up.
    std::function<void(const absl::Status&)> end;
    // Whether the caller's token still has the right that it had.
    std::function<absl::Status()> check_right;
    // Whether it may be the standby, and so start a new term.
    bool is_admin = false;
  };

  Followers(Runtime& runtime, Membership& membership, int64_t backlog_bytes)
      : runtime_(runtime), membership_(membership), backlog_bytes_(backlog_bytes) {}

  // Serves a hello whose purpose is to follow or to take over, until the call ends. For a takeover,
  // `stop_applying` must wait until this server's own following has ended.
  absl::Status Serve(const v1::FollowRequest& hello, const Call& call,
                     absl::FunctionRef<void()> stop_applying);

  // For Membership's observer.
  void Reconcile(const v1::Standing& own);
  // Blocks until the present standby has stepped down.
  absl::Status SetStandby(const std::string& address, bool force);
  // Waits for a moment until each follower has all that may be seen now. Says whether the one with
  // this id has.
  bool AwaitCaughtUp(uint64_t member_id = 0);
  // Ends every call, and refuses later ones.
  void Stop();

  std::vector<FollowerInfo> Describe() const;

 private:
  struct Link;
  using LinkPtr = std::shared_ptr<Link>;

  absl::Status Admit(const v1::FollowRequest& hello, const Call& call, v1::Standing& own);
  absl::Status Run(Link& link, const Call& call);
  void ReadAnswers(Link& link, const Call& call);
  void Watch(Link& link, const Call& call, WorkerPool& timer);
  void NoteStandbyConnection();
  std::vector<LinkPtr> links() const;
  void Log(LogEvent::Level level, absl::string_view event, const std::string& message) const;

  Runtime& runtime_;
  Membership& membership_;
  const int64_t backlog_bytes_;
  Mutex choosing_;  // Held through SetStandby.
  mutable Mutex mutex_;
  std::list<LinkPtr> links_ ABSL_GUARDED_BY(mutex_);
  bool is_stopped_ ABSL_GUARDED_BY(mutex_) = false;
};

// Fails if a replicated session is out of service, so that the server cannot vouch for its writes.
absl::Status CheckReplicatedAreServing(Runtime& runtime);

}  // namespace hashery::replication

#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "server/replication/followers.h"
#include "server/replication/following.h"
#include "server/replication/group_options.h"
#include "server/replication/membership.h"

namespace hashery::replication {

// This server among a primary and its followers: it looks for the primary and follows it, tells the
// others of its term, and carries out a promotion. It elects nobody. membership.h says why a
// promotion is safe. Any thread may call.
class Group {
 public:
  // Until Open, the server is a lone primary.
  Group(Runtime& runtime, int64_t backlog_bytes);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() { Stop(); }

  // Before the first call arrives. `on_change` is called when is_ready may have changed.
  absl::Status Open(GroupOptions options, std::function<void()> on_change);
  // Before the sessions are recovered, so that a primary that has been replaced takes no write.
  void AskPeers() { Ask(Peers()); }
  // Once they are. A follower waits for a moment until it has caught up.
  void Start();
  // Lets the followers catch up, and ends every call between servers.
  void Stop();

  // Serves one call of ReplicationService.Follow.
  absl::Status Serve(const v1::FollowRequest& hello, const Followers::Call& call);

  // These two do not block. They call `done` on another thread.
  void Promote(bool force, const LogWriter::Waiter& done);
  void SetStandby(const std::string& address, bool force, const LogWriter::Waiter& done);

  ReplicationInfo Describe() const;

 private:
  struct Answer {
    std::string address;
    absl::StatusOr<v1::Standing> standing;
  };

  void Reconcile(const v1::Standing& own);
  void StartLooking() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Look();
  void TellOthers();
  absl::Status FindPrimaryAndFollow();
  absl::Status Follow(const std::string& address, v1::FollowRequest::Purpose purpose,
                      const Following::OnProgress& on_progress)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(applying_);
  void NoteProgress(bool is_connected, bool is_whole, const absl::Status& problem);

  std::set<std::string> Peers() const;
  std::vector<Answer> Ask(const std::set<std::string>& addresses);
  absl::StatusOr<v1::Standing> Greet(const std::string& address,
                                     v1::FollowRequest::Purpose purpose);
  absl::Status CheckIsPrimary(const Answer& answer) const;

  absl::Status RunPromotion(bool force);
  absl::Status TakeOverFrom(const std::vector<Answer>& answers)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(applying_);
  absl::Status BecomePrimary(bool has_taken_over, bool force)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(applying_);
  absl::Status CatchUpWith(const std::string& primary);
  absl::Status HoldWritesForPromotion(uint64_t member_id);

  Runtime& runtime_;
  Membership membership_;
  Followers followers_;
  // Set by Open.
  GroupOptions options_;
  std::function<void()> on_change_ = [] {};

  // Held while this server applies another's steps, and through a promotion. Taken before mutex_.
  Mutex applying_;

  mutable Mutex mutex_;
  CondVar changed_;
  std::shared_ptr<Following> following_ ABSL_GUARDED_BY(mutex_);
  bool is_started_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_stopped_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_promoting_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_peers_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_looking_ ABSL_GUARDED_BY(mutex_) = false;
  // The term as of the last change, and whether the server was the primary.
  std::pair<int64_t, bool> place_ ABSL_GUARDED_BY(mutex_);
  int64_t holds_of_writes_ ABSL_GUARDED_BY(mutex_) = 0;
  // For a follower.
  bool is_connected_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_caught_up_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_tried_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status problem_ ABSL_GUARDED_BY(mutex_);

  WorkerPool looker_{1};
  WorkerPool commands_{1};
  WorkerPool timer_{1};
};

}  // namespace hashery::replication

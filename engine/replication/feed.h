#pragma once

// The primary's side of one follower. A feed knows what the follower has of each session, and sends
// the steps that make that equal to what the primary has, in rounds that each end with a mark.
//
// Contents. A tap queues a session's changes from some moment on. What came before that moment is
// nothing if the follower has that version, or else a run of the session's log, or else a copy: the
// frames of a snapshot, read from the table into the tap, between the changes. A follower that
// falls too far behind breaks its tap, and catches up in the same way.
//
// Names. A session gets its name only when the follower has all that it held when the primary named
// it, and a session that it replaces stays until then. So a table is published in one step there
// too.
//
// The standby. Each mark stands for some versions and names of replicated sessions. Once the
// standby has acknowledged the mark, the feed confirms those to the answers that wait for them.

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/replication/log_run.h"
#include "engine/replication/tap.h"
#include "engine/runtime/runtime.h"
#include "engine/session/catalog.h"
#include "engine/session/snapshot.h"

namespace hashery::replication {

class Feed {
 public:
  struct Follower {
    std::vector<HeldCopy> copies;
    // Whether it is the standby of this term already.
    bool is_standby = false;
    // Whether it may have sessions of an earlier term, which this server never had.
    bool is_of_earlier_term = false;
    // Whether it is about to be the primary, and so keeps writes that this server has yet to get.
    bool takes_over = false;
    // Whether this server has been whole in a later term than the last in which the follower was.
    bool has_missed_a_term = false;
  };
  // It may block. An error ends the feed.
  using Send = std::function<absl::Status(uint64_t session_id, Step step)>;

  // The taps hold about `backlog_bytes` at most. The feed must not outlive the runtime.
  Feed(Runtime& runtime, Follower follower, int64_t backlog_bytes);
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  ~Feed();

  // Fails if the standby has acknowledged writes that this server lacks, as after a start on an
  // older copy of its directory. Following would then undo them.
  absl::Status CheckStandbyIsNotAhead() const;
  // Sends until Close, and gives its reason. Call it once.
  absl::Status Run(const Send& send);

  // Any thread may call the rest.

  // Frees the backlog at once, even while a send is blocked.
  void Close(const absl::Status& reason);
  // Says whether the follower is the one that is chosen to be the standby.
  void SetChosen(bool is_chosen);
  void Acknowledge(const Acknowledgement& answer);
  // Each gives false at the deadline. The first waits for the answer to a mark that is yet to be
  // sent, and the second until the follower has all that may be seen now.
  bool AwaitAnswer(Clock::time_point deadline);
  bool AwaitCaughtUp(Clock::time_point deadline);

 private:
  struct Inbox;

  // One session, which the primary or the follower has, or both.
  struct Track {
    // On the primary. The name is empty if it is gone.
    Catalog::Naming own;
    // The catalog's revision since which the follower has had it under another name, or not at all.
    uint64_t misnamed_since = 1;

    // On the follower, once it has applied all that has been sent.
    std::string name;
    uint64_t serial = 0;
    std::optional<SessionVersion> version;
    bool keep_aside = false;
    // Set for a new copy that has no name yet. It gets one after this mark has been answered.
    std::optional<int64_t> copied_by_mark;

    std::shared_ptr<Tap> tap;
    std::weak_ptr<ChangeSink> sink;
    SessionVersion tapped_at;
    SessionVersion epoch_start;
    std::optional<LogRun> log;
    std::optional<SnapshotPages> pages;
    bool is_copying = false;
    // Whether all from before the tap has been sent.
    bool is_live = false;
    // The tap's entries that must be sent before the session is live, is named, or lets the
    // follower be the standby.
    int64_t owed = 0;
    // Empty if it has been behind since the feed began.
    std::optional<Clock::time_point> behind_since;
    bool is_out_of_service = false;
    // Whether it waits until fewer others are catching up.
    bool awaits_turn = false;
    int failures = 0;
    Clock::time_point retry_at;

    bool is_gone() const { return own.name.empty(); }
    bool is_named() const { return !is_gone() && name == own.name && serial == own.serial; }
    bool has_sent_what_is_owed() const { return tap && !tap->is_broken() && tap->taken() >= owed; }
  };

  absl::Status RunRound();
  absl::Status ReadNews(std::set<uint64_t>& woken);
  void Note(const Catalog::Naming& naming, uint64_t revision);
  void Unsettle(Track& track);
  absl::Status LeaveWhatFollowerHasMoreOf();
  bool FollowerHasMoreOf(const Track& track) const;

  absl::Status Advance(Track& track);
  absl::Status Start(Track& track);
  absl::Status StartInTurn(Track& track, Session& session, std::optional<BeginCopy>& copy);
  absl::Status SendLog(Track& track);
  void AddPages(Track& track);
  int& CatchUpsLike(const Track& track) { return catch_ups_.at(track.own.is_replicated ? 1 : 0); }
  void Detach(Track& track);
  void RetryLater(Track& track);

  absl::Status SendNames();
  bool IsReadyForName(const Track& track) const;
  absl::Status SendName(Track& track, const std::string& name, uint64_t serial);
  bool MayKeepAside(const Track& gone) const;
  void Forget(uint64_t id);
  absl::Status SendMark();

  Runtime& runtime_;
  JobContext& context_;
  const Follower follower_;
  const std::shared_ptr<Inbox> inbox_;
  // A bulk load of other sessions must not break the taps that replicated writes wait for.
  const std::shared_ptr<Allowance> backlog_;
  const std::shared_ptr<Allowance> replicated_backlog_;

  // The rest is for the thread of Run.
  const Send* send_ = nullptr;
  std::map<uint64_t, Track> tracks_;
  std::set<uint64_t> unsettled_;
  // Which session has each name on the follower, and on the primary.
  std::map<std::string, uint64_t> holders_;
  std::map<std::string, uint64_t> owners_;
  // The replicated sessions whose versions the next mark stands for.
  std::set<uint64_t> advanced_;
  uint64_t revision_ = 0;
  int64_t marks_sent_ = 0;
  int64_t marks_answered_ = 0;
  bool makes_standby_;
  // Catch-ups under way, of other sessions and of replicated ones.
  std::array<int, 2> catch_ups_{};
  bool has_more_to_send_ = true;
  Clock::time_point round_start_;
  // The moment before which this round leaves nothing unsent, of the sessions that are live.
  Clock::time_point sent_until_;
  std::optional<Clock::time_point> last_sent_until_;
};

// Whether this is the failure of Feed::CheckStandbyIsNotAhead, with any context.
bool IsStandbyAhead(const absl::Status& status);

}  // namespace hashery::replication

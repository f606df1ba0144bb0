#include "engine/replication/feed.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "absl/strings/match.h"
#include "engine/core/internal/names.h"

namespace hashery::replication {
namespace {

using SessionPtr = std::shared_ptr<Session>;

constexpr std::chrono::milliseconds kIdleMarkInterval(100);
// What one session sends in a round before the others get their turn.
constexpr int64_t kRoundBytes = int64_t{8} << 20;
constexpr int kMostCatchUps = 4;
constexpr std::chrono::milliseconds kFirstRetry(100);
constexpr int kMostRetryDoublings = 7;
constexpr size_t kMostUnansweredMarks = 1024;
// Far more than a server has sessions.
constexpr size_t kMostFailures = size_t{1} << 20;
constexpr absl::string_view kStandbyIsAhead =
    " that the primary lacks, which was started on an older copy of its data directory; promote "
    "the standby";

std::string NameOutOfTheWay(uint64_t id) { return absl::StrCat("renamed-", id); }

}  // namespace

bool IsStandbyAhead(const absl::Status& status) {
  return absl::EndsWith(status.message(), kStandbyIsAhead);
}

// What other threads tell the feed. Taps and the catalog may hold it after the feed has gone.
struct Feed::Inbox {
  struct SentMark {
    int64_t number;
    Clock::time_point begun_at;
    std::optional<Clock::time_point> as_of;
    bool makes_standby;
    // For Standby::Confirm.
    std::map<uint64_t, int64_t> confirms;
  };

  void Wake(uint64_t id) {
    const MutexLock lock(mutex);
    woken.insert(id);
    Notify();
  }
  void Notify() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (!std::exchange(has_news, true)) news.NotifyOne();
  }

  // Past a limit, a mark takes the last one's place, and its answer stands for both.
  void ExpectAnswer(SentMark mark) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (unanswered.size() == kMostUnansweredMarks) {
      mark.confirms.merge(unanswered.back().confirms);
      unanswered.pop_back();
    }
    unanswered.push_back(std::move(mark));
  }

  // Written under the mutex.
  std::atomic<bool> is_chosen = false;

  Mutex mutex;
  CondVar news;
  CondVar answered;
  bool has_news ABSL_GUARDED_BY(mutex) = false;
  absl::Status closed ABSL_GUARDED_BY(mutex);
  std::set<uint64_t> woken ABSL_GUARDED_BY(mutex);
  std::set<uint64_t> failed ABSL_GUARDED_BY(mutex);
  // Each session's latest naming, and the revision of its first since the feed last looked.
  std::map<uint64_t, std::pair<Catalog::Naming, uint64_t>> namings ABSL_GUARDED_BY(mutex);
  uint64_t revision ABSL_GUARDED_BY(mutex) = 0;
  // Whether the follower has to be made the standby from the start, if it is chosen.
  bool is_chosen_anew ABSL_GUARDED_BY(mutex) = false;
  bool wants_answers ABSL_GUARDED_BY(mutex) = false;
  std::map<uint64_t, std::weak_ptr<Tap>> taps ABSL_GUARDED_BY(mutex);
  std::deque<SentMark> unanswered ABSL_GUARDED_BY(mutex);
  SentMark last_answered ABSL_GUARDED_BY(mutex){};
};

Feed::Feed(Runtime& runtime, Follower follower, int64_t backlog_bytes)
    : runtime_(runtime),
      context_(runtime.context()),
      follower_(std::move(follower)),
      inbox_(std::make_shared<Inbox>()),
      backlog_(std::make_shared<Allowance>(backlog_bytes / 2)),
      replicated_backlog_(std::make_shared<Allowance>(backlog_bytes / 2)),
      makes_standby_(follower_.is_standby) {
  inbox_->is_chosen = follower_.is_standby;
  for (const HeldCopy& copy : follower_.copies) {
    if (tracks_.contains(copy.id) || !holders_.emplace(copy.name, copy.id).second) continue;
    tracks_.emplace(copy.id, Track{.own = {.id = copy.id, .is_replicated = copy.is_replicated},
                                   .name = copy.name,
                                   .serial = copy.serial,
                                   .version = copy.version,
                                   .keep_aside = !copy.version && follower_.is_of_earlier_term});
    unsettled_.insert(copy.id);
  }
}

Feed::~Feed() { Close(absl::CancelledError("the feed has ended")); }

absl::Status Feed::CheckStandbyIsNotAhead() const {
  if (!follower_.is_standby) return absl::OkStatus();
  std::map<uint64_t, SessionPtr> sessions;
  for (const SessionPtr& session : runtime_.catalog().All()) sessions[session->id()] = session;
  for (const HeldCopy& copy : follower_.copies) {
    const auto own = sessions.find(copy.id);
    const bool is_ahead = own == sessions.end()
                              ? context_.directory.HasMissed(copy.serial)
                              : copy.version && !own->second->Has(*copy.version).value_or(true);
    if (!copy.is_replicated || !is_ahead) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "the standby has writes to the replicated session ", Quoted(copy.name), kStandbyIsAhead));
  }
  return absl::OkStatus();
}

absl::Status Feed::Run(const Send& send) {
  send_ = &send;
  const auto note = [inbox = inbox_](const std::vector<Catalog::Naming>& all, uint64_t revision) {
    const MutexLock lock(inbox->mutex);
    for (const Catalog::Naming& naming : all) {
      inbox->namings.try_emplace(naming.id, naming, revision).first->second.first = naming;
    }
    inbox->revision = revision;
    inbox->Notify();
  };
  const std::shared_ptr<const void> watch = runtime_.catalog().Watch(note);
  absl::Status status;
  while (status.ok()) status = RunRound();
  Close(status);
  return status;
}

absl::Status Feed::RunRound() {
  std::set<uint64_t> due;
  HASHERY_RETURN_IF_ERROR(ReadNews(due));
  if (follower_.takes_over && marks_sent_ == 0) {
    HASHERY_RETURN_IF_ERROR(LeaveWhatFollowerHasMoreOf());
  }
  due.insert(unsettled_.begin(), unsettled_.end());
  for (const uint64_t id : due) {
    const auto track = tracks_.find(id);
    if (track != tracks_.end()) HASHERY_RETURN_IF_ERROR(Advance(track->second));
  }
  HASHERY_RETURN_IF_ERROR(SendNames());
  return SendMark();
}

absl::Status Feed::ReadNews(std::set<uint64_t>& woken) {
  Inbox& inbox = *inbox_;
  MutexLock lock(inbox.mutex);
  const Clock::time_point idle_until = Clock::now() + kIdleMarkInterval;
  while (!has_more_to_send_ && !inbox.has_news && inbox.news.WaitUntil(inbox.mutex, idle_until)) {
  }
  HASHERY_RETURN_IF_ERROR(inbox.closed);
  inbox.has_news = has_more_to_send_ = false;
  sent_until_ = round_start_ = Clock::now();
  woken.swap(inbox.woken);
  const auto namings = std::exchange(inbox.namings, {});
  const std::set<uint64_t> failed = std::exchange(inbox.failed, {});
  const bool is_chosen_anew = std::exchange(inbox.is_chosen_anew, false);
  revision_ = inbox.revision;
  marks_answered_ = inbox.last_answered.number;
  lock.Unlock();

  for (const auto& [id, naming] : namings) Note(naming.first, naming.second);
  for (const uint64_t id : failed) {
    const auto track = tracks_.find(id);
    if (track == tracks_.end()) continue;
    track->second.version.reset();
    track->second.copied_by_mark.reset();
    RetryLater(track->second);
  }
  if (!is_chosen_anew) return absl::OkStatus();
  // An earlier standby may have acknowledged changes that this follower has yet to get.
  makes_standby_ = false;
  for (auto& [id, track] : tracks_) {
    if (track.own.is_replicated) Unsettle(track);
  }
  return absl::OkStatus();
}

void Feed::Note(const Catalog::Naming& naming, uint64_t revision) {
  const auto [entry, is_new] = tracks_.try_emplace(naming.id);
  Track& track = entry->second;
  // The first round cannot tell since when the follower has lacked something.
  if (marks_sent_ > 0 && (is_new || track.is_named())) track.misnamed_since = revision;
  if (marks_sent_ > 0 && is_new) track.behind_since = last_sent_until_;
  if (const auto owner = owners_.find(track.own.name);
      owner != owners_.end() && owner->second == naming.id) {
    owners_.erase(owner);
  }
  track.own = naming;
  if (!track.is_gone()) owners_[naming.name] = naming.id;
  track.is_gone() ? Detach(track) : Unsettle(track);
}

void Feed::Unsettle(Track& track) {
  if (unsettled_.insert(track.own.id).second && track.is_live) {
    track.behind_since = std::min(track.behind_since, last_sent_until_);
  }
  if (track.tap) track.owed = track.tap->appended();
}

// The standby vouches only for replicated sessions. Of the others it may have less than the
// follower that takes over, so the feed forgets those. The catalog does not change during a
// takeover.
absl::Status Feed::LeaveWhatFollowerHasMoreOf() {
  std::vector<Track*> left;
  for (auto& [id, track] : tracks_) {
    if (!FollowerHasMoreOf(track)) continue;
    owners_.erase(track.own.name);
    left.push_back(&track);
  }
  for (Track* const track : left) {
    if (const auto owner = owners_.find(track->name); owner != owners_.end()) {
      const Track& rival = tracks_.at(owner->second);
      const bool is_rival_later = rival.own.serial > track->serial || follower_.has_missed_a_term;
      // The primary replaced it. It is kept aside when its successor gets the name.
      if (is_rival_later && track->is_gone()) continue;
      if (is_rival_later || rival.own.is_replicated || !rival.name.empty()) {
        HASHERY_RETURN_IF_ERROR(SendName(*track, NameOutOfTheWay(track->own.id), 0));
      } else {
        Forget(owners_.extract(owner).mapped());
      }
    }
    Forget(track->own.id);
  }
  return absl::OkStatus();
}

bool Feed::FollowerHasMoreOf(const Track& track) const {
  if (track.name.empty() || track.own.is_replicated) return false;
  const SessionPtr session = track.own.session.lock();
  if (session == nullptr) return true;
  if (!track.version) return false;
  const SessionVersion& held = *track.version;
  bool has_more = true;  // If it is out of service here.
  const auto compare = [&]() -> absl::Status {
    HASHERY_RETURN_IF_ERROR(session->Open().status());
    const History& history = session->journal().history;
    // If a later epoch has followed the follower's, a primary lost those writes and went on.
    const bool is_on_this_branch =
        held.epoch == history.latest().epoch ||
        (!history.Contains({held.epoch, 0}) && !follower_.has_missed_a_term);
    has_more = (held.number > 0 && is_on_this_branch && !history.Contains(held)) ||
               (track.serial > track.own.serial && !follower_.has_missed_a_term);
    return absl::OkStatus();
  };
  session->CallBetweenBatches(compare).IgnoreError();
  return has_more;
}

absl::Status Feed::Advance(Track& track) {
  if (track.is_gone()) return absl::OkStatus();
  // A run of the log goes on, and leaves less for the next one.
  if (track.tap && track.tap->is_broken() && !(track.log && track.tap->has_started())) {
    track.is_copying ? RetryLater(track) : Detach(track);
  }
  if (track.tap == nullptr) HASHERY_RETURN_IF_ERROR(Start(track));
  if (track.tap == nullptr) return absl::OkStatus();
  if (track.log) return SendLog(track);

  const uint64_t id = track.own.id;
  if (track.pages) AddPages(track);
  if (track.tap == nullptr) return absl::OkStatus();
  Tap::Taken taken = track.tap->Take(kRoundBytes);
  if (!taken.records.empty()) {
    HASHERY_RETURN_IF_ERROR((*send_)(id, Frames{std::move(taken.records)}));
  }
  if (taken.version && !track.is_copying) track.version = taken.version;
  if (taken.left_since) inbox_->Wake(id);

  if (!track.is_live && !track.pages && track.has_sent_what_is_owed()) {
    if (track.is_copying) {
      track.version = taken.version;
      track.copied_by_mark = marks_sent_ + 1;
      track.is_copying = false;
      --CatchUpsLike(track);
      has_more_to_send_ = true;
    }
    track.is_live = true;
    HASHERY_RETURN_IF_ERROR((*send_)(id, CaughtUp{track.epoch_start}));
  }
  if (!track.is_live) return absl::OkStatus();
  if (taken.left_since) sent_until_ = std::min(sent_until_, *taken.left_since);
  if (track.own.is_replicated) advanced_.insert(id);
  return absl::OkStatus();
}

absl::Status Feed::Start(Track& track) {
  int& catch_ups = CatchUpsLike(track);
  if (round_start_ < track.retry_at) return absl::OkStatus();
  if (track.awaits_turn && catch_ups == kMostCatchUps) return absl::OkStatus();
  const SessionPtr session = track.own.session.lock();
  if (session == nullptr) return absl::OkStatus();
  std::optional<BeginCopy> copy;
  const absl::Status started =
      session->CallBetweenBatches([&] { return StartInTurn(track, *session, copy); });
  track.is_out_of_service = !session->problem().ok();
  if (!started.ok()) {
    RetryLater(track);
    return absl::OkStatus();
  }
  if (track.awaits_turn) return absl::OkStatus();
  if (track.log || track.is_copying) ++catch_ups;
  {
    const MutexLock lock(inbox_->mutex);
    inbox_->taps[track.own.id] = track.tap;
    HASHERY_RETURN_IF_ERROR(inbox_->closed);
  }
  return copy ? (*send_)(track.own.id, *std::move(copy)) : absl::OkStatus();
}

absl::Status Feed::StartInTurn(Track& track, Session& session, std::optional<BeginCopy>& copy) {
  HASHERY_ASSIGN_OR_RETURN(const Table* const table, session.Open());
  const Journal& journal = session.journal();
  const SessionVersion latest = journal.history.latest();
  const bool keeps_nothing = session.spec().durability == Durability::kNone;
  // Such a session is at version 0 after each start, whatever its columns are by then.
  if (track.version && track.version->number == 0 && keeps_nothing) track.version.reset();
  const bool is_level = track.version && track.version->epoch == latest.epoch &&
                        (track.version->number == latest.number ||
                         (track.version->number > latest.number && follower_.takes_over));
  const bool is_known = track.version && journal.history.Contains(*track.version);
  const bool needs_copy = !is_level && !(is_known && journal.log);
  track.awaits_turn = !is_level && CatchUpsLike(track) == kMostCatchUps;
  if (track.awaits_turn) return absl::OkStatus();
  std::optional<Record> layout;
  if (needs_copy) {
    HASHERY_ASSIGN_OR_RETURN(layout, RecordLayout(context_.device, *table));
  }

  track.tap =
      std::make_shared<Tap>(Tap::Options{track.own.is_replicated ? replicated_backlog_ : backlog_,
                                         {inbox_, &inbox_->is_chosen},
                                         [inbox = inbox_, id = track.own.id] { inbox->Wake(id); }});
  track.sink = track.tap->Attach(session, context_.standby);
  track.tapped_at = latest;
  track.epoch_start = {journal.epoch, journal.epoch_start};
  track.owed = 1;
  if (needs_copy) {
    // A copy that never had a name holds only what this feed sent.
    track.keep_aside = track.keep_aside || (track.version && !is_known && !track.name.empty());
    copy = BeginCopy{track.own.name, journal.session_id, track.keep_aside};
    track.version.reset();
    track.copied_by_mark.reset();
    track.is_copying = true;
    track.pages.emplace(context_, session, *table, *std::move(layout),
                        SnapshotPages::Changes::kBetweenPages, *track.sink.lock());
  } else if (!is_level) {
    track.log.emplace(session.files(), *track.version, journal.log->generation(),
                      journal.log->length());
  }
  return absl::OkStatus();
}

absl::Status Feed::SendLog(Track& track) {
  if (!track.tap->has_started()) return absl::OkStatus();
  has_more_to_send_ = true;
  absl::StatusOr<std::vector<Record>> records = track.log->Next(kRoundBytes);
  if (!records.ok()) {
    track.version.reset();
    Detach(track);
    return absl::OkStatus();
  }
  if (track.log->is_done()) {
    track.version = track.tapped_at;
    track.log.reset();
    --CatchUpsLike(track);
  }
  return records->empty() ? absl::OkStatus() : (*send_)(track.own.id, Frames{*std::move(records)});
}

void Feed::AddPages(Track& track) {
  const SessionPtr session = track.own.session.lock();
  // The tap wakes the feed when it can send what is queued.
  if (session == nullptr || track.tap->queued_bytes() > 4 * kRoundBytes) return;
  const absl::Status added = session->CallBetweenBatches([&]() -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(const Table* const table, session->Open());
    const std::shared_ptr<ChangeSink> sink = track.sink.lock();
    if (sink == nullptr) return absl::AbortedError("the tap has broken");
    session->journal().change_memory_bytes = 0;
    HASHERY_RETURN_IF_ERROR(track.pages->AddPages(session->journal(), *table, *sink));
    // The last pages may hold the results of any write so far.
    sink->Append(Record(FrameType::kChange));
    track.owed = track.tap->appended();
    return absl::OkStatus();
  });
  if (!added.ok()) return RetryLater(track);
  if (track.pages->is_done()) track.pages.reset();
}

void Feed::Detach(Track& track) {
  Unsettle(track);
  if (track.log || track.is_copying) --CatchUpsLike(track);
  // Part of the run has been sent.
  if (track.log && track.tap->has_started()) track.version.reset();
  if (const std::shared_ptr<Tap> tap = std::exchange(track.tap, nullptr)) tap->Break();
  track.log.reset();
  track.pages.reset();
  track.is_copying = track.is_live = false;
}

void Feed::RetryLater(Track& track) {
  Detach(track);
  track.retry_at =
      Clock::now() + kFirstRetry * (1 << std::min(track.failures++, kMostRetryDoublings));
}

bool Feed::IsReadyForName(const Track& track) const {
  return !track.is_gone() && (!track.is_named() || track.copied_by_mark) && track.is_live &&
         track.has_sent_what_is_owed() && track.copied_by_mark.value_or(0) <= marks_answered_;
}

absl::Status Feed::SendNames() {
  std::vector<Track*> ready;
  for (const uint64_t id : std::set(unsettled_)) {
    Track& track = tracks_.at(id);
    if (IsReadyForName(track)) ready.push_back(&track);
    if (!track.is_gone()) continue;
    // Readers keep a session until its successor is there, unless the two do not fit together.
    if (const auto owner = owners_.find(track.name); owner != owners_.end()) {
      const bool must_stay = track.own.is_replicated || follower_.takes_over;
      if (must_stay || tracks_.at(owner->second).failures == 0) continue;
    }
    HASHERY_RETURN_IF_ERROR((*send_)(id, Drop{MayKeepAside(track)}));
    Forget(id);
  }
  // In the primary's order, a name is mostly free by the time that it is needed.
  std::ranges::sort(ready, {}, [](const Track* track) { return track->own.serial; });
  const auto in_the_way_of = [this](const Track& track) -> Track* {
    const auto holder = holders_.find(track.own.name);
    if (holder == holders_.end() || holder->second == track.own.id) return nullptr;
    Track& other = tracks_.at(holder->second);
    return other.is_gone() ? nullptr : &other;
  };
  for (const bool may_move_others : {false, true}) {
    for (Track* const track : ready) {
      if (!IsReadyForName(*track)) continue;
      if (Track* const other = in_the_way_of(*track)) {
        // A replicated session waits for its own new name, unless sessions have swapped theirs.
        if (!may_move_others || (other->own.is_replicated && !IsReadyForName(*other))) continue;
        HASHERY_RETURN_IF_ERROR(SendName(*other, NameOutOfTheWay(other->own.id), 0));
      }
      HASHERY_RETURN_IF_ERROR(SendName(*track, track->own.name, track->own.serial));
    }
  }
  return absl::OkStatus();
}

absl::Status Feed::SendName(Track& track, const std::string& name, uint64_t serial) {
  bool keep_aside = false;
  if (const auto holder = holders_.find(name);
      holder != holders_.end() && holder->second != track.own.id) {
    keep_aside = MayKeepAside(tracks_.at(holder->second));
    Forget(holder->second);
  }
  holders_.erase(track.name);
  holders_[track.name = name] = track.own.id;
  track.serial = serial;
  if (serial != 0 && std::exchange(track.copied_by_mark, std::nullopt)) track.keep_aside = false;
  return (*send_)(track.own.id, GiveName{name, serial, keep_aside});
}

// A session that the primary had when the feed began was deleted on purpose.
bool Feed::MayKeepAside(const Track& gone) const {
  if (gone.own.serial != 0) return gone.keep_aside;
  return follower_.is_of_earlier_term || context_.directory.HasMissed(gone.serial);
}

void Feed::Forget(uint64_t id) {
  holders_.erase(tracks_.extract(id).mapped().name);
  unsettled_.erase(id);
  advanced_.erase(id);
  const MutexLock lock(inbox_->mutex);
  inbox_->taps.erase(id);
}

absl::Status Feed::SendMark() {
  Mark mark{.number = ++marks_sent_, .as_of = sent_until_, .named_through = revision_};
  uint64_t replicated_through = revision_;
  bool has_every_replicated = true;
  bool wants_answers = false;
  for (auto next = unsettled_.begin(); next != unsettled_.end();) {
    Track& track = tracks_.at(*next);
    if (track.is_live && track.is_named() && !track.copied_by_mark &&
        track.has_sent_what_is_owed()) {
      track.failures = 0;
      track.behind_since = Clock::time_point::max();
      if (track.own.is_replicated) advanced_.insert(*next);
      next = unsettled_.erase(next);
      continue;
    }
    ++next;
    wants_answers = wants_answers || track.copied_by_mark;
    const uint64_t named_through = track.is_named() ? revision_ : track.misnamed_since - 1;
    if (track.own.is_replicated) {
      has_every_replicated = false;
      replicated_through = std::min(replicated_through, named_through);
    }
    // Nobody can read it on the primary either.
    if (track.is_out_of_service && !track.is_gone()) continue;
    mark.as_of = std::min(mark.as_of, track.behind_since);
    mark.named_through = std::min(mark.named_through, named_through);
  }
  last_sent_until_ = sent_until_;

  if (!makes_standby_ && has_every_replicated && inbox_->is_chosen) {
    makes_standby_ = true;
    for (const auto& [id, track] : tracks_) {
      if (track.own.is_replicated) advanced_.insert(id);
    }
  }
  std::map<uint64_t, int64_t> confirms{{Standby::kNames, replicated_through}};
  for (const uint64_t id : std::exchange(advanced_, {})) {
    const Track& track = tracks_.at(id);
    const SessionPtr session = track.own.session.lock();
    // A write under a new name is safe only once the standby has that name.
    if (session && track.version && !track.copied_by_mark && track.is_named() &&
        track.serial == session->files()->serial()) {
      confirms[id] = track.version->number;
    }
  }
  {
    Inbox& inbox = *inbox_;
    const MutexLock lock(inbox.mutex);
    mark.makes_standby = makes_standby_ && inbox.is_chosen && !inbox.is_chosen_anew;
    if (!mark.makes_standby) confirms.clear();
    for (const uint64_t id : inbox.failed) confirms.erase(id);
    inbox.wants_answers = wants_answers;
    if (wants_answers && inbox.last_answered.number > marks_answered_) inbox.Notify();
    inbox.ExpectAnswer({mark.number, round_start_, inbox.failed.empty() ? mark.as_of : std::nullopt,
                        mark.makes_standby, std::move(confirms)});
  }
  return (*send_)(0, mark);
}

void Feed::Close(const absl::Status& reason) {
  Inbox& inbox = *inbox_;
  MutexLock lock(inbox.mutex);
  inbox.closed.Update(reason);
  inbox.Notify();
  inbox.answered.NotifyAll();
  const auto taps = std::exchange(inbox.taps, {});
  lock.Unlock();
  for (const auto& [id, weak] : taps) {
    if (const std::shared_ptr<Tap> tap = weak.lock()) tap->Break();
  }
}

void Feed::SetChosen(bool is_chosen) {
  Inbox& inbox = *inbox_;
  const MutexLock lock(inbox.mutex);
  if (inbox.is_chosen.exchange(is_chosen) == is_chosen) return;
  inbox.is_chosen_anew = true;
  for (Inbox::SentMark& mark : inbox.unanswered) mark.confirms.clear();
  inbox.Notify();
}

void Feed::Acknowledge(const Acknowledgement& answer) {
  Inbox& inbox = *inbox_;
  std::map<uint64_t, int64_t> confirms;
  MutexLock lock(inbox.mutex);
  for (const uint64_t id : answer.failed) {
    if (inbox.failed.size() == kMostFailures) {
      lock.Unlock();
      return Close(ResourceExhausted("it reports over ", kMostFailures, " failed sessions"));
    }
    inbox.failed.insert(id);
    for (Inbox::SentMark& mark : inbox.unanswered) {
      mark.confirms.erase(id);
      mark.as_of.reset();
    }
    inbox.Notify();
  }
  if (inbox.unanswered.empty() || inbox.unanswered.front().number > answer.mark) return;
  for (; !inbox.unanswered.empty() && inbox.unanswered.front().number <= answer.mark;
       inbox.unanswered.pop_front()) {
    inbox.last_answered = std::move(inbox.unanswered.front());
    for (const auto& [id, number] : inbox.last_answered.confirms) confirms[id] = number;
  }
  // A follower declines while it has failed to apply something.
  const bool has_declined = inbox.last_answered.makes_standby && !answer.is_standby;
  inbox.is_chosen_anew = inbox.is_chosen_anew || has_declined;
  if (inbox.wants_answers) inbox.Notify();
  inbox.answered.NotifyAll();
  if (!answer.is_standby || !inbox.closed.ok()) return;
  lock.Unlock();
  for (const auto& [id, number] : confirms) context_.standby.Confirm(id, number);
}

bool Feed::AwaitAnswer(Clock::time_point deadline) {
  Inbox& inbox = *inbox_;
  const MutexLock lock(inbox.mutex);
  const Clock::time_point now = Clock::now();
  inbox.Notify();
  while (inbox.last_answered.begun_at < now) {
    if (!inbox.closed.ok() || !inbox.answered.WaitUntil(inbox.mutex, deadline)) return false;
  }
  return true;
}

bool Feed::AwaitCaughtUp(Clock::time_point deadline) {
  Inbox& inbox = *inbox_;
  const MutexLock lock(inbox.mutex);
  const Clock::time_point now = Clock::now();
  inbox.Notify();
  while (inbox.last_answered.as_of < now) {
    if (!inbox.closed.ok() || !inbox.answered.WaitUntil(inbox.mutex, deadline)) return false;
  }
  return true;
}

}  // namespace hashery::replication

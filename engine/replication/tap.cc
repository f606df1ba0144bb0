#include "engine/replication/tap.h"

#include <algorithm>
#include <utility>

namespace hashery::replication {
namespace {

// About the memory of an entry and its waiter, beside the record's bytes.
constexpr int64_t kTapEntryBytes = 512;

}  // namespace

// The session's journal owns it.
class Tap::Sink final : public ChangeSink {
 public:
  Sink(std::shared_ptr<Tap> tap, Session& session, Standby& standby)
      : tap_(std::move(tap)), session_(session), standby_(standby) {}
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  ~Sink() override { tap_->Break(); }

  bool is_closed() const override { return tap_->is_broken(); }

  void Append(Record change) override {
    const Journal& journal = session_.journal();
    const SessionVersion version = journal.history.latest();
    const int64_t memory_bytes =
        std::max(change.frame_bytes(), change.borrows() ? journal.change_memory_bytes : 0);
    const int64_t number = tap_->Push(std::move(change), version, memory_bytes);
    if (number == 0) return;
    const bool awaits_standby = session_.is_replicated() && !*tap_->options_.is_for_standby;
    session_.WhenLogged([tap = tap_, &standby = standby_, id = session_.id(), version, number,
                         awaits_standby](const absl::Status& logged) {
      if (!logged.ok()) return tap->Break();
      if (!awaits_standby) return tap->Release(number);
      standby.When(id, version.number, Standby::Waits::kAsRead, {},
                   [tap, number](const absl::Status& /*always_ok*/) { tap->Release(number); });
    });
  }

 private:
  const std::shared_ptr<Tap> tap_;
  Session& session_;
  Standby& standby_;
};

std::weak_ptr<ChangeSink> Tap::Attach(Session& session, Standby& standby) {
  std::vector<std::shared_ptr<ChangeSink>>& sinks = session.journal().sinks;
  std::erase_if(sinks, [](const auto& sink) { return sink->is_closed(); });
  sinks.push_back(std::make_shared<Sink>(shared_from_this(), session, standby));
  sinks.back()->Append(Record(FrameType::kChange));
  return sinks.back();
}

int64_t Tap::Push(Record record, const SessionVersion& version, int64_t memory_bytes) {
  Allowance& backlog = *options_.backlog;
  // One change may be larger than the limit.
  if (!record.empty() && backlog.used() >= backlog.limit()) Break();
  const MutexLock lock(mutex_);
  if (is_broken_) return 0;
  queued_bytes_ += record.frame_bytes();
  entries_.push_back({std::move(record), version, backlog.Overdraw(memory_bytes + kTapEntryBytes)});
  return ++appended_;
}

void Tap::Release(int64_t number) {
  {
    const MutexLock lock(mutex_);
    const Clock::time_point now = Clock::now();
    for (; released_ < number; ++released_) {
      if (!is_broken_) entries_[released_ - taken_].released_at = now;
    }
  }
  options_.wake();
}

void Tap::Break() {
  std::deque<Entry> dropped;
  {
    const MutexLock lock(mutex_);
    if (std::exchange(is_broken_, true)) return;
    dropped.swap(entries_);
  }
  options_.wake();
}

Tap::Taken Tap::Take(int64_t bytes) {
  Taken taken;
  const MutexLock lock(mutex_);
  for (; !is_broken_ && taken_ < released_; ++taken_, entries_.pop_front()) {
    Entry& entry = entries_.front();
    if (bytes <= 0) {
      taken.left_since = entry.released_at;
      break;
    }
    bytes -= entry.record.frame_bytes();
    queued_bytes_ -= entry.record.frame_bytes();
    taken.version = entry.version;
    if (!entry.record.empty()) taken.records.push_back(std::move(entry.record));
  }
  return taken;
}

bool Tap::is_broken() const {
  const MutexLock lock(mutex_);
  return is_broken_;
}

bool Tap::has_started() const {
  const MutexLock lock(mutex_);
  return released_ > 0;
}

int64_t Tap::appended() const {
  const MutexLock lock(mutex_);
  return appended_;
}

int64_t Tap::taken() const {
  const MutexLock lock(mutex_);
  return taken_;
}

int64_t Tap::queued_bytes() const {
  const MutexLock lock(mutex_);
  return queued_bytes_;
}

}  // namespace hashery::replication

#include "engine/batching/standby.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace hashery {
namespace {

constexpr std::chrono::milliseconds kPatienceOfReads(500);
// A write holds memory while it waits, and its caller may find a newer primary.
constexpr std::chrono::seconds kPatienceOfWrites(5);
constexpr std::chrono::milliseconds kOverdueCheckInterval(50);

}  // namespace

absl::Status Standby::InDoubt() const {
  const absl::string_view cause = !closed_.ok()   ? closed_.message()
                                  : is_connected_ ? "the standby is behind"
                                                  : "no standby is connected";
  return absl::UnavailableError(
      absl::StrCat(cause,
                   ", so this change of a replicated session is in doubt: it is made here, and a "
                   "promotion may take it back"));
}

// One call alone may be of any size.
bool Standby::IsCrowded(Load more) const {
  const int64_t calls = load_.calls + more.calls;
  return calls > 1 &&
         (calls > most_waiting_.calls || load_.bytes + more.bytes > most_waiting_.bytes);
}

Standby::Waiting Standby::Extract(Queue::iterator entry) {
  load_.calls -= entry->second.load.calls;
  load_.bytes -= entry->second.load.bytes;
  return std::move(waiting_.extract(entry).mapped());
}

void Standby::When(uint64_t session_id, int64_t number, Waits waits, Load load, Waiter waiter) {
  MutexLock lock(mutex_);
  const Progress& progress = sessions_[session_id];
  absl::Status status;
  const bool is_stalled = !is_connected_ || progress.is_slow;
  const bool goes_ahead = waits == Waits::kAsRead && is_stalled;
  if (progress.confirmed < number && !goes_ahead) {
    if (closed_.ok() && !(is_stalled && IsCrowded(load))) {
      load_.calls += load.calls;
      load_.bytes += load.bytes;
      waiting_.insert({{session_id, number}, {waits, load, Clock::now(), std::move(waiter)}});
      return WatchTheClock();
    }
    status = InDoubt();
  }
  lock.Unlock();
  waiter(status);
}

void Standby::Confirm(uint64_t session_id, int64_t number) {
  std::vector<Waiter> due;
  MutexLock lock(mutex_);
  if (!closed_.ok()) return;
  Progress& progress = sessions_[session_id];
  progress.confirmed = std::max(progress.confirmed, number);
  auto next = waiting_.lower_bound({session_id, INT64_MIN});
  for (const auto end = waiting_.upper_bound({session_id, number}); next != end;) {
    due.push_back(Extract(next++).waiter);
  }
  if (next == waiting_.end() || next->first.first != session_id ||
      Clock::now() - next->second.since < kPatienceOfReads) {
    progress.is_slow = false;
  }
  lock.Unlock();
  for (const Waiter& waiter : due) waiter(absl::OkStatus());
}

void Standby::Forget(uint64_t session_id) {
  const MutexLock lock(mutex_);
  sessions_.erase(session_id);
}

void Standby::SetConnected(bool is_connected) {
  const MutexLock lock(mutex_);
  is_connected_ = is_connected && closed_.ok();
}

bool Standby::is_connected() const {
  const MutexLock lock(mutex_);
  return is_connected_;
}

void Standby::Close(const absl::Status& reason) {
  {
    const MutexLock lock(mutex_);
    closed_ = reason;
    is_connected_ = false;
    sessions_.clear();
  }
  GiveUpOverdue();
}

void Standby::Open() {
  const MutexLock lock(mutex_);
  closed_ = absl::OkStatus();
}

void Standby::WatchTheClock() {
  if (waiting_.empty() || std::exchange(is_watching_, true)) return;
  timer_.PostAfter(kOverdueCheckInterval, [this] {
    GiveUpOverdue();
    const MutexLock lock(mutex_);
    is_watching_ = false;
    WatchTheClock();
  });
}

void Standby::GiveUpOverdue() {
  std::vector<Waiting> overdue;
  MutexLock lock(mutex_);
  const Clock::time_point now = Clock::now();
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto entry = next++;
    const bool is_read = entry->second.waits == Waits::kAsRead;
    const bool is_hurried = is_read || IsCrowded({});
    const Clock::duration patience = is_hurried ? kPatienceOfReads : kPatienceOfWrites;
    if (closed_.ok() && now - entry->second.since < patience) continue;
    if (is_hurried) sessions_[entry->first.first].is_slow = true;
    overdue.push_back(Extract(entry));
  }
  const absl::Status in_doubt = InDoubt();
  lock.Unlock();
  for (const Waiting& each : overdue) {
    each.waiter(each.waits == Waits::kAsRead ? absl::OkStatus() : in_doubt);
  }
}

}  // namespace hashery

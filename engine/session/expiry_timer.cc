#include "engine/session/expiry_timer.h"

#include <algorithm>

#include "engine/batching/action_job.h"

namespace hashery {
namespace {

// Requests expire keys by themselves, so this bounds only how stale an idle session's size is.
constexpr std::chrono::microseconds kShortestInterval = std::chrono::milliseconds(10);

}  // namespace

void ExpiryTimer::Watch(const std::shared_ptr<Session>& session) {
  const double ttl_seconds = session->spec().ttl_seconds;
  if (ttl_seconds == 0 || session->is_retired()) return;
  const auto prod = [this, weak = std::weak_ptr(session)] {
    const std::shared_ptr<Session> due = weak.lock();
    if (due == nullptr) return;
    const auto expire = [this, due] {
      due->Open().IgnoreError();
      Watch(due);
      return absl::OkStatus();
    };
    due->Submit(std::make_unique<ActionJob>(
        expire, [this, due](const absl::Status& /*queue_is_full*/) { Watch(due); }));
  };
  clock_.PostAfter(std::max(SweepInterval(ttl_seconds), kShortestInterval), prod);
}

}  // namespace hashery

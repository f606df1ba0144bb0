#include "client/cpp/retry/retrier.h"

#include <algorithm>
#include <thread>

#include "absl/strings/match.h"
#include "engine/core/internal/identity.h"
#include "engine/core/internal/names.h"

namespace hashery::internal {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr milliseconds kFirstPause(10);
constexpr milliseconds kLongestPause(250);
constexpr absl::string_view kUnknownOutcome = "the outcome of the write is unknown";

Clock::time_point After(Timeout span) {
  return Clock::now() + std::clamp(span.value_or(kLongestWait), milliseconds(0), kLongestWait);
}

milliseconds Until(Clock::time_point end) {
  return std::max(std::chrono::ceil<milliseconds>(end - Clock::now()), milliseconds(0));
}

absl::Status WithTokenAdvice(const absl::Status& status) {
  if (absl::IsUnauthenticated(status)) {
    return WithAdvice(status, "give a token of the server's, as in HASHERY_TOKEN");
  }
  if (!absl::IsPermissionDenied(status)) return status;
  return WithAdvice(status, "ask the server's operator for that right");
}

// A server that says one of these is running, and waits for another server of its group.
bool ShowsLife(const absl::Status& status) {
  return absl::StrContains(status.message(), "of a replicated session") ||
         absl::StrContains(status.message(), "is behind the primary");
}

}  // namespace

absl::Status WithAdvice(const absl::Status& failure, absl::string_view advice) {
  absl::Status advised(failure.code(), absl::StrCat(failure.message(), "; ", advice));
  failure.ForEachPayload([&](auto type, const auto& value) { advised.SetPayload(type, value); });
  return advised;
}

absl::Status WithUnknownOutcome(const absl::Status& status) {
  return WithAdvice(status, kUnknownOutcome);
}

bool IsOutcomeUnknown(const absl::Status& status) {
  return absl::EndsWith(status.message(), kUnknownOutcome);
}

Deadline::Deadline(Timeout timeout) {
  if (timeout) end_ = After(timeout);
}

Timeout Deadline::left() const { return end_ ? Timeout(Until(*end_)) : std::nullopt; }

absl::Status Retrier::Repeat(Attempt attempt) const {
  const Clock::time_point deadline = After(timeout());
  absl::Status status = attempt(timeout());
  if (!absl::IsUnavailable(status)) return status;

  const Clock::time_point end = std::min(deadline, After(options_.retry_time));
  for (milliseconds pause = kFirstPause; absl::IsUnavailable(status) && Clock::now() + pause < end;
       pause = std::min(2 * pause, kLongestPause)) {
    std::this_thread::sleep_for(pause);
    await_connection_(Until(end));
    if (Clock::now() >= deadline) break;
    status = attempt(timeout() ? Timeout(Until(deadline)) : std::nullopt);
  }
  return status;
}

absl::Status Retrier::Run(Effect effect, Attempt attempt) const {
  int attempts = 0;
  const absl::Status status = Repeat([&](Timeout left) {
    ++attempts;
    return attempt(left);
  });
  return Explain(effect, status, attempts > 1);
}

absl::Status Retrier::RunOnce(Attempt probe, Attempt attempt) const {
  const Deadline deadline(timeout());
  HASHERY_RETURN_IF_ERROR(Run(Effect::kRepeatable, probe));
  return Explain(Effect::kWrite, attempt(deadline.left()));
}

absl::Status Retrier::Explain(Effect effect, const absl::Status& status, bool is_repeat) const {
  if (status.ok()) return status;
  // The refusal of a repeat tells nothing of the attempts before it. Only a server that has lost
  // earlier writes has lost those attempts too.
  const bool is_unsettled = absl::IsCancelled(status) || (is_repeat && !IsLossOfWrites(status));
  if (!IsUnanswered(status)) {
    const absl::Status advised = WithTokenAdvice(status);
    return effect == Effect::kWrite && is_unsettled ? WithUnknownOutcome(advised) : advised;
  }
  if (ShowsLife(status)) return effect == Effect::kWrite ? WithUnknownOutcome(status) : status;
  const Timeout limit = timeout();
  const absl::Status explained(
      status.code(),
      absl::IsDeadlineExceeded(status) && limit
          ? absl::StrCat("no reply from ", Quoted(address_), " within ", limit->count(), " ms")
          : absl::StrCat("no server is available at ", Quoted(address_), " (", status.message(),
                         ")"));
  return effect == Effect::kWrite ? WithUnknownOutcome(explained) : explained;
}

RequestId RequestIds::Take() {
  RequestId id;
  {
    const MutexLock lock(clients_->mutex);
    if (!clients_->idle.empty()) {
      id = clients_->idle.back();
      clients_->idle.pop_back();
    }
  }
  if (!id.is_set()) id.client = RandomId();
  id.oldest_pending = ++id.sequence;
  return id;
}

void RequestIds::Release(const RequestId& id) {
  const MutexLock lock(clients_->mutex);
  clients_->idle.push_back(id);
}

std::vector<uint64_t> RequestIds::IdleClients(size_t limit) const {
  std::vector<uint64_t> clients;
  const MutexLock lock(clients_->mutex);
  for (const RequestId& id : clients_->idle) {
    if (clients.size() < limit) clients.push_back(id.client);
  }
  return clients;
}

}  // namespace hashery::internal

// What the catalog does for followers: a primary's tells them of its names, and a follower's takes
// those names on.
#include <chrono>
#include <future>

#include "engine/core/internal/names.h"
#include "engine/session/catalog.h"

namespace hashery {
namespace {

constexpr std::chrono::minutes kLongestCopy(10);

Catalog::Naming NamingOf(const Catalog::SessionPtr& session) {
  return {session, session->id(), session->is_replicated(),
          session->is_retired() ? "" : session->name(), session->files()->serial()};
}

}  // namespace

void Catalog::Announce(const std::vector<SessionPtr>& changed) {
  revision_ = directory_.last_serial();
  std::vector<Naming> namings;
  for (const SessionPtr& session : changed) {
    if (namings.emplace_back(NamingOf(session)).is_replicated) replicated_revision_ = revision_;
  }
  for (const Watcher& watcher : watchers_) watcher(namings, revision_);
}

std::shared_ptr<const void> Catalog::Watch(Watcher watcher) {
  MutexLock lock(mutex_);
  std::vector<Naming> namings;
  namings.reserve(sessions_.size());
  for (const auto& [name, session] : sessions_) namings.push_back(NamingOf(session));
  watcher(namings, revision_);
  const auto entry = watchers_.insert(watchers_.end(), std::move(watcher));
  lock.Unlock();
  return {nullptr, [this, entry](const void* /*nothing*/) {
            const MutexLock ending(mutex_);
            watchers_.erase(entry);
          }};
}

void Catalog::WhenReplicated(LogWriter::Waiter then) {
  if (context_.role.is_alone()) return then(absl::OkStatus());
  MutexLock lock(mutex_);
  const auto revision = static_cast<int64_t>(replicated_revision_);
  lock.Unlock();
  context_.standby.When(Standby::kNames, revision, Standby::Waits::kAsWrite, {.calls = 1},
                        std::move(then));
}

// A restored session may take the standby longer to copy than a write would wait.
absl::Status Catalog::AwaitStandby() {
  const auto end = std::chrono::steady_clock::now() + kLongestCopy;
  while (true) {
    const auto confirmed = std::make_shared<std::promise<absl::Status>>();
    WhenReplicated([confirmed](const absl::Status& status) { confirmed->set_value(status); });
    absl::Status status = confirmed->get_future().get();
    if (status.ok() || !context_.standby.is_connected() || std::chrono::steady_clock::now() > end) {
      return status;
    }
  }
}

std::vector<Catalog::SessionPtr> Catalog::AllOnceSettled() {
  const MutexLock changing(changing_);
  return All();
}

absl::Status Catalog::Mirror(const SessionPtr& session, const std::string& name, uint64_t serial) {
  HASHERY_RETURN_IF_ERROR(ValidateName("session name", name));
  const MutexLock changing(changing_);
  const bool is_new = session->files()->serial() == 0;
  HASHERY_RETURN_IF_ERROR(Name(session, name, serial).status());
  session->account()->Rename(name);
  if (is_new) WatchExpiry(session);
  return absl::OkStatus();
}

absl::Status Catalog::Remove(const SessionPtr& session) {
  const MutexLock changing(changing_);
  return Unname(session);
}

absl::Status Catalog::TakeOver(bool is_confirmed) {
  const MutexLock changing(changing_);
  directory_.TakeOverSerials(context_.role.named_through());
  const uint64_t revision = directory_.last_serial();
  context_.standby.Open();
  if (is_confirmed) context_.standby.Confirm(Standby::kNames, static_cast<int64_t>(revision));
  for (const SessionPtr& session : All()) {
    HASHERY_RETURN_IF_ERROR(session->CallBetweenBatches([&] {
      if (is_confirmed && session->is_replicated()) {
        context_.standby.Confirm(session->id(), session->journal().history.latest().number);
      }
      return session->BeginEpoch();
    }));
  }
  const MutexLock lock(mutex_);
  revision_ = replicated_revision_ = revision;
  return absl::OkStatus();
}

}  // namespace hashery

#include "engine/session/saver.h"

#include <algorithm>
#include <vector>

#include "engine/core/internal/names.h"

namespace hashery {

void Saver::Schedule(const SessionPtr& session) {
  MutexLock lock(mutex_);
  Entry& entry = entries_[session->id()];
  entry.session = session;
  const std::chrono::microseconds delay = Delay(context_.options.save_interval, entry.last_save);
  lock.Unlock();
  SaveAfter(delay, session);
}

void Saver::SaveAfter(std::chrono::microseconds delay, const SessionPtr& session) {
  threads_.PostAfter(delay, [this, weak = std::weak_ptr(session)] {
    const SessionPtr due = weak.lock();
    if (due == nullptr || due->is_retired()) return;
    const auto start = std::chrono::steady_clock::now();
    const absl::Status saved = save_(*due);
    const auto took =
        std::chrono::ceil<std::chrono::microseconds>(std::chrono::steady_clock::now() - start);
    if (!saved.ok()) return SaveAfter(Delay(context_.options.save_interval / 10, took), due);
    {
      const MutexLock lock(mutex_);
      entries_[due->id()].last_save = took;
    }
    // Between batches, so that a write is either seen here or schedules the next save itself.
    due->CallBetweenBatches([&] {
         due->journal().has_unsaved_writes() ? Schedule(due) : due->AllowSnapshot();
         return absl::OkStatus();
       })
        .IgnoreError();
  });
}

void Saver::NoteSave(Session& session, const absl::Status& outcome) {
  const MutexLock lock(mutex_);
  if (const auto entry = entries_.find(session.id()); entry != entries_.end()) {
    entry->second.last_failure = outcome;
  }
  Report(session, outcome);
}

void Saver::CheckDisk(const absl::StatusOr<DiskState>& disk) {
  // A session's last owner may queue work for the device, so these outlive the lock.
  std::vector<SessionPtr> sessions;
  const MutexLock lock(mutex_);
  std::erase_if(entries_, [](const auto& entry) { return entry.second.session.expired(); });
  int64_t free_bytes = disk.value_or(DiskState()).free_bytes;
  for (const auto& [id, entry] : entries_) {
    const SessionPtr& session = sessions.emplace_back(entry.session.lock());
    if (session == nullptr || session->is_retired()) continue;
    // A snapshot under way has taken its space already, and will report for itself.
    if (!session->upkeep_mutex().TryLock()) continue;
    absl::Status problem = disk.ok() ? entry.last_failure : disk.status();
    // A stop saves every session, and deletes each one's old snapshot only after writing the new.
    const auto [needed, freed] = session->SnapshotBytes();
    if (needed > free_bytes) {
      problem =
          ResourceExhausted("its next snapshot needs ", FormatByteSize(needed),
                            ", and the disk has ", FormatByteSize(free_bytes), " free for it");
    } else {
      free_bytes -= std::max<int64_t>(needed - freed, 0);
    }
    Report(*session, problem);
    session->upkeep_mutex().Unlock();
  }
}

void Saver::Report(Session& session, const absl::Status& problem) const {
  const absl::Status explained =
      WithContext(problem, "it cannot be saved, and a stop would lose its unsaved writes");
  if (!session.SetSaveProblem(explained)) return;
  const std::string name = session.name();
  const std::string subject = absl::StrCat("the session ", Quoted(name));
  context_.options.log(
      problem.ok()
          ? LogEvent{LogEvent::Level::kInfo, "can_save", subject + " can be saved again", name}
          : LogEvent{LogEvent::Level::kError, "cannot_save",
                     absl::StrCat(subject, ": ", explained.message()), name});
}

}  // namespace hashery

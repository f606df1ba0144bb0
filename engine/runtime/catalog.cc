#include "engine/runtime/catalog.h"

#include <algorithm>
#include <utility>

#include "engine/core/names.h"
#include "engine/runtime/action_job.h"

namespace hashery {
namespace {

// Requests expire keys by themselves, so this bounds only how stale an idle session's size is.
constexpr std::chrono::microseconds kShortestProdInterval = std::chrono::milliseconds(10);

std::string NameIsTaken(const std::string& name) {
  return absl::StrCat("a session named ", Quoted(name), " already exists");
}

}  // namespace

Catalog::Catalog(Device& device, Batcher& batcher)
    : device_(device), batcher_(batcher), prodder_([this] { ProdExpiringSessions(); }) {}

Catalog::~Catalog() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  prodder_.join();
}

absl::StatusOr<std::shared_ptr<Session>> Catalog::Find(const std::string& name) const {
  HASHERY_RETURN_IF_ERROR(ValidateName("session name", name));
  const std::lock_guard lock(mutex_);
  const auto entry = sessions_.find(name);
  if (entry == sessions_.end()) return SessionNotFound(name);
  return entry->second;
}

std::vector<SessionInfo> Catalog::List() const {
  const std::lock_guard lock(mutex_);
  std::vector<SessionInfo> all;
  all.reserve(sessions_.size());
  for (const auto& [name, session] : sessions_) all.push_back(session->Describe());
  return all;
}

int64_t Catalog::size() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(sessions_);
}

absl::StatusOr<SessionInfo> Catalog::CreateTable(const std::string& name, const TableSpec& spec,
                                                 bool exist_ok) {
  if (const absl::StatusOr<std::shared_ptr<Session>> existing = Find(name); existing.ok()) {
    const TableSpec& present = (*existing)->spec();
    if (!exist_ok) return absl::AlreadyExistsError(NameIsTaken(name));
    if (present.HasSchemaOf(spec)) return (*existing)->Describe();
    return absl::AlreadyExistsError(absl::StrCat(NameIsTaken(name), " with ",
                                                 present.SchemaToString(), "; the request has ",
                                                 spec.SchemaToString()));
  }
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<Table> table, Table::Create(device_, spec));
  HASHERY_RETURN_IF_ERROR(device_.Wait());
  const auto session = std::make_shared<Session>(batcher_, name, std::move(table));
  const std::lock_guard lock(mutex_);
  sessions_.emplace(name, session);
  if (spec.ttl_seconds > 0) changed_.notify_one();
  return session->Describe();
}

absl::StatusOr<SessionInfo> Catalog::Rename(const std::string& name, const std::string& new_name,
                                            bool replace) {
  HASHERY_ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, Find(name));
  const std::lock_guard lock(mutex_);
  if (!replace && name != new_name && sessions_.contains(new_name)) {
    return absl::AlreadyExistsError(
        absl::StrCat(NameIsTaken(new_name), "; set replace to delete it"));
  }
  sessions_.erase(name);
  sessions_[new_name] = session;
  session->Rename(new_name);
  return session->Describe();
}

absl::Status Catalog::Delete(const std::string& name) {
  HASHERY_ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, Find(name));
  session->DropTable();
  const std::lock_guard lock(mutex_);
  sessions_.erase(name);
  return absl::OkStatus();
}

void Catalog::ProdExpiringSessions() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    std::vector<std::weak_ptr<Session>> expiring;
    auto interval = std::chrono::microseconds::max();
    for (const auto& [name, session] : sessions_) {
      if (session->spec().ttl_seconds == 0) continue;
      expiring.push_back(session);
      interval = std::min(interval, SweepInterval(session->spec().ttl_seconds));
    }
    if (expiring.empty()) {
      changed_.wait(lock);
      continue;
    }
    const auto prod = [expiring] {
      for (const std::weak_ptr<Session>& each : expiring) {
        // A session that has gone meanwhile has nothing to expire.
        if (const auto session = each.lock()) session->Open(std::nullopt).IgnoreError();
      }
      return absl::OkStatus();
    };
    batcher_.Submit(expiry_queue_,
                    std::make_unique<ActionJob>(prod, [](const absl::Status& /*later*/) {}));
    changed_.wait_for(lock, std::max(interval, kShortestProdInterval));
  }
}

}  // namespace hashery

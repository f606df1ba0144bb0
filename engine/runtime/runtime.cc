#include "engine/runtime/runtime.h"

#include <utility>

#include "engine/core/version.h"
#include "engine/runtime/session.h"
#include "engine/runtime/table_job.h"
#include "engine/runtime/voxelize_job.h"

namespace hashery {
namespace {

// Work that needs the device's thread and merges with nothing.
template <typename Result>
class ActionJob final : public Job {
 public:
  ActionJob(std::function<absl::StatusOr<Result>()> action, Callback<Result> done)
      : action_(std::move(action)), done_(std::move(done)) {}

  void Run(std::span<const std::unique_ptr<Job>> /*batch*/) override { done_(action_()); }
  void Refuse(const absl::Status& reason) override { done_(reason); }

 private:
  const std::function<absl::StatusOr<Result>()> action_;
  const Callback<Result> done_;
};

}  // namespace

Runtime::Runtime(Device& device, const RuntimeOptions& options)
    : context_{device, options.max_message_bytes}, batcher_(options.batcher) {}

Runtime::~Runtime() { batcher_.Stop(); }

absl::StatusOr<std::shared_ptr<Session>> Runtime::Find(const std::string& name) const {
  HASHERY_RETURN_IF_ERROR(ValidateName("session name", name));
  const std::lock_guard lock(mutex_);
  const auto entry = sessions_.find(name);
  if (entry == sessions_.end()) return SessionNotFound(name);
  return entry->second;
}

void Runtime::CreateTable(const std::string& name, const TableSpec& spec, bool exist_ok,
                          const Callback<SessionInfo>& done) {
  absl::Status status = ValidateName("session name", name);
  status.Update(spec.Validate());
  if (!status.ok()) return done(status);
  batcher_.Submit(create_queue_,
                  std::make_unique<ActionJob<SessionInfo>>(
                      [=, this] { return CreateTableNow(name, spec, exist_ok); }, done));
}

absl::StatusOr<SessionInfo> Runtime::CreateTableNow(const std::string& name, const TableSpec& spec,
                                                    bool exist_ok) {
  if (absl::StatusOr<SessionInfo> existing = Describe(name); existing.ok()) {
    const std::string taken = absl::StrCat("a session named ", Quoted(name), " already exists");
    if (!exist_ok) return absl::AlreadyExistsError(taken);
    if (existing->table.HasSchemaOf(spec)) return existing;
    return absl::AlreadyExistsError(absl::StrCat(taken, " with ", existing->table.SchemaToString(),
                                                 "; the request has ", spec.SchemaToString()));
  }
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<Table> table, Table::Create(context_.device, spec));
  HASHERY_RETURN_IF_ERROR(context_.device.Wait());
  const auto session = std::make_shared<Session>(name, std::move(table));
  const std::lock_guard lock(mutex_);
  sessions_.emplace(name, session);
  return session->Describe();
}

template <typename Result>
void Runtime::RunOnSession(const std::string& name,
                           const std::function<absl::StatusOr<Result>(Session&, Table&)>& action,
                           const Callback<Result>& done) {
  const absl::StatusOr<std::shared_ptr<Session>> found = Find(name);
  if (!found.ok()) return done(found.status());
  const auto run = [this, action, session = *found]() -> absl::StatusOr<Result> {
    HASHERY_ASSIGN_OR_RETURN(Table* const table, session->table());
    absl::StatusOr<Result> result = action(*session, *table);
    HASHERY_RETURN_IF_ERROR(context_.device.Wait());
    return result;
  };
  batcher_.Submit((*found)->queue(), std::make_unique<ActionJob<Result>>(run, done));
}

void Runtime::Clear(const std::string& name, const Callback<SessionInfo>& done) {
  const auto clear = [](Session& session, Table& table) {
    table.Clear();
    session.Publish();
    return session.Describe();
  };
  RunOnSession<SessionInfo>(name, clear, done);
}

void Runtime::Delete(const std::string& name, const Callback<std::monostate>& done) {
  const auto drop = [this](Session& session, Table& /*table*/) {
    session.DropTable();
    const std::lock_guard lock(mutex_);
    sessions_.erase(session.name());
    return std::monostate{};
  };
  RunOnSession<std::monostate>(name, drop, done);
}

absl::StatusOr<SessionInfo> Runtime::Describe(const std::string& name) const {
  HASHERY_ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, Find(name));
  return session->Describe();
}

std::vector<SessionInfo> Runtime::List() const {
  const std::lock_guard lock(mutex_);
  std::vector<SessionInfo> all;
  all.reserve(sessions_.size());
  for (const auto& [name, session] : sessions_) all.push_back(session->Describe());
  return all;
}

ServerInfo Runtime::Info() const {
  const std::lock_guard lock(mutex_);
  return {.version = Version(),
          .device = context_.device.name(),
          .device_description = context_.device.description(),
          .memory_bytes = context_.device.budget().used(),
          .memory_limit_bytes = context_.device.budget().limit(),
          .max_message_bytes = context_.max_reply_bytes,
          .sessions = std::ssize(sessions_),
          .counters = context_.counters.Read()};
}

void Runtime::Submit(const TableRequest& request, const Callback<TableResult>& done) {
  const absl::StatusOr<std::shared_ptr<Session>> session = Find(request.name);
  if (!session.ok()) return done(session.status());
  absl::StatusOr<std::unique_ptr<Job>> job = NewTableJob(context_, *session, request, done);
  if (!job.ok()) return done(job.status());
  batcher_.Submit((*session)->queue(), *std::move(job));
}

void Runtime::Submit(const VoxelizeRequest& request, const Callback<VoxelizeResult>& done) {
  absl::StatusOr<std::unique_ptr<Job>> job = NewVoxelizeJob(context_, request, done);
  if (!job.ok()) return done(job.status());
  batcher_.Submit(voxelize_queue_, *std::move(job));
}

}  // namespace hashery

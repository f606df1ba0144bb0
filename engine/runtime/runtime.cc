#include "engine/runtime/runtime.h"

#include <mutex>
#include <utility>

#include "engine/core/names.h"
#include "engine/core/version.h"
#include "engine/runtime/action_job.h"
#include "engine/runtime/catalog.h"
#include "engine/runtime/row_jobs.h"
#include "engine/runtime/table_job.h"
#include "engine/runtime/voxelize_job.h"

namespace hashery {
namespace {

using SessionPtr = std::shared_ptr<Session>;

// A job that answers with what `action` returns.
template <typename Result, typename Action>
absl::StatusOr<std::unique_ptr<Job>> AnswerWith(const Callback<Result>& done, Action action) {
  const auto run = [done, action] {
    done(action());
    return absl::OkStatus();
  };
  return std::make_unique<ActionJob>(run, done);
}

absl::StatusOr<TableStats> StatsAfter(const absl::Status& change, const Table& table) {
  HASHERY_RETURN_IF_ERROR(change);
  return table.stats();
}

// Answers a call once each of its parts has, with the first failure if there is one.
class Countdown {
 public:
  Countdown(size_t parts, Callback<std::monostate> done) : left_(parts), done_(std::move(done)) {}

  void Finish(const absl::Status& part) {
    std::unique_lock lock(mutex_);
    status_.Update(part);
    if (--left_ > 0) return;
    lock.unlock();
    done_(status_.ok() ? absl::StatusOr<std::monostate>(std::monostate{}) : status_);
  }

 private:
  std::mutex mutex_;
  size_t left_;          // Guarded by mutex_.
  absl::Status status_;  // Guarded by mutex_.
  const Callback<std::monostate> done_;
};

}  // namespace

Runtime::Runtime(Device& device, const RuntimeOptions& options)
    : context_{device, options.max_message_bytes},
      batcher_(options.batcher),
      catalog_(std::make_unique<Catalog>(device, batcher_)) {}

Runtime::~Runtime() { batcher_.Stop(); }

template <typename Result, typename MakeJob>
void Runtime::SubmitTo(const std::string& name, const Callback<Result>& done,
                       const MakeJob& make_job) {
  const absl::StatusOr<SessionPtr> session = catalog_->Find(name);
  if (!session.ok()) return done(session.status());
  absl::StatusOr<std::unique_ptr<Job>> job = make_job(*session);
  if (!job.ok()) return done(job.status());
  (*session)->Submit(*std::move(job));
}

template <typename Result, typename Action>
void Runtime::RunOnTable(const std::string& name, const Callback<Result>& done,
                         const Action& action) {
  SubmitTo(name, done, [&](const SessionPtr& session) {
    return AnswerWith(done, [=, this]() -> absl::StatusOr<Result> {
      HASHERY_ASSIGN_OR_RETURN(Table* const table, session->Open(name));
      absl::StatusOr<Result> result = action(*table, *session);
      HASHERY_RETURN_IF_ERROR(context_.device.Wait());
      session->Publish();
      return result;
    });
  });
}

void Runtime::CreateTable(const std::string& name, const TableSpec& spec, bool exist_ok,
                          const Callback<SessionInfo>& done) {
  absl::Status status = ValidateName("session name", name);
  status.Update(spec.Validate());
  if (!status.ok()) return done(status);
  batcher_.Submit(create_queue_, *AnswerWith(done, [=, this] {
                    return catalog_->CreateTable(name, spec, exist_ok);
                  }));
}

void Runtime::Clear(const std::string& name, const Callback<SessionInfo>& done) {
  RunOnTable(name, done, [](Table& table, Session& session) {
    table.Clear();
    session.Publish();
    return session.Describe();
  });
}

void Runtime::Rename(const std::string& name, const std::string& new_name, bool replace,
                     const Callback<SessionInfo>& done) {
  if (const absl::Status status = ValidateName("new_name", new_name); !status.ok())
    return done(status);
  SubmitTo(name, done, [&](const SessionPtr& session) {
    return AnswerWith(
        done, [=, this, keep = session] { return catalog_->Rename(name, new_name, replace); });
  });
}

void Runtime::Delete(const std::string& name, const Callback<std::monostate>& done) {
  SubmitTo(name, done, [&](const SessionPtr& session) {
    return AnswerWith(done, [=, this, keep = session]() -> absl::StatusOr<std::monostate> {
      HASHERY_RETURN_IF_ERROR(catalog_->Delete(name));
      return std::monostate{};
    });
  });
}

absl::StatusOr<SessionInfo> Runtime::Describe(const std::string& name) const {
  HASHERY_ASSIGN_OR_RETURN(const SessionPtr session, catalog_->Find(name));
  return session->Describe();
}

std::vector<SessionInfo> Runtime::List() const { return catalog_->List(); }

ServerInfo Runtime::Info() const {
  return {.version = Version(),
          .device = context_.device.name(),
          .device_description = context_.device.description(),
          .memory_bytes = context_.device.budget().used(),
          .memory_limit_bytes = context_.device.budget().limit(),
          .max_message_bytes = context_.max_reply_bytes,
          .sessions = catalog_->size(),
          .counters = context_.counters.Read()};
}

void Runtime::Submit(const TableRequest& request, const Callback<TableResult>& done) {
  ReplySize reply;
  SubmitTo(request.name, done, [&](const SessionPtr& session) {
    return NewTableJob(context_, session, request, done, reply);
  });
}

void Runtime::FindMany(const std::vector<TableRequest>& finds,
                       const std::function<void(size_t, const TableResult&)>& each,
                       const Callback<std::monostate>& done) {
  if (finds.empty()) return done(std::monostate{});
  const auto countdown = std::make_shared<Countdown>(finds.size(), done);
  // Every find is checked before any is queued.
  std::vector<std::pair<SessionPtr, std::unique_ptr<Job>>> jobs;
  ReplySize reply;
  const auto prepare = [&](size_t i) -> absl::Status {
    const auto finish = [=](const absl::StatusOr<TableResult>& result) {
      if (result.ok()) each(i, *result);
      countdown->Finish(result.status());
    };
    auto& [session, job] = jobs.emplace_back();
    HASHERY_ASSIGN_OR_RETURN(session, catalog_->Find(finds[i].name));
    HASHERY_ASSIGN_OR_RETURN(job, NewTableJob(context_, session, finds[i], finish, reply));
    return absl::OkStatus();
  };
  for (size_t i = 0; i < finds.size(); ++i) {
    if (const absl::Status status = prepare(i); !status.ok()) {
      return done(WithContext(status, absl::StrCat("finds[", i, "]")));
    }
  }
  for (auto& [session, job] : jobs) session->Submit(std::move(job));
}

void Runtime::Submit(const ReadRowsRequest& request, const Callback<RowBatchView>& done) {
  SubmitTo(request.name, done, [&](const SessionPtr& session) {
    return NewReadRowsJob(context_, session, request, done);
  });
}

void Runtime::Submit(const ImportRowsRequest& request, const Callback<std::monostate>& done) {
  SubmitTo(request.name, done, [&](const SessionPtr& session) {
    return NewImportRowsJob(context_, session, request, done);
  });
}

absl::StatusOr<std::unique_ptr<Pages>> Runtime::Scan(const ScanRequest& request) {
  HASHERY_ASSIGN_OR_RETURN(SessionPtr session, catalog_->Find(request.name));
  return NewScan(context_, std::move(session), request);
}

void Runtime::Reserve(const std::string& name, int64_t capacity, const Callback<TableStats>& done) {
  RunOnTable(name, done,
             [=](Table& table, Session&) { return StatsAfter(table.Reserve(capacity), table); });
}

void Runtime::Shrink(const std::string& name, const Callback<TableStats>& done) {
  RunOnTable(name, done, [](Table& table, Session&) { return StatsAfter(table.Shrink(), table); });
}

void Runtime::SetIndex(const std::string& name, IndexKind index, const Callback<TableStats>& done) {
  RunOnTable(name, done,
             [=](Table& table, Session&) { return StatsAfter(table.SetIndex(index), table); });
}

void Runtime::GetStats(const std::string& name, const Callback<TableStats>& done) {
  RunOnTable(name, done, [](Table& table, Session&) -> absl::StatusOr<TableStats> {
    TableStats stats = table.stats();
    HASHERY_ASSIGN_OR_RETURN(stats.probe_lengths, table.ProbeLengths());
    return stats;
  });
}

void Runtime::Submit(const VoxelizeRequest& request, const Callback<VoxelizeResult>& done) {
  absl::StatusOr<std::unique_ptr<Job>> job = NewVoxelizeJob(context_, request, done);
  if (!job.ok()) return done(job.status());
  batcher_.Submit(voxelize_queue_, *std::move(job));
}

}  // namespace hashery

#include "engine/verbs/upkeep_jobs.h"

#include "engine/verbs/session_job.h"

namespace hashery {
namespace {

using Upkeep = UpkeepRequest::Verb;

// Shrinking and changing the index are recorded if they did anything, even if they then failed.
absl::Status Reshape(Session& session, Table& table, const UpkeepRequest& request) {
  HASHERY_ASSIGN_OR_RETURN(Recorder recorder, session.BeginWrite({}));
  const TableStats before = table.stats();
  absl::Status status =
      request.verb == Upkeep::kShrink ? table.Shrink() : table.SetIndex(request.index);
  const TableStats after = table.stats();
  if (after.end_row != before.end_row) recorder.Add(effect::Truncate{after.end_row});
  if (after.index != before.index) recorder.Add(effect::SetIndex{after.index});
  session.Commit(recorder);
  return status;
}

}  // namespace

std::unique_ptr<Job> NewClearJob(JobContext& context, const std::shared_ptr<Session>& session,
                                 const ClearRequest& request, const Callback<SessionInfo>& done) {
  const auto clear = [=, &context](Table& table) -> absl::StatusOr<std::monostate> {
    const WriteShape write{WriteKind::kClear};
    HASHERY_ASSIGN_OR_RETURN(const KeptResult repeat, session->FindRepeat(request.id, write));
    if (repeat) return std::monostate{};
    HASHERY_ASSIGN_OR_RETURN(
        Recorder recorder,
        session->BeginWrite({.results = 1, .result_bytes = kKeptResultOverhead}));
    table.Clear();
    HASHERY_RETURN_IF_ERROR(context.device.Wait());
    recorder.Add(effect::Clear{});
    recorder.Remember(request.id, KeepResult(write));
    session->Commit(recorder);
    return std::monostate{};
  };
  const Callback<std::monostate> describe = [=](const absl::StatusOr<std::monostate>& cleared) {
    cleared.ok() ? done(session->Describe()) : done(cleared.status());
  };
  return NewSessionJob(session, request.name, Session::Access::kWrite, describe,
                       {.is_open_ended = true}, clear);
}

std::unique_ptr<Job> NewUpkeepJob(JobContext& context, const std::shared_ptr<Session>& session,
                                  const UpkeepRequest& request, const Callback<TableStats>& done) {
  const auto run = [=, &context](Table& table) -> absl::StatusOr<TableStats> {
    std::vector<int64_t> probe_lengths;
    if (request.verb == Upkeep::kMeasure) {
      HASHERY_ASSIGN_OR_RETURN(probe_lengths, table.ProbeLengths());
    } else if (request.verb == Upkeep::kReserve) {
      HASHERY_RETURN_IF_ERROR(table.Reserve(request.capacity));
    } else {
      HASHERY_RETURN_IF_ERROR(Reshape(*session, table, request));
    }
    HASHERY_RETURN_IF_ERROR(context.device.Wait());
    TableStats stats = table.stats();
    stats.probe_lengths = std::move(probe_lengths);
    return stats;
  };
  return NewSessionJob(session, request.name, Session::Access::kWrite, done,
                       {.is_open_ended = true}, run);
}

}  // namespace hashery

#include "engine/verbs/runner.h"

#include <algorithm>
#include <functional>
#include <map>
#include <typeinfo>

#include "engine/core/internal/names.h"

namespace hashery::verbs {
namespace {

VerbJob& JobIn(const std::unique_ptr<Job>& job) { return static_cast<VerbJob&>(*job); }

absl::Status RunAlone(absl::string_view why) { return absl::AbortedError(why); }

// Whether a job that makes these results in its caller's buffer gains more by that than by merging.
// The others use the buffer only if they happen to run alone.
bool StaysInPlace(const SharedRange& results, bool is_guests) {
  return std::ssize(results.bytes) >= (is_guests ? 1 : kLargeTensorBytes);
}

}  // namespace

absl::Status VerbJob::Prepare(std::shared_ptr<Session> session, const Envelope& envelope,
                              ReplySize& reply, const SharedRange& reply_buffer) {
  session_ = std::move(session);
  name_ = envelope.name;
  receipt_ = envelope.caller.receipt;
  is_guests_ = envelope.caller.is_guest;
  if (traits_.remembered_as) id_ = envelope.id;
  HASHERY_RETURN_IF_ERROR(id_.Validate());
  const int64_t bytes_of_others = reply.bytes;
  if (absl::Status planned = PlanFor(session_->definition(), reply); !planned.ok()) {
    if (!session_->MayHaveApplied(id_)) return planned;
    // The request was valid under an earlier definition. PlanAgain answers it in its turn.
    plan_ = {};
    return absl::OkStatus();
  }

  const int64_t reply_bytes = reply.bytes - bytes_of_others;
  bytes_ = reply_bytes;
  for (const TensorView* input : plan_.inputs) bytes_ += std::ssize(input->data);

  // Small results are downloaded together, however many of them merge.
  const Caller& caller = envelope.caller;
  if (caller.fetches == Caller::Fetches::kAllResults || reply_bytes >= kLargeTensorBytes) {
    fetches_ = caller.fetches;
  }
  if (CanWorkIn(reply_buffer)) {
    reply_buffer_ = reply_buffer;
    reply_buffer_.bytes = reply_buffer.bytes.first(OutputBytes());
  }
  if (StaysInPlace(reply_buffer_, is_guests_)) return absl::OkStatus();
  return SendAhead(context_, plan_.inputs);
}

absl::Status VerbJob::PlanFor(std::shared_ptr<const SessionSpec> definition, ReplySize& reply) {
  // A job that fails here may be run again by itself, and must then be planned again.
  definition_ = nullptr;
  plan_ = {};
  HASHERY_RETURN_IF_ERROR(Validate({context_.device, definition->table, definition->grid}, plan_));
  const ReplySize own = plan_.reply_size();
  reply = {reply.bytes + own.bytes, reply.tensors + own.tensors};
  HASHERY_RETURN_IF_ERROR(context_.CheckReplySize(reply.bytes, reply.tensors));
  definition_ = std::move(definition);
  return absl::OkStatus();
}

// Plans for the table as it is. A repeat is answered even if it is no longer valid, and only then
// is the result not null.
absl::StatusOr<KeptResult> VerbJob::PlanAgain() {
  ReplySize reply;
  absl::Status planned = PlanFor(session_->live_definition(), reply);
  if (planned.ok()) {
    if (!CanWorkIn(reply_buffer_)) reply_buffer_ = {};
    return KeptResult();
  }
  if (!session_->MayHaveApplied(id_)) return planned;
  HASHERY_ASSIGN_OR_RETURN(KeptResult kept, session_->journal().window->Find(id_));
  if (kept == nullptr) return planned;
  KeepOnlyForRepeat(session_->live_definition()->table);
  reply = {};
  HASHERY_RETURN_IF_ERROR(PlanFor(session_->live_definition(), reply));
  return kept;
}

// A request that works in its caller's memory has no copy to wait for, and its inputs cross the bus
// while its results do.
bool VerbJob::CanWorkIn(const SharedRange& reply_buffer) const {
  if (reply_buffer.bytes.empty()) return false;
  const int64_t bytes = OutputBytes();
  return bytes > 0 && MayWriteTo(reply_buffer, bytes);
}

int64_t VerbJob::OutputBytes() const {
  return ArrayOffsets(BytesOfEach(plan_.outputs, plan_.segments.value_or(plan_.elements))).back();
}

bool VerbJob::MayWriteTo(const SharedRange& reply_buffer, int64_t bytes) const {
  const std::span<std::byte> buffer = reply_buffer.bytes;
  Device& device = context_.device;
  // Steps may read a guest's device memory back, since no other process can change it.
  const bool is_as_own = is_guests_ && plan_.may_outlast_turn &&
                         (reply_buffer.memory == Memory::kHost) == device.is_cpu();
  if (!(plan_.only_writes_outputs || is_as_own) || bytes > std::ssize(buffer) ||
      reinterpret_cast<uintptr_t>(buffer.data()) % kArrayAlignment != 0) {
    return false;
  }

  // More would hold up the lane for over a millisecond.
  constexpr int64_t kMostOverTheBus = int64_t{64} << 20;
  const std::less<const std::byte*> is_before;
  for (const TensorView* input : plan_.inputs) {
    const std::span<const std::byte> data = input->data;
    const bool overlaps = is_before(data.data(), buffer.data() + bytes) &&
                          is_before(buffer.data(), data.data() + data.size());
    const bool crosses_bus = !device.is_cpu() && input->memory == Memory::kHost;
    if (overlaps || (crosses_bus && std::ssize(data) > kMostOverTheBus)) return false;
  }
  return device.is_cpu() || reply_buffer.memory == Memory::kGpu ||
         (bytes <= kMostOverTheBus && device.Reaches(buffer.data()));
}

DeviceUse VerbJob::device_use() const {
  // A read stamps the rows of a table that evicts, and may start a sweep of expired keys.
  const TableSpec& spec = session_->spec();
  return {.writes = !only_reads() || plan_.moves_memory || spec.when_full != WhenFull::kRefuse ||
                    spec.ttl_seconds > 0,
          .only_queues = plan_.may_outlast_turn,
          .waits = !plan_.never_waits || !plan_.AreInputsOnGpu()};
}

bool VerbJob::CanJoin(const Job& first) const {
  if (!plan_.merge_key || typeid(first) != typeid(*this)) return false;
  const auto& other = static_cast<const VerbJob&>(first);
  // Large jobs gain nothing from merging, and must not add up to more than a batch may hold.
  constexpr int64_t kLargestMerged = int64_t{1} << 20;
  return plan_.merge_key == other.plan_.merge_key && definition_ == other.definition_ &&
         name_ == other.name_ && fetches_ == other.fetches_ &&
         std::max(plan_.elements, other.plan_.elements) <= kLargestMerged &&
         !StaysInPlace(reply_buffer_, is_guests_) &&
         !StaysInPlace(other.reply_buffer_, other.is_guests_);
}

absl::Status VerbJob::Run(Jobs jobs) {
  absl::Status status = RunTogether(jobs);
  if (status.ok() && batch_->is_unfinished) return status;
  DropBatch();
  if (status.ok() || jobs.size() > 1) return status;
  RefuseWhenVisible(status);
  return absl::OkStatus();
}

// The cause may be an earlier write that the log does not have yet, so the refusal waits too.
void VerbJob::RefuseWhenVisible(const absl::Status& reason) {
  session_->WhenVisible(Session::Access::kRead, Refusal(reason));
}

// Answers the jobs only if it succeeds.
absl::Status VerbJob::RunTogether(Jobs jobs) {
  HASHERY_ASSIGN_OR_RETURN(const bool is_new, Begin(jobs));
  if (!is_new) return absl::OkStatus();
  Batch* const batch = batch_.get();
  absl::Status applied = Apply({&batch, 1});
  const bool has_results = applied.ok() && !batch->is_unfinished;
  if (has_results && batch->MayOutlastTurn()) {
    HASHERY_RETURN_IF_ERROR(context_.device.Fault());
  } else {
    // Steps may be using the batch's memory even after a failure.
    HASHERY_RETURN_IF_ERROR(has_results ? batch->Finish() : context_.device.Wait());
  }
  return applied.ok() && !has_results ? applied : Conclude(jobs, applied);
}

// Makes the batch ready to be applied, or else answers a repeat, and then gives false.
absl::StatusOr<bool> VerbJob::Begin(Jobs jobs) {
  HASHERY_ASSIGN_OR_RETURN(Table* const table, session_->Open(name_));
  if (batch_ != nullptr) return true;
  KeptResult kept;
  if (definition_ != session_->live_definition()) {
    if (jobs.size() > 1) return RunAlone("the definition has changed since they were validated");
    HASHERY_ASSIGN_OR_RETURN(kept, PlanAgain());
  }
  Gather(jobs, *table);
  if (!kept && traits_.remembered_as) {
    HASHERY_ASSIGN_OR_RETURN(kept, FindRepeat(jobs));
  }
  if (!kept && table->is_frozen() && !only_reads() && !traits_.may_change_frozen_table) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the table ", Quoted(session_->name()), " is frozen, and cannot change; thaw it first"));
  }
  HASHERY_RETURN_IF_ERROR(kept ? Repeat(jobs, kept) : batch_->Start());
  return kept == nullptr;
}

// Once the device is done: commits what the batch changed, and answers the jobs if it succeeded.
absl::Status VerbJob::Conclude(Jobs jobs, const absl::Status& applied, int64_t launches) {
  Batch& batch = *batch_;
  // Upkeep is not counted, nor is the empty page that ends a scan.
  const bool is_counted = traits_.kind && traits_.changes != Changes::kDefinition &&
                          (!name_.empty() || batch.count() > 0);
  if (is_counted && (applied.ok() || jobs.size() == 1)) {
    session_->Count({std::ssize(jobs), launches, batch.count()});
  }
  if (!applied.ok()) {
    if (batch.recorder.has_effects()) session_->Commit(batch.recorder);
    return applied;
  }
  LogWriter::Waiter answers = Answers(batch, jobs);
  if (traits_.changes == Changes::kDefinition) session_->Redefine();
  if (batch.has_begun_write) session_->Commit(batch.recorder, std::ssize(jobs));
  AnswerWhenVisible(jobs, std::move(answers));
  return absl::OkStatus();
}

void VerbJob::Gather(Jobs jobs, Table& table) {
  batch_ = NewBatch({.context = context_,
                     .session = *session_,
                     .table = table,
                     .plan = plan_,
                     .traits = traits_,
                     .name = name_,
                     .fetches = fetches_,
                     .reply_buffer = jobs.size() == 1 ? reply_buffer_ : SharedRange()},
                    jobs);
  int64_t count = 0;
  for (const auto& job : jobs) {
    const Plan& plan = JobIn(job).plan_;
    batch_->ends.push_back(count += plan.elements);
    batch_->inputs_of_each.emplace_back(plan.inputs);
  }
}

// Gives null if every request is new.
absl::StatusOr<KeptResult> VerbJob::FindRepeat(Jobs jobs) const {
  std::map<uint64_t, uint64_t> last_sequence_of_client;
  for (const auto& each : jobs) {
    const VerbJob& job = JobIn(each);
    if (!job.id_.is_set()) continue;
    HASHERY_ASSIGN_OR_RETURN(KeptResult kept, session_->FindRepeat(job.id_, job.shape()));
    if (jobs.size() == 1) return kept;
    const uint64_t last = std::exchange(last_sequence_of_client[job.id_.client], job.id_.sequence);
    if (kept || job.id_.sequence <= last) return RunAlone("an id is repeated or out of order");
  }
  return KeptResult();
}

absl::Status VerbJob::Repeat(Jobs jobs, const KeptResult& kept) {
  HASHERY_ASSIGN_OR_RETURN(Decoder decoder, OpenKeptResult(*kept, shape()));
  absl::StatusOr<LogWriter::Waiter> answer = Recall(*batch_, decoder, kept);
  if (!answer.ok()) HASHERY_RETURN_IF_ERROR(context_.device.Wait());
  HASHERY_RETURN_IF_ERROR(answer.status());
  HASHERY_RETURN_IF_ERROR(CloseKeptResult(decoder));
  AnswerWhenVisible(jobs, *std::move(answer));
  return absl::OkStatus();
}

void VerbJob::Remember(Batch& batch, absl::FunctionRef<void(std::string&)> keep) const {
  if (!id_.is_set()) return;
  const std::shared_ptr<std::string> kept = NewKeptResult(shape());
  keep(*kept);
  batch.recorder.Remember(id_, kept);
}

void VerbJob::AnswerWhenVisible(Jobs jobs, LogWriter::Waiter answers) {
  Standby::Load load{.calls = std::ssize(jobs)};
  if (session_->is_replicated()) {
    for (const auto& job : jobs) load.bytes += job->cost().bytes;
  }
  using Access = Session::Access;
  const Access if_committed =
      traits_.changes == Changes::kDefinition ? Access::kRedefine : Access::kWrite;
  session_->WhenVisible(traits_.changes >= Changes::kRows ? if_committed : Access::kRead,
                        std::move(answers), load);
}

}  // namespace hashery::verbs

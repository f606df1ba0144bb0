#pragma once

// The runner takes any verb (verb.h) through the same steps, so that no verb spells them out.
//
//   On the caller's thread   validate, check the reply's size, send large inputs ahead to the GPU
//   In the session's queue   merge with neighbours that have the same merge key
//   On a lane                answer a repeated request id from what was kept; or else
//                            upload, reserve log space, apply, wait for the device, slice the
//                            outputs, keep the results, commit
//   Once the log allows      answer

#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "engine/verbs/verb.h"

namespace hashery::verbs {

// What a request has beside its verb.
struct Envelope {
  std::string name;
  RequestId id;
  // Which shard the caller takes the session to be, for the verbs that are routed by key or row.
  std::optional<Shard> shard;
  Caller caller;
};

// The part of a verb's job that does not depend on the verb's type.
class VerbJob : public Job {
 public:
  using Jobs = std::span<const std::unique_ptr<Job>>;

  const Traits& traits() const { return traits_; }

  // Called once, before the job is queued. With an empty name, the job follows the session through
  // renames. The reply's size is added to `reply`, which must stay within the limit. The results
  // may be made in `reply_buffer`.
  absl::Status Prepare(std::shared_ptr<Session> session, const Envelope& envelope, ReplySize& reply,
                       const SharedRange& reply_buffer);

  // How much of `reply_buffer` the results take.
  int64_t reply_buffer_bytes() const { return std::ssize(reply_buffer_.bytes); }

  JobCost cost() const override { return {bytes_, plan_.is_open_ended}; }
  DeviceUse device_use() const override;
  bool CanJoin(const Job& first) const override;
  absl::Status Run(Jobs jobs) override;
  bool is_unfinished() const override { return batch_ != nullptr; }
  bool only_reads() const override { return traits_.changes == Changes::kNothing; }

 protected:
  VerbJob(JobContext& context, const Traits& traits) : context_(context), traits_(traits) {}

  const std::shared_ptr<Session>& session() const { return session_; }
  const std::shared_ptr<Receipt>& receipt() const { return receipt_; }
  void DropBatch() { batch_.reset(); }
  // Calls keep(bytes) for what a repeat needs of this request's result, if the request has an id.
  void Remember(Batch& batch, absl::FunctionRef<void(std::string&)> keep) const;

 private:
  friend class GroupJob;

  // JobOf passes these on to the verb. Those that give a Waiter leave the answering to it.
  virtual absl::Status Validate(const Target& target, Plan& plan) = 0;
  virtual void KeepOnlyForRepeat(const TableSpec& table) = 0;
  virtual std::shared_ptr<Batch> NewBatch(Batch batch, Jobs jobs) const = 0;
  // Applies one batch, or for a verb that has ApplyTogether, several.
  virtual absl::Status Apply(std::span<Batch* const> batches) const = 0;
  virtual LogWriter::Waiter Answers(Batch& batch, Jobs jobs) = 0;
  virtual absl::StatusOr<LogWriter::Waiter> Recall(Batch& batch, Decoder& kept,
                                                   const Owner& memory) = 0;
  virtual LogWriter::Waiter Refusal(const absl::Status& reason) = 0;

  WriteShape shape() const { return {*traits_.remembered_as, plan_.elements}; }
  int64_t OutputBytes() const;
  bool CanWorkIn(const SharedRange& reply_buffer) const;
  // Whether steps may write the first `bytes` of the buffer while they read this request's inputs.
  bool MayWriteTo(const SharedRange& reply_buffer, int64_t bytes) const;
  absl::Status PlanFor(std::shared_ptr<const SessionSpec> definition, ReplySize& reply);
  absl::StatusOr<KeptResult> PlanAgain();
  absl::Status RunTogether(Jobs jobs);
  absl::StatusOr<bool> Begin(Jobs jobs);
  absl::Status Conclude(Jobs jobs, const absl::Status& applied, int64_t launches = 1);
  void RefuseWhenVisible(const absl::Status& reason);
  void Gather(Jobs jobs, Table& table);
  absl::StatusOr<KeptResult> FindRepeat(Jobs jobs) const;
  absl::Status Repeat(Jobs jobs, const KeptResult& kept);
  void AnswerWhenVisible(Jobs jobs, LogWriter::Waiter answers);

  JobContext& context_;
  const Traits& traits_;
  std::shared_ptr<Session> session_;
  std::string name_;
  RequestId id_;
  std::shared_ptr<Receipt> receipt_;
  // The definition that the plan was made for. Null if the request is yet to be found valid.
  std::shared_ptr<const SessionSpec> definition_;
  Plan plan_;
  int64_t bytes_ = 0;
  Caller::Fetches fetches_ = Caller::Fetches::kNothing;
  bool is_guests_ = false;
  SharedRange reply_buffer_;  // Empty unless the outputs are made there.
  // The batch that this job leads, while it runs and between the turns of an unfinished one.
  std::shared_ptr<Batch> batch_;
};

template <typename Verb>
concept AppliesTogether = requires { &Verb::ApplyTogether; };

template <typename Verb>
class JobOf final : public VerbJob {
 public:
  using Result = typename Verb::Result;

  JobOf(JobContext& context, Verb verb, Callback<Result> done)
      : VerbJob(context, TraitsOf(verb)), verb_(std::move(verb)), done_(std::move(done)) {}

  void Refuse(const absl::Status& reason) override {
    DropBatch();
    done_(reason);
  }

 private:
  // The runner makes these two results itself, so their verbs need no Answer, Keep or Recall.
  static constexpr bool kDescribesSession = std::is_same_v<Result, SessionInfo>;
  static constexpr bool kHasOwnResult =
      !kDescribesSession && !std::is_same_v<Result, std::monostate>;
  static constexpr bool kKeepsResult = kHasOwnResult && Verb::kTraits.remembered_as.has_value();
  static_assert(!Verb::kTraits.remembered_as || Verb::kTraits.changes >= Changes::kRows);

  struct PendingAnswer {
    Callback<Result> done;
    std::shared_ptr<Receipt> receipt;
    Result result;
  };

  // A verb whose requests differ in what they change has traits() beside the kTraits of a write.
  static const Traits& TraitsOf(const Verb& verb) {
    if constexpr (requires { verb.traits(); }) return verb.traits();
    return Verb::kTraits;
  }

  static BatchOf<Verb>& Typed(Batch& batch) { return static_cast<BatchOf<Verb>&>(batch); }

  absl::Status Validate(const Target& target, Plan& plan) override {
    return verb_.Validate(target, plan);
  }

  void KeepOnlyForRepeat(const TableSpec& table) override {
    if constexpr (requires { verb_.KeepOnlyForRepeat(table); }) verb_.KeepOnlyForRepeat(table);
  }

  std::shared_ptr<Batch> NewBatch(Batch batch, Jobs jobs) const override {
    auto typed = std::make_shared<BatchOf<Verb>>(BatchOf<Verb>{std::move(batch)});
    for (const auto& job : jobs) typed->requests.push_back(&static_cast<JobOf&>(*job).verb_);
    return typed;
  }

  absl::Status Apply(std::span<Batch* const> batches) const override {
    if constexpr (AppliesTogether<Verb>) {
      std::vector<BatchOf<Verb>*> typed;
      typed.reserve(batches.size());
      for (Batch* batch : batches) typed.push_back(&Typed(*batch));
      return Verb::ApplyTogether(typed);
    } else {
      BatchOf<Verb>& batch = Typed(*batches.front());
      if constexpr (Verb::kTraits.changes >= Changes::kRows) {
        HASHERY_ASSIGN_OR_RETURN(const WriteBounds bounds,
                                 absl::StatusOr<WriteBounds>(verb_.Bounds(batch)));
        HASHERY_RETURN_IF_ERROR(batch.BeginWrite(bounds));
      }
      return verb_.Apply(batch);
    }
  }

  LogWriter::Waiter Answers(Batch& batch, Jobs jobs) override {
    std::vector<PendingAnswer> answers(jobs.size());
    for (size_t i = 0; i < jobs.size(); ++i) {
      auto& job = static_cast<JobOf&>(*jobs[i]);
      answers[i] = {std::move(job.done_), job.receipt()};
      if constexpr (kHasOwnResult) answers[i].result = job.verb_.Answer(Typed(batch), i);
      job.Remember(batch, [&]([[maybe_unused]] std::string& kept) {
        if constexpr (kKeepsResult) job.verb_.Keep(Typed(batch), answers[i].result, kept);
      });
    }
    return Deliver(std::move(answers));
  }

  absl::StatusOr<LogWriter::Waiter> Recall(Batch& batch, Decoder& kept,
                                           const Owner& memory) override {
    Result result{};
    if constexpr (kKeepsResult) {
      HASHERY_ASSIGN_OR_RETURN(result, verb_.Recall(Typed(batch), kept, memory));
    }
    return Deliver({{done_, receipt(), std::move(result)}});
  }

  LogWriter::Waiter Refusal(const absl::Status& reason) override {
    return [done = done_, reason](const absl::Status& log) { done(log.ok() ? reason : log); };
  }

  LogWriter::Waiter Deliver(std::vector<PendingAnswer> answers) const {
    return [from = session(), answers = std::move(answers)](const absl::Status& log) mutable {
      std::optional<Receipt> latest;
      for (auto& [done, receipt, result] : answers) {
        if (receipt && !latest) latest = from->receipt();
        if (receipt) *receipt = *latest;
        if constexpr (kDescribesSession) result = from->Describe();
        log.ok() ? done(std::move(result)) : done(log);
      }
    };
  }

  Verb verb_;
  Callback<Result> done_;
};

}  // namespace hashery::verbs

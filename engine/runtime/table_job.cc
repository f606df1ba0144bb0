#include "engine/runtime/table_job.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/runtime/staged_rows.h"
#include "engine/runtime/validation.h"

namespace hashery {
namespace {

using Verb = TableRequest::Verb;
using Jobs = std::span<const std::unique_ptr<Job>>;

// Everything about a request but its data.
struct Operation {
  std::string name;
  Verb verb;
  OnConflict on_conflict;
  OnMissing on_missing;
  bool return_evicted;
  std::vector<int> written;
  std::vector<int> returned;

  bool operator==(const Operation&) const = default;

  // Columns are returned as they are after the whole batch, so later requests must not change them.
  bool CanMerge() const {
    return returned.empty() || written.empty() || on_conflict == OnConflict::kKeep;
  }
};

// The order of the staged arrays.
constexpr size_t kKeys = 0;
constexpr size_t kFirstWritten = 1;
constexpr size_t kRows = 0;
constexpr size_t kChanged = 1;
constexpr size_t kFirstReturned = 2;

std::vector<int64_t> OutputBytes(const TableSpec& spec, const Operation& operation, int64_t count) {
  std::vector<int64_t> bytes = {
      operation.verb == Verb::kErase ? 0 : count * int64_t{sizeof(int64_t)},
      operation.verb == Verb::kFind ? 0 : count};
  for (const int column : operation.returned)
    bytes.push_back(count * spec.columns[column].type.bytes());
  return bytes;
}

std::vector<int> AllColumns(const TableSpec& spec) { return *spec.SelectColumns(std::nullopt); }

// Each key may evict one, but no more go than the table holds.
int64_t MostEvicted(const TableSpec& spec, const Operation& operation, int64_t count) {
  if (!operation.return_evicted || spec.when_full != WhenFull::kEvict) return 0;
  return std::min(count, spec.max_rows);
}

ReplySize LargestReply(const TableSpec& spec, const Operation& operation, int64_t count) {
  const std::vector<int64_t> arrays = OutputBytes(spec, operation, count);
  ReplySize size{std::accumulate(arrays.begin(), arrays.end(), int64_t{0}), std::ssize(arrays)};
  if (operation.return_evicted) {
    size.bytes +=
        MostEvicted(spec, operation, count) * StagedRows::RowBytes(spec, AllColumns(spec));
    size.tensors += 2 + std::ssize(spec.columns);
  }
  return size;
}

class TableJob final : public Job {
 public:
  TableJob(JobContext& context, std::shared_ptr<Session> session, Operation operation,
           int64_t count, Staging::Arrays inputs, int64_t reply_bytes, Callback<TableResult> done)
      : context_(context),
        session_(std::move(session)),
        operation_(std::move(operation)),
        count_(count),
        inputs_(std::move(inputs)),
        done_(std::move(done)),
        bytes_(reply_bytes) {
    for (const auto input : inputs_) bytes_ += std::ssize(input);
  }

  int64_t bytes() const override { return bytes_; }

  bool CanJoin(const Job& first) const override {
    const auto* other = dynamic_cast<const TableJob*>(&first);
    // Large jobs gain nothing from it, and must not add up to more than a batch may hold.
    constexpr int64_t kLargestJoined = int64_t{1} << 20;
    return other != nullptr && other->operation_ == operation_ && operation_.CanMerge() &&
           std::max(count_, other->count_) <= kLargestJoined;
  }

  void Run(Jobs batch) override {
    const absl::Status status = RunTogether(batch);
    if (status.ok()) return;
    if (batch.size() == 1) return Refuse(status);
    // The failure changed nothing, so each job can now earn its own status.
    for (const std::unique_ptr<Job>& job : batch) job->Run({&job, 1});
  }

  void Refuse(const absl::Status& reason) override { done_(reason); }

 private:
  // What a batch leaves for its jobs' answers.
  struct Outputs {
    Staging arrays;
    std::optional<StagedRows> evicted;
    int64_t evicted_count = 0;
  };

  static const TableJob& Of(const std::unique_ptr<Job>& job) {
    return static_cast<const TableJob&>(*job);
  }

  // Answers the jobs only if it succeeds.
  absl::Status RunTogether(Jobs batch) {
    HASHERY_ASSIGN_OR_RETURN(Table* const table, session_->Open(operation_.name));
    std::vector<Staging::Arrays> parts;
    std::vector<int64_t> ends;
    int64_t count = 0;
    for (const auto& job : batch) {
      parts.push_back(Of(job).inputs_);
      ends.push_back(count += Of(job).count_);
    }
    HASHERY_ASSIGN_OR_RETURN(Outputs outputs, AllocateOutputs(count));
    HASHERY_ASSIGN_OR_RETURN(const Staging inputs, Staging::Upload(context_.device, parts));

    absl::Status status = Apply(*table, ends, inputs, outputs);
    if (status.ok()) outputs.arrays.Download();
    if (outputs.evicted && outputs.evicted_count > 0) outputs.evicted->Download();
    status.Update(context_.device.Wait());
    session_->Publish();
    if (status.ok() || batch.size() == 1) session_->CountLaunch(context_, std::ssize(batch), count);
    HASHERY_RETURN_IF_ERROR(status);

    for (size_t i = 0; i < batch.size(); ++i) {
      Of(batch[i]).Answer(outputs, ends[i] - Of(batch[i]).count_);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Outputs> AllocateOutputs(int64_t count) const {
    const TableSpec& spec = session_->spec();
    HASHERY_ASSIGN_OR_RETURN(
        Staging arrays, Staging::Create(context_.device, OutputBytes(spec, operation_, count)));
    Outputs outputs{std::move(arrays)};
    if (operation_.return_evicted) {
      HASHERY_ASSIGN_OR_RETURN(outputs.evicted,
                               StagedRows::Create(context_.device, spec, AllColumns(spec),
                                                  MostEvicted(spec, operation_, count)));
    }
    return outputs;
  }

  absl::Status Apply(Table& table, RequestEnds ends, const Staging& in, Outputs& out) const {
    const void* keys = in.on_device(kKeys);
    auto* rows = out.arrays.on_device<int64_t>(kRows);
    bool* changed = out.arrays.on_device<bool>(kChanged);
    const auto returned = out.arrays.Columns<ColumnOutput>(operation_.returned, kFirstReturned);
    if (operation_.verb == Verb::kFind)
      return table.Find({keys, ends.back(), rows, returned, ends});
    if (operation_.verb == Verb::kErase) return table.Erase({keys, ends.back(), changed});
    HASHERY_ASSIGN_OR_RETURN(
        out.evicted_count,
        table.Insert({.keys = keys,
                      .count = ends.back(),
                      .columns = in.Columns<ColumnInput>(operation_.written, kFirstWritten),
                      .on_conflict = operation_.on_conflict,
                      .rows = rows,
                      .inserted = changed,
                      .on_missing = operation_.on_missing,
                      .returned = returned,
                      .evicted = out.evicted ? &out.evicted->output() : nullptr,
                      .request_ends = ends}));
    return absl::OkStatus();
  }

  // This job's elements start at `first` in the batch.
  void Answer(const Outputs& outputs, int64_t first) const {
    const Staging& arrays = outputs.arrays;
    TableResult result;
    if (operation_.verb != Verb::kErase)
      result.rows = arrays.View(kRows, {DType::kInt64}, first, count_);
    if (operation_.verb != Verb::kFind)
      result.changed = arrays.View(kChanged, {DType::kBool}, first, count_);
    for (const int number : operation_.returned) {
      const ColumnSpec& column = session_->spec().columns[number];
      result.columns.push_back({column.name, arrays.View(kFirstReturned + result.columns.size(),
                                                         column.type, first, count_)});
    }
    if (outputs.evicted) result.evicted = outputs.evicted->View(outputs.evicted_count);
    done_(std::move(result));
  }

  JobContext& context_;
  const std::shared_ptr<Session> session_;
  const Operation operation_;
  const int64_t count_;
  const Staging::Arrays inputs_;
  const Callback<TableResult> done_;
  int64_t bytes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> NewTableJob(JobContext& context,
                                                 std::shared_ptr<Session> session,
                                                 const TableRequest& request,
                                                 const Callback<TableResult>& done,
                                                 ReplySize& reply) {
  const TableSpec& spec = session->spec();
  HASHERY_ASSIGN_OR_RETURN(KeysAndValues inputs,
                           ValidateKeysAndValues(spec, request.keys, request.columns));
  Operation operation{request.name,       request.verb,           request.on_conflict,
                      request.on_missing, request.return_evicted, std::move(inputs.columns)};
  if (request.verb == Verb::kFind || request.returned_columns) {
    HASHERY_ASSIGN_OR_RETURN(operation.returned, spec.SelectColumns(request.returned_columns));
  }

  const int64_t count = request.keys.length();
  const ReplySize own = LargestReply(spec, operation, count);
  reply = {reply.bytes + own.bytes, reply.tensors + own.tensors};
  HASHERY_RETURN_IF_ERROR(context.CheckReplySize(reply.bytes, reply.tensors));
  return std::make_unique<TableJob>(context, std::move(session), std::move(operation), count,
                                    std::move(inputs.arrays), own.bytes, done);
}

}  // namespace hashery

#include "engine/verbs/table_job.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "engine/transfer/inputs.h"
#include "engine/transfer/staged_rows.h"
#include "engine/verbs/validation.h"

namespace hashery {
namespace {

using Verb = TableRequest::Verb;
using Jobs = std::span<const std::unique_ptr<Job>>;

using Access = Session::Access;
using Operation = TableOperation;

class TableJob final : public Job {
 public:
  TableJob(JobContext& context, std::shared_ptr<Session> session, Operation operation,
           const RequestId& id, int64_t count, std::vector<TensorView> inputs, int64_t reply_bytes,
           SharedRange room, Callback<TableResult> done)
      : context_(context),
        session_(std::move(session)),
        operation_(std::move(operation)),
        id_(id),
        count_(count),
        inputs_(std::move(inputs)),
        room_(std::move(room)),
        done_(std::move(done)),
        bytes_(reply_bytes) {
    for (const TensorView& input : inputs_) bytes_ += std::ssize(input.data);
  }

  JobCost cost() const override { return {bytes_}; }

  bool CanJoin(const Job& first) const override {
    const auto* other = dynamic_cast<const TableJob*>(&first);
    // Large jobs gain nothing from it, and must not add up to more than a batch may hold.
    constexpr int64_t kLargestJoined = int64_t{1} << 20;
    return other != nullptr && other->operation_ == operation_ && operation_.CanMerge() &&
           std::max(count_, other->count_) <= kLargestJoined && room_.bytes.empty() &&
           other->room_.bytes.empty();
  }

  absl::Status Run(Jobs batch) override {
    absl::Status status = RunTogether(batch);
    if (status.ok() || batch.size() > 1) return status;
    // The cause may be a write that cannot be seen yet.
    session_->Answer<TableResult>(Access::kRead, done_, status);
    return absl::OkStatus();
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

  bool is_write() const { return operation_.verb != Verb::kFind; }

  WriteShape shape() const {
    return {operation_.verb == Verb::kInsert ? WriteKind::kInsert : WriteKind::kErase, count_};
  }

  // Answers the jobs only if it succeeds.
  absl::Status RunTogether(Jobs batch) {
    HASHERY_ASSIGN_OR_RETURN(Table* const table, session_->Open(operation_.name));
    std::vector<Inputs::Arrays> parts;
    std::vector<int64_t> ends;
    std::map<uint64_t, uint64_t> sequences;
    int64_t count = 0;
    for (const auto& each : batch) {
      const TableJob& job = Of(each);
      parts.emplace_back(job.inputs_);
      ends.push_back(count += job.count_);
      if (!job.id_.is_set()) continue;
      HASHERY_ASSIGN_OR_RETURN(const KeptResult kept, session_->FindRepeat(job.id_, job.shape()));
      if (kept && batch.size() == 1) return Repeat(*table, kept);
      const uint64_t highest = std::exchange(sequences[job.id_.client], job.id_.sequence);
      if (kept || job.id_.sequence <= highest) {
        return absl::AbortedError("a request that is repeated or out of order cannot merge");
      }
    }
    Recorder recorder;
    if (is_write()) {
      HASHERY_ASSIGN_OR_RETURN(
          recorder, session_->BeginWrite(operation_.Bounds(*table, count, std::ssize(batch))));
    }
    HASHERY_ASSIGN_OR_RETURN(Outputs outputs, AllocateOutputs(count));
    HASHERY_ASSIGN_OR_RETURN(
        const Inputs inputs,
        Inputs::Upload(context_.device, parts,
                       is_write() ? Inputs::Rewrites::kHarmful : Inputs::Rewrites::kHarmless));

    const int64_t end_before = table->rows().end();
    absl::Status status = Apply(*table, ends, inputs, outputs, recorder);
    if (status.ok()) outputs.arrays.Download();
    if (outputs.evicted && outputs.evicted_count > 0) outputs.evicted->Download();
    status.Update(context_.device.Wait());
    if (status.ok() || batch.size() == 1) session_->Count({std::ssize(batch), 1, count});
    HASHERY_RETURN_IF_ERROR(status);
    Answer(batch, outputs, recorder, /*is_fresh=*/table->rows().end() - end_before == count);
    return absl::OkStatus();
  }

  void Answer(Jobs batch, const Outputs& outputs, Recorder& recorder, bool is_fresh) const {
    std::vector<std::pair<Callback<TableResult>, TableResult>> answers;
    answers.reserve(batch.size());
    int64_t first = 0;
    for (const auto& each : batch) {
      const TableJob& job = Of(each);
      const TableResult& result = answers.emplace_back(job.done_, job.Slice(outputs, first)).second;
      first += job.count_;
      if (!job.id_.is_set()) continue;
      recorder.Remember(job.id_, operation_.verb == Verb::kInsert
                                     ? KeepInsert(result, is_fresh)
                                     : KeepResult(job.shape(), {}, result.changed.data));
    }
    if (is_write()) session_->Commit(recorder, std::ssize(batch));

    session_->WhenVisible(is_write() ? Access::kWrite : Access::kRead,
                          [answers = std::move(answers)](const absl::Status& status) mutable {
                            for (auto& [done, result] : answers) {
                              status.ok() ? done(std::move(result)) : done(status);
                            }
                          });
  }

  // Gives the rows and flags of the request that first had this id, and the columns as they are
  // now.
  absl::Status Repeat(Table& table, const KeptResult& kept) const {
    TableResult result;
    if (operation_.verb == Verb::kErase) {
      HASHERY_ASSIGN_OR_RETURN(Decoder decoder, OpenKeptResult(*kept, shape()));
      result.changed = {
          {DType::kBool, {count_}}, decoder.TakeArray(count_, 1), Memory::kHost, kept};
      HASHERY_RETURN_IF_ERROR(CloseKeptResult(decoder));
    } else {
      HASHERY_ASSIGN_OR_RETURN(result, RecallInsert(kept, table.spec(), count_));
    }
    if (!operation_.returned.empty()) {
      HASHERY_ASSIGN_OR_RETURN(const Outputs outputs, AllocateOutputs(count_));
      HASHERY_ASSIGN_OR_RETURN(const Inputs keys,
                               Inputs::Upload(context_.device, inputs_[Operation::kKeys]));
      absl::Status status = Find(table, {&count_, 1}, keys, outputs);
      outputs.arrays.Download();
      status.Update(context_.device.Wait());
      HASHERY_RETURN_IF_ERROR(status);
      result.columns = Slice(outputs, 0).columns;
    }
    session_->Answer<TableResult>(Access::kWrite, done_, std::move(result));
    return absl::OkStatus();
  }

  absl::StatusOr<Outputs> AllocateOutputs(int64_t count) const {
    const TableSpec& spec = session_->spec();
    if (!room_.bytes.empty()) {
      return Outputs{Staging::In(context_.device, operation_.OutputBytes(spec, count), room_)};
    }
    // A write's rows and flags are kept for its request id.
    HASHERY_ASSIGN_OR_RETURN(
        Staging arrays,
        Staging::Create(context_, operation_.OutputBytes(spec, count), operation_.fetches,
                        is_write() ? Operation::kFirstReturned : 0));
    Outputs outputs{std::move(arrays)};
    if (operation_.return_evicted) {
      HASHERY_ASSIGN_OR_RETURN(outputs.evicted,
                               StagedRows::Create(context_, spec, AllColumns(spec),
                                                  operation_.MostEvictedReturned(spec, count)));
    }
    return outputs;
  }

  std::vector<ColumnOutput> Returned(const Outputs& out) const {
    return ColumnsAt<ColumnOutput>(out.arrays, operation_.returned, Operation::kFirstReturned);
  }

  absl::Status Find(Table& table, RequestEnds ends, const Inputs& in, const Outputs& out) const {
    return table.Find({in.on_device(Operation::kKeys), ends.back(),
                       out.arrays.on_device<int64_t>(Operation::kRows), Returned(out), ends});
  }

  absl::Status Apply(Table& table, RequestEnds ends, const Inputs& in, Outputs& out,
                     Recorder& recorder) const {
    if (operation_.verb == Verb::kFind) return Find(table, ends, in, out);
    const void* keys = in.on_device(Operation::kKeys);
    auto* rows = out.arrays.on_device<int64_t>(Operation::kRows);
    bool* changed = out.arrays.on_device<bool>(Operation::kChanged);
    if (operation_.verb == Verb::kErase) {
      HASHERY_RETURN_IF_ERROR(table.Erase({keys, ends.back(), changed}));
      recorder.Erased();
      return absl::OkStatus();
    }
    HASHERY_ASSIGN_OR_RETURN(
        out.evicted_count, table.Insert({.keys = keys,
                                         .count = ends.back(),
                                         .columns = ColumnsAt<ColumnInput>(
                                             in, operation_.written, Operation::kFirstWritten),
                                         .on_conflict = operation_.on_conflict,
                                         .rows = rows,
                                         .inserted = changed,
                                         .on_missing = operation_.on_missing,
                                         .returned = Returned(out),
                                         .evicted = out.evicted ? &out.evicted->output() : nullptr,
                                         .request_ends = ends}));
    return recorder.Inserted(rows, changed, operation_.UpdatedArrays(table.rows().arrays()));
  }

  // This job's elements start at `first` in the batch.
  TableResult Slice(const Outputs& outputs, int64_t first) const {
    const Staging& arrays = outputs.arrays;
    TableResult result;
    if (operation_.verb != Verb::kErase)
      result.rows = arrays.View(Operation::kRows, {DType::kInt64}, first, count_);
    if (operation_.verb != Verb::kFind)
      result.changed = arrays.View(Operation::kChanged, {DType::kBool}, first, count_);
    for (const int number : operation_.returned) {
      const ColumnSpec& column = session_->spec().columns[number];
      result.columns.push_back(
          {column.name, arrays.View(Operation::kFirstReturned + result.columns.size(), column.type,
                                    first, count_)});
    }
    if (outputs.evicted) result.evicted = outputs.evicted->View(outputs.evicted_count);
    return result;
  }

  JobContext& context_;
  const std::shared_ptr<Session> session_;
  const Operation operation_;
  const RequestId id_;
  const int64_t count_;
  const std::vector<TensorView> inputs_;
  const SharedRange room_;  // For the results. Empty unless they are made there.
  const Callback<TableResult> done_;
  int64_t bytes_;
};

// A find that works in its caller's memory has no copy to wait for, and its keys cross the bus
// while its results do.
bool FindsInRoom(Device& device, const TableSpec& spec, const Operation& operation,
                 const TensorView& keys, const SharedRange& room) {
  if (operation.verb != Verb::kFind || std::ssize(room.bytes) < kLargeTensorBytes ||
      reinterpret_cast<uintptr_t>(room.bytes.data()) % kArrayAlignment != 0 ||
      !Table::FindOnlyWrites(device, spec, operation.returned)) {
    return false;
  }
  const int64_t bytes = ArrayOffsets(operation.OutputBytes(spec, keys.length())).back();
  if (bytes < kLargeTensorBytes || bytes > std::ssize(room.bytes)) return false;
  const std::less<const std::byte*> is_before;
  if (is_before(keys.data.data(), room.bytes.data() + bytes) &&
      is_before(room.bytes.data(), keys.data.data() + keys.data.size())) {
    return false;
  }
  if (device.is_cpu()) return true;

  // More would hold up the lane for over a millisecond.
  constexpr int64_t kMostOverTheBus = int64_t{64} << 20;
  if (keys.memory == Memory::kHost && std::ssize(keys.data) > kMostOverTheBus) return false;
  return room.memory == Memory::kGpu ||
         (bytes <= kMostOverTheBus && device.Reaches(room.bytes.data()));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> NewTableJob(JobContext& context,
                                                 std::shared_ptr<Session> session,
                                                 const TableRequest& request,
                                                 const Callback<TableResult>& done,
                                                 ReplySize& reply) {
  const TableSpec& spec = session->spec();
  HASHERY_ASSIGN_OR_RETURN(
      KeysAndValues inputs,
      ValidateKeysAndValues(context.device, spec, request.keys, request.columns));
  HASHERY_RETURN_IF_ERROR(request.id.Validate());
  Operation operation{request.name,       request.verb,           request.on_conflict,
                      request.on_missing, request.return_evicted, std::move(inputs.columns)};
  if (request.verb == Verb::kFind || request.returned_columns) {
    HASHERY_ASSIGN_OR_RETURN(operation.returned, spec.SelectColumns(request.returned_columns));
  }

  const int64_t count = request.keys.length();
  const ReplySize own = operation.LargestReply(spec, count);
  reply = {reply.bytes + own.bytes, reply.tensors + own.tensors};
  HASHERY_RETURN_IF_ERROR(context.CheckReplySize(reply.bytes, reply.tensors));
  // Small results are downloaded together, however many of them merge.
  const bool fetches =
      request.caller.fetches == Caller::Fetches::kAllResults || own.bytes >= kLargeTensorBytes;
  if (fetches) operation.fetches = request.caller.fetches;
  SharedRange room;
  if (FindsInRoom(context.device, spec, operation, request.keys, request.caller.room)) {
    room = request.caller.room;
  } else {
    HASHERY_RETURN_IF_ERROR(SendAhead(context, inputs.arrays));
  }
  return std::make_unique<TableJob>(context, std::move(session), std::move(operation), request.id,
                                    count, std::move(inputs.arrays), own.bytes, std::move(room),
                                    done);
}

}  // namespace hashery

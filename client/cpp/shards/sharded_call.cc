#include "client/cpp/shards/sharded_call.h"

#include <algorithm>
#include <string>
#include <vector>

#include "client/cpp/calls/sessions.h"
#include "client/cpp/calls/splitting.h"
#include "client/cpp/calls/totals.h"
#include "client/cpp/shards/failures.h"
#include "client/cpp/shards/sharded_tables.h"
#include "client/formats/tables/shard_shares.h"
#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/identity.h"
#include "engine/core/internal/record_checks.h"
#include "engine/core/status.h"
#include "proto/attachments.h"
#include "proto/convert.h"
#include "proto/same_host_terms.h"

namespace hashery::internal {
namespace {

using PartBuffer = absl::StatusOr<std::shared_ptr<std::byte>>;

int64_t ElementBytes(const TensorView& tensor) {
  return std::ssize(tensor.data) / std::max<int64_t>(tensor.length(), 1);
}

// The space that `length` of a tensor's elements take in a part's buffer.
int64_t SpaceFor(const TensorView& tensor, int64_t length) {
  return RoundUp(ElementBytes(tensor) * length, kStagedAlignment);
}

PartBuffer TakePartBuffer(const Connection& connection, int64_t bytes, PartMemory memory) {
  Transport& transport = connection.transport();
  if (memory == PartMemory::kStaging && bytes >= kSmallestAttachment &&
      transport.kind() == TransportKind::kSameHost) {
    PartBuffer staging = transport.Allocate(bytes, nullptr, connection.retrier().timeout());
    if (staging.ok()) return staging;
    // Any other failure is left to the call itself, which has retries.
    if (absl::IsDeadlineExceeded(staging.status())) return connection.NotSent(staging.status());
  }
  return transport.private_memory().TakePrivate(bytes);
}

// A request like the whole one, whose tensors have these lengths, lie in `buffer`, and are yet to
// be filled.
Request ShardRequest(const Request& whole, const Shard& place, std::span<const int64_t> lengths,
                     const std::shared_ptr<std::byte>& buffer) {
  Request part{
      .allow_split = whole.allow_split, .operation = whole.operation, .splits_at = whole.splits_at};
  part.AimAt(place);
  const TensorSlots slots = TensorsOf(part.operation);
  const std::byte* start = buffer.get();
  for (size_t i = 0; i < slots.size(); ++i) {
    TensorType type = whole.tensors[i].type;
    type.shape.front() = lengths[i];
    ToProto(type, slots[i].tensor);
    const auto bytes = static_cast<size_t>(type.bytes());
    part.tensors.push_back({std::move(type), {start, bytes}, Memory::kHost, buffer});
    start += SpaceFor(whole.tensors[i], lengths[i]);
  }
  if (whole.reply_widths) part.ExpectReply(*whole.reply_widths);
  return part;
}

absl::Status ShardsDisagree() {
  return absl::FailedPreconditionError(
      "the shards answered with different types for a column, which has changed on only some");
}

// One tensor of all the shards' answers. Entries for elements go back into the caller's order, and
// any other list is joined end to end.
absl::StatusOr<SharedTensor> JoinTensor(const std::vector<Answer>& answers, size_t index,
                                        std::span<const int> shards, const Routing& routing,
                                        BufferPool& pool) {
  const TensorField& field = *answers.front().slots[index].field;
  // Without row splits, each element is a segment.
  const bool is_per_element = field.layout != v1::FieldTraits::OWN_LIST;
  const bool holds_rows = field.content == v1::FieldTraits::ROWS;
  TensorType type = answers.front().tensors[index].type;
  if (holds_rows) type = {DType::kInt64, {0}};
  if (type.shape.empty()) return absl::InternalError("the server's reply has a scalar");
  int64_t length = 0;
  std::vector<const std::byte*> by_shard(routing.shards());
  for (size_t i = 0; i < shards.size(); ++i) {
    const SharedTensor& piece = answers[i].tensors[index];
    type.shape[0] = is_per_element ? routing.LengthOf(shards[i]) : piece.length();
    if (piece.type != type) return ShardsDisagree();
    length += type.shape[0];
    by_shard[shards[i]] = piece.data.data();
  }
  type.shape[0] = length;

  const int64_t bytes = type.bytes();
  HASHERY_ASSIGN_OR_RETURN(const auto memory, pool.TakePrivate(bytes));
  std::byte* to = memory.get();
  if (!is_per_element) {
    for (size_t i = 0; i < shards.size(); ++i) {
      const SharedTensor& piece = answers[i].tensors[index];
      if (holds_rows) {
        CopyAsGlobalRows(piece.data.data(), piece.length(), shards[i], routing.shards(), to);
      } else {
        std::ranges::copy(piece.data, to);
      }
      to += piece.data.size();
    }
  } else if (holds_rows) {
    routing.JoinRows(by_shard, to);
  } else if (bytes > 0) {
    routing.Join(by_shard, bytes / length, to);
  }
  return SharedTensor{type, {memory.get(), static_cast<size_t>(bytes)}, Memory::kHost, memory};
}

}  // namespace

absl::Status CheckForShards(Request& request, const TableSpec& table, int shards) {
  const TensorSlots slots = TensorsOf(request.operation);
  const TensorView* rows = nullptr;
  const TensorView* keys = nullptr;
  GivenColumns given(table);
  for (size_t i = 0; i < slots.size(); ++i) {
    const TensorView& tensor = request.tensors[i];
    if (slots[i].field->content == v1::FieldTraits::ROWS) {
      HASHERY_RETURN_IF_ERROR(WithContext(tensor.ValidateListOf({DType::kInt64}), "rows"));
      rows = &tensor;
    } else if (slots[i].field->content == v1::FieldTraits::KEYS) {
      HASHERY_RETURN_IF_ERROR(WithContext(tensor.ValidateListOf(table.key), "keys"));
      keys = &tensor;
    } else if (const v1::ColumnValues* values = slots[i].column()) {
      HASHERY_ASSIGN_OR_RETURN(const int column, given.Add(values->name()));
      const int64_t count = keys != nullptr ? keys->length() : request.length();
      HASHERY_RETURN_IF_ERROR(ValidateColumnValues(table.columns[column], tensor, count));
    }
  }
  if (rows != nullptr && keys != nullptr) {
    HASHERY_RETURN_IF_ERROR(ValidateImportedRows(*rows, *keys, shards));
  }
  if (request.operation.has_pool()) {
    HASHERY_RETURN_IF_ERROR(table.FindColumn(request.operation.pool().column()).status());
  }
  if (request.operation.has_update()) HASHERY_RETURN_IF_ERROR(CheckGradients(request, table));
  HASHERY_RETURN_IF_ERROR(request.CheckLengths());

  const google::protobuf::Message& message = RequestIn(request.operation);
  for (const Declaration::Field field : request.declared().selections) {
    const auto& names =
        static_cast<const v1::ColumnSelection&>(message.GetReflection()->GetMessage(message, field))
            .names();
    HASHERY_RETURN_IF_ERROR(
        table.SelectColumns(std::vector<std::string>(names.begin(), names.end())).status());
  }
  return ValidateRowTotal("end_row", request.end_row(), shards);
}

absl::StatusOr<ShardedCall> ShardedCall::Split(SharedServers servers, SharedSession table,
                                               Request whole, PartMemory memory) {
  for (TensorView& tensor : whole.tensors) {
    if (tensor.memory == Memory::kHost) continue;
    HASHERY_RETURN_IF_ERROR(
        CopyToHost(*whole.gpu, servers->at(0).transport().private_memory(), tensor));
  }
  const auto check = [&] { return CheckForShards(whole, table->table(), servers->count()); };
  if (absl::Status checked = check(); !checked.ok()) {
    if (!IsAboutColumn(checked)) return checked;
    HASHERY_ASSIGN_OR_RETURN(const auto shards, OpenShards(*servers, table->name(), table.get()));
    table->LearnColumns(shards);
    HASHERY_RETURN_IF_ERROR(check());
  }
  ShardedCall call(std::move(servers), std::move(table), whole);
  if (whole.splits_at) {
    HASHERY_ASSIGN_OR_RETURN(call.bags_,
                             ShardedBags::Split(whole, call.routing_, call.table_->table()));
  }
  HASHERY_RETURN_IF_ERROR(call.MakeParts(whole, memory));
  for (size_t i = 0; i < call.parts_.size(); ++i) {
    const int shard = call.shards_[i];
    HASHERY_RETURN_IF_ERROR(
        call.servers_->Blame(shard, CheckSize(call.servers_->at(shard), call.parts_[i])));
  }
  return call;
}

ShardedCall::ShardedCall(SharedServers servers, SharedSession table, const Request& whole)
    : servers_(std::move(servers)),
      table_(std::move(table)),
      table_id_(table_->table_id()),
      routing_((whole.declared().traits.route() == v1::CallTraits::BY_ROW ? Routing::ByRow
                                                                          : Routing::ByKey)(
          whole.tensors.front(), servers_->count(), servers_->workers())),
      effect_(whole.effect()),
      gpu_(whole.gpu) {
  // An end_row also reaches shards that get no rows, and every shard counts an update's step.
  const int64_t always_asked = whole.operation.has_update() ? servers_->count() : whole.end_row();
  for (int shard = 0; shard < servers_->count(); ++shard) {
    if (routing_.LengthOf(shard) > 0 || shard < always_asked) shards_.push_back(shard);
  }
  if (shards_.empty()) shards_.push_back(0);
}

int64_t ShardedCall::LengthIn(int shard, const TensorSlot& slot, bool is_row_splits) const {
  if (!bags_ || slot.field->layout == v1::FieldTraits::PER_ELEMENT) return routing_.LengthOf(shard);
  return bags_->CountOf(shard) + (is_row_splits ? 1 : 0);
}

absl::Status ShardedCall::MakeParts(Request& whole, PartMemory memory) {
  const TensorSlots slots = TensorsOf(whole.operation);
  std::vector<std::byte*> next(servers_->count());
  std::vector<int64_t> lengths(slots.size());
  for (const int shard : shards_) {
    int64_t bytes = 0;
    for (size_t i = 0; i < slots.size(); ++i) {
      lengths[i] = LengthIn(shard, slots[i], i == whole.splits_at);
      bytes += SpaceFor(whole.tensors[i], lengths[i]);
    }
    HASHERY_ASSIGN_OR_RETURN(
        const auto buffer,
        servers_->Blame(shard, TakePartBuffer(servers_->at(shard), bytes, memory)));
    next[shard] = buffer.get();
    parts_.push_back(ShardRequest(whole, {shard, servers_->count()}, lengths, buffer));
    parts_.back().expectation = table_->expectation(shard);
    parts_.back().expectation.table_id = table_id_;
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    const TensorView& tensor = whole.tensors[i];
    const bool is_row_splits = i == whole.splits_at;
    if (bags_ && slots[i].field->layout == v1::FieldTraits::PER_SEGMENT) {
      for (const int shard : shards_) {
        if (is_row_splits) {
          std::ranges::copy(bags_->RowSplitsOf(shard, tensor.type.dtype).data, next[shard]);
        } else {
          bags_->Gather(shard, tensor.data.data(), ElementBytes(tensor), next[shard]);
        }
      }
    } else if (slots[i].field->content == v1::FieldTraits::ROWS) {
      routing_.SplitRows(tensor.data.data(), next);
    } else {
      routing_.Split(tensor.data.data(), ElementBytes(tensor), next);
    }
    for (const int shard : shards_) {
      next[shard] += SpaceFor(tensor, LengthIn(shard, slots[i], is_row_splits));
    }
  }
  return absl::OkStatus();
}

// Gives the answer that a single server would, with global rows.
absl::StatusOr<Answer> ShardedCall::Join(std::vector<Answer> answers) const {
  if (!KeepCommonColumns(answers)) return ShardsDisagree();
  TotalIntoFirst(answers);
  BufferPool& pool = servers_->at(0).transport().private_memory();
  Answer& whole = answers.front();
  for (size_t i = 0; i < whole.tensors.size(); ++i) {
    HASHERY_ASSIGN_OR_RETURN(whole.tensors[i],
                             bags_ ? bags_->Join(answers, shards_, table_->table(), pool)
                                   : JoinTensor(answers, i, shards_, routing_, pool));
    if (gpu_) HASHERY_RETURN_IF_ERROR(MoveToGpu(*gpu_, whole.tensors[i]));
  }
  return std::move(whole);
}

absl::StatusOr<Answer> ShardedCall::Conclude(Answers answers) {
  std::vector<PartStatus> outcomes;
  const auto explain = [&](const absl::Status& failure) {
    return effect_ == Effect::kWrite ? WithShardOutcomes(failure, outcomes) : failure;
  };
  if (const absl::Status followed = FollowRename(answers); !followed.ok()) return explain(followed);
  parts_.clear();
  for (size_t i = 0; i < answers.size(); ++i) {
    outcomes.push_back({shards_[i], answers[i].status()});
    answers[i] = servers_->Blame(shards_[i], std::move(answers[i]));
  }
  absl::StatusOr<std::vector<Answer>> each = AllOf(std::move(answers));
  if (IsLossOfWrites(each.status())) AcceptEveryShardsLoss();
  if (!each.ok()) return explain(each.status());
  absl::StatusOr<Answer> whole = Join(*std::move(each));
  if (!whole.ok()) return explain(whole.status());
  return whole;
}

bool ShardedCall::WasOvertaken(const Answers& answers) const {
  bool was_aborted = false;
  for (const absl::StatusOr<Answer>& answer : answers) {
    if (answer.ok() && effect_ != Effect::kWrite) continue;
    if (!absl::IsAborted(answer.status()) || ElementsApplied(answer.status()) > 0) return false;
    was_aborted = true;
  }
  return was_aborted && !table_->is_pinned();
}

absl::Status ShardedCall::FollowRename(Answers& answers) {
  for (int starts = 1; starts < kMostFreshStarts && WasOvertaken(answers); ++starts) {
    HASHERY_ASSIGN_OR_RETURN(const std::vector<Hold> holds,
                             HoldOneTable(*servers_, table_->name()));
    // A write that was aborted for another reason, as for its order in a pipeline, stays so.
    if (!AimAt(holds) && effect_ == Effect::kWrite) break;
    answers = Send();
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> ShardedCall::AimAtSuccessor() {
  if (table_->is_pinned()) return false;
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Hold> holds, HoldOneTable(*servers_, table_->name()));
  return AimAt(holds);
}

bool ShardedCall::AimAt(const std::vector<Hold>& holds) {
  std::vector<SessionInfo> shards(holds.size());
  std::ranges::transform(holds, shards.begin(), &Hold::session);
  const uint64_t successor = shards.front().table.shard.table_id;
  // The client rounds a lookup's sums to the dtype that the handle has for the column.
  table_->LearnColumns(shards);
  table_->Follow(successor);
  for (size_t i = 0; i < parts_.size(); ++i) {
    Expectation& expectation = parts_[i].expectation;
    expectation.table_id = successor;
    // With the holds, the next rename cannot overtake a read again.
    if (effect_ != Effect::kWrite) expectation.session_id = shards[shards_[i]].id;
  }
  return std::exchange(table_id_, successor) != successor;
}

Answers ShardedCall::Send() const {
  return servers_->AtOnce(parts_.size(), [&](int part) {
    Request request = Part(part);
    return Execute(servers_->at(shards_[part]), request);
  });
}

void ShardedCall::AcceptEveryShardsLoss() const {
  servers_->AskEach([&](int shard) {
    return GetSession(*servers_->at(shard).WithoutRetries(), table_->name(),
                      table_->expectation(shard));
  });
}

}  // namespace hashery::internal

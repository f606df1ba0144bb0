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

// On the host without a `gpu`.
PartBuffer TakePartBuffer(const Connection& connection, int64_t bytes, PartMemory memory,
                          const Gpu* gpu) {
  Transport& transport = connection.transport();
  if (memory == PartMemory::kStaging && (gpu != nullptr || bytes >= kSmallestAttachment) &&
      transport.kind() == TransportKind::kSameHost) {
    PartBuffer staging = transport.Allocate(bytes, gpu, connection.retrier().timeout());
    if (staging.ok()) return staging;
    // Any other failure is left to the call itself, which has retries.
    if (absl::IsDeadlineExceeded(staging.status())) return connection.NotSent(staging.status());
  }
  return gpu != nullptr ? gpu->Allocate(bytes) : transport.private_memory().TakePrivate(bytes);
}

// A staging buffer is kept for the next call, while the driver maps its own memory anew each time.
PartBuffer TakeResultBuffer(const Connection& connection, int64_t bytes, const Gpu& gpu) {
  PartBuffer buffer = TakePartBuffer(connection, bytes, PartMemory::kStaging, &gpu);
  return buffer.ok() ? buffer : gpu.Allocate(bytes);
}

// A request like the whole one, whose tensors have these lengths, lie in `buffer`, and are yet to
// be filled.
Request ShardRequest(const Request& whole, const Shard& place, std::span<const int64_t> lengths,
                     const std::shared_ptr<std::byte>& buffer, const Gpu* gpu) {
  Request part{
      .allow_split = whole.allow_split, .operation = whole.operation, .splits_at = whole.splits_at};
  if (gpu != nullptr) part.gpu = *gpu;
  part.AimAt(place);
  const TensorSlots slots = TensorsOf(part.operation);
  const std::byte* start = buffer.get();
  for (size_t i = 0; i < slots.size(); ++i) {
    TensorType type = whole.tensors[i].type;
    type.shape.front() = lengths[i];
    ToProto(type, slots[i].tensor);
    const auto bytes = static_cast<size_t>(type.bytes());
    part.tensors.push_back(
        {std::move(type), {start, bytes}, gpu != nullptr ? Memory::kGpu : Memory::kHost, buffer});
    start += SpaceFor(whole.tensors[i], lengths[i]);
  }
  if (whole.reply_widths) part.ExpectReply(*whole.reply_widths);
  return part;
}

absl::Status ShardsDisagree() {
  return absl::FailedPreconditionError(
      "the shards answered with different types for a column, which has changed on only some");
}

// The host routes rows and bags, and checks gradients and bools. A pipeline's parts go over gRPC.
bool StaysOnGpu(const Request& whole, int shards, PartMemory memory) {
  const auto is_fit = [](const TensorView& tensor) {
    return tensor.memory == Memory::kGpu && tensor.type.dtype != DType::kBool;
  };
  return whole.gpu && memory == PartMemory::kStaging &&
         whole.declared().traits.route() == v1::CallTraits::BY_KEY && !whole.splits_at &&
         !whole.operation.has_update() && std::ranges::all_of(whole.tensors, is_fit) &&
         GpuRouting::CanRoute(*whole.gpu, whole.length(), shards);
}

absl::Status MoveToHost(const Gpu& gpu, BufferPool& pool, SharedTensor& tensor) {
  if (tensor.memory == Memory::kHost) return absl::OkStatus();
  TensorView view = tensor.view();
  HASHERY_RETURN_IF_ERROR(CopyToHost(gpu, pool, view));
  tensor = {view.type, view.data, view.memory, view.owner};
  return absl::OkStatus();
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
  const bool is_on_gpu = StaysOnGpu(whole, servers->count(), memory);
  for (TensorView& tensor : whole.tensors) {
    if (is_on_gpu || tensor.memory == Memory::kHost) continue;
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
  HASHERY_RETURN_IF_ERROR(call.Route(whole, is_on_gpu));
  if (whole.splits_at) {
    HASHERY_ASSIGN_OR_RETURN(call.bags_,
                             ShardedBags::Split(whole, *call.routing_, call.table_->table()));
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
      effect_(whole.effect()),
      gpu_(whole.gpu) {}

absl::Status ShardedCall::Route(const Request& whole, bool is_on_gpu) {
  const TensorView& first = whole.tensors.front();
  const int count = servers_->count();
  if (is_on_gpu) {
    // A staging buffer is kept for the next call. A small call may not need shard 0 to be up.
    const int64_t bytes = GpuRouting::ScratchBytes(first.length(), count);
    const PartMemory memory =
        bytes < kSmallestAttachment ? PartMemory::kPrivate : PartMemory::kStaging;
    HASHERY_ASSIGN_OR_RETURN(
        auto scratch, servers_->Blame(0, TakePartBuffer(servers_->at(0), bytes, memory, &*gpu_)));
    HASHERY_ASSIGN_OR_RETURN(gpu_routing_,
                             GpuRouting::ByKey(*gpu_, first, count, std::move(scratch)));
  } else if (whole.declared().traits.route() == v1::CallTraits::BY_ROW) {
    routing_ = Routing::ByRow(first, count, servers_->workers());
  } else {
    routing_ = Routing::ByKey(first, count, servers_->workers());
  }
  // An end_row also reaches shards that get no rows, and every shard counts an update's step.
  const int64_t always_asked = whole.operation.has_update() ? count : whole.end_row();
  for (int shard = 0; shard < count; ++shard) {
    if (LengthOf(shard) > 0 || shard < always_asked) shards_.push_back(shard);
  }
  if (shards_.empty()) shards_.push_back(0);
  return absl::OkStatus();
}

int64_t ShardedCall::LengthOf(int shard) const {
  return routing_ ? routing_->LengthOf(shard) : gpu_routing_->LengthOf(shard);
}

int64_t ShardedCall::LengthIn(int shard, const TensorSlot& slot, bool is_row_splits) const {
  if (!bags_ || slot.field->layout == v1::FieldTraits::PER_ELEMENT) return LengthOf(shard);
  return bags_->CountOf(shard) + (is_row_splits ? 1 : 0);
}

absl::Status ShardedCall::MakeParts(Request& whole, PartMemory memory) {
  const TensorSlots slots = TensorsOf(whole.operation);
  std::vector<std::byte*> next(servers_->count());
  std::vector<int64_t> lengths(slots.size());
  const Gpu* const gpu = gpu_routing_ ? &*gpu_ : nullptr;
  for (const int shard : shards_) {
    int64_t bytes = 0;
    for (size_t i = 0; i < slots.size(); ++i) {
      lengths[i] = LengthIn(shard, slots[i], i == whole.splits_at);
      bytes += SpaceFor(whole.tensors[i], lengths[i]);
    }
    HASHERY_ASSIGN_OR_RETURN(
        const auto buffer,
        servers_->Blame(shard, TakePartBuffer(servers_->at(shard), bytes, memory, gpu)));
    next[shard] = buffer.get();
    parts_.push_back(ShardRequest(whole, {shard, servers_->count()}, lengths, buffer, gpu));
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
    } else if (gpu_routing_) {
      HASHERY_RETURN_IF_ERROR(gpu_routing_->Split(tensor.data.data(), ElementBytes(tensor), next));
    } else if (slots[i].field->content == v1::FieldTraits::ROWS) {
      routing_->SplitRows(tensor.data.data(), next);
    } else {
      routing_->Split(tensor.data.data(), ElementBytes(tensor), next);
    }
    for (const int shard : shards_) {
      next[shard] += SpaceFor(tensor, LengthIn(shard, slots[i], is_row_splits));
    }
  }
  return absl::OkStatus();
}

// One tensor of all the shards' answers. Entries for elements go back into the caller's order, and
// any other list is joined end to end.
absl::StatusOr<SharedTensor> ShardedCall::JoinTensor(std::vector<Answer>& answers,
                                                     size_t index) const {
  const TensorField& field = *answers.front().slots[index].field;
  // Without row splits, each element is a segment.
  const bool is_per_element = field.layout != v1::FieldTraits::OWN_LIST;
  const bool holds_rows = field.content == v1::FieldTraits::ROWS;
  const bool is_on_gpu = gpu_routing_ && is_per_element;
  BufferPool& pool = servers_->at(0).transport().private_memory();
  if (gpu_) {
    // In a call to many tables, the answers to all entries come in one kind of memory.
    for (Answer& answer : answers) {
      SharedTensor& piece = answer.tensors[index];
      HASHERY_RETURN_IF_ERROR(is_on_gpu ? MoveToGpu(*gpu_, piece) : MoveToHost(*gpu_, pool, piece));
    }
  }
  if (bags_) return bags_->Join(answers, shards_, table_->table(), pool);

  TensorType type = answers.front().tensors[index].type;
  if (holds_rows) type = {DType::kInt64, {0}};
  if (type.shape.empty()) return absl::InternalError("the server's reply has a scalar");
  int64_t length = 0;
  std::vector<const std::byte*> by_shard(servers_->count());
  for (size_t i = 0; i < shards_.size(); ++i) {
    const SharedTensor& piece = answers[i].tensors[index];
    type.shape[0] = is_per_element ? LengthOf(shards_[i]) : piece.length();
    if (piece.type != type) return ShardsDisagree();
    length += type.shape[0];
    by_shard[shards_[i]] = piece.data.data();
  }
  type.shape[0] = length;

  const int64_t bytes = type.bytes();
  if (bytes == 0) return SharedTensor{type};
  HASHERY_ASSIGN_OR_RETURN(const auto memory,
                           is_on_gpu ? TakeResultBuffer(servers_->at(shards_.front()), bytes, *gpu_)
                                     : pool.TakePrivate(bytes));
  std::byte* to = memory.get();
  if (is_on_gpu) {
    HASHERY_RETURN_IF_ERROR(holds_rows ? gpu_routing_->JoinRows(by_shard, to)
                                       : gpu_routing_->Join(by_shard, bytes / length, to));
  } else if (!is_per_element) {
    for (size_t i = 0; i < shards_.size(); ++i) {
      const SharedTensor& piece = answers[i].tensors[index];
      if (holds_rows) {
        CopyAsGlobalRows(piece.data.data(), piece.length(), shards_[i], servers_->count(), to);
      } else {
        std::ranges::copy(piece.data, to);
      }
      to += piece.data.size();
    }
  } else if (holds_rows) {
    routing_->JoinRows(by_shard, to);
  } else {
    routing_->Join(by_shard, bytes / length, to);
  }
  return SharedTensor{type,
                      {memory.get(), static_cast<size_t>(bytes)},
                      is_on_gpu ? Memory::kGpu : Memory::kHost,
                      memory};
}

// Gives the answer that a single server would, with global rows.
absl::StatusOr<Answer> ShardedCall::Join(std::vector<Answer> answers) const {
  if (!KeepCommonColumns(answers)) return ShardsDisagree();
  TotalIntoFirst(answers);
  Answer& whole = answers.front();
  for (size_t i = 0; i < whole.tensors.size(); ++i) {
    HASHERY_ASSIGN_OR_RETURN(whole.tensors[i], JoinTensor(answers, i));
    if (gpu_) HASHERY_RETURN_IF_ERROR(MoveToGpu(*gpu_, whole.tensors[i]));
  }
  if (gpu_routing_) HASHERY_RETURN_IF_ERROR(gpu_->Wait());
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
